package leveret;

import static leveret.Nodes.next;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestMethodOrder;
import org.springframework.amqp.AmqpException;
import org.springframework.amqp.core.AnonymousQueue;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.ExchangeBuilder;
import org.springframework.amqp.core.FanoutExchange;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.core.TopicExchange;
import org.springframework.amqp.rabbit.AsyncRabbitTemplate;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.rabbit.core.RabbitAdmin;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.DirectMessageListenerContainer;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.SpringBootConfiguration;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.context.annotation.Bean;

@SpringBootTest
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
class SpringTest {
    @SpringBootConfiguration
    @EnableAutoConfiguration
    static class Shop {
        static final BlockingQueue<String> ORDERS = new LinkedBlockingQueue<>();
        static final BlockingQueue<String> NEWS = new LinkedBlockingQueue<>();
        static final AtomicInteger ATTEMPTS = new AtomicInteger();

        @Bean
        static Queue inbox() {
            return new AnonymousQueue();
        }

        @Bean
        Declarables topology(Queue inbox) {
            TopicExchange shop = ExchangeBuilder.topicExchange("shop").delayed().build();
            FanoutExchange news = new FanoutExchange("news");
            Queue orders = QueueBuilder.durable("orders").quorum().build();
            return new Declarables(shop, news, orders, new Queue("prices"), new Queue("failed"),
                QueueBuilder.durable("payments").deadLetterExchange("").deadLetterRoutingKey("failed").build(),
                BindingBuilder.bind(orders).to(shop).with("order.#"), BindingBuilder.bind(inbox).to(news));
        }

        @RabbitListener(queues = "orders")
        void order(String order) {
            ORDERS.add(order);
        }

        @RabbitListener(queues = "#{inbox.name}")
        void news(String news) {
            NEWS.add(news);
        }

        @RabbitListener(queues = "prices", concurrency = "3")
        String price(String item) {
            return item + " costs " + item.length();
        }

        @RabbitListener(queues = "payments")
        void pay(String payment) {
            ATTEMPTS.incrementAndGet();
            throw new IllegalStateException(payment + " was declined");
        }
    }

    @Autowired
    private RabbitTemplate template;
    @Autowired
    private RabbitAdmin admin;

    private CorrelationData confirmed(String exchange, String key, String body) throws Exception {
        CorrelationData sent = new CorrelationData();
        template.convertAndSend(exchange, key, body, sent);
        assertThat(sent.getFuture().get(Nodes.PATIENCE_SECONDS, TimeUnit.SECONDS).isAck()).isTrue();
        return sent;
    }

    @Test
    void aListenerGetsWhatIsRoutedInOrderAndTheRestIsReturned() throws Exception {
        assertThat(confirmed("shop", "refund", "nobody's").getReturned().getReplyCode()).isEqualTo(312);
        for (int n = 0; n < 500; n++) {
            template.convertAndSend("shop", "order.new", "order " + n);
        }
        for (int n = 0; n < 500; n++) {
            assertThat(next(Shop.ORDERS)).isEqualTo("order " + n);
        }
    }

    @Test
    void aDelayedMessageComesAfterALaterOne() throws Exception {
        template.convertAndSend("shop", "order.late", "late", message -> {
            message.getMessageProperties().setDelayLong(2000L);
            return message;
        });
        template.convertAndSend("shop", "order.new", "prompt");
        assertThat(List.of(next(Shop.ORDERS), next(Shop.ORDERS))).containsExactly("prompt", "late");
    }

    @Test
    void aMessageIsRetriedAndThenDeadLettered() throws Exception {
        confirmed("", "payments", "card");
        Message dead = template.receive("failed", Nodes.PATIENCE_SECONDS * 1000L);
        assertThat(Shop.ATTEMPTS).hasValue(3);
        assertThat(dead.getMessageProperties().getXDeathHeader().get(0))
            .extracting("queue", "reason", "count").containsExactly("payments", "rejected", 1L);
    }

    @Test
    void requestsAreAnsweredDirectlyAndThroughTemporaryQueues() throws Exception {
        assertThat(template.convertSendAndReceive("prices", "tea")).isEqualTo("tea costs 3");

        RabbitTemplate temporary = new RabbitTemplate(template.getConnectionFactory());
        temporary.setUseTemporaryReplyQueues(true);
        assertThat(temporary.convertSendAndReceive("prices", "milk")).isEqualTo("milk costs 4");

        AsyncRabbitTemplate async = new AsyncRabbitTemplate(new RabbitTemplate(template.getConnectionFactory()));
        async.start();
        assertThat(async.convertSendAndReceive("prices", "sugar").get()).isEqualTo("sugar costs 5");
        async.stop();
    }

    @Test
    void theAdminDeclaresCountsPurgesAndDeletes() throws Exception {
        admin.declareQueue(QueueBuilder.durable("stock").maxLength(2L).build());
        for (String item : List.of("a", "b", "c")) {
            confirmed("", "stock", item);
        }
        assertThat(admin.getQueueInfo("stock").getMessageCount()).isEqualTo(2);
        assertThatThrownBy(() -> admin.declareQueue(new Queue("stock"))).rootCause()
            .hasMessageContaining("PRECONDITION_FAILED - inequivalent arg 'x-max-length'");
        assertThat(admin.purgeQueue("stock")).isEqualTo(2);
        assertThat(admin.deleteQueue("stock")).isTrue();
        assertThat(admin.getQueueInfo("stock")).isNull();
    }

    @Test
    void aDirectContainerGoesOnWhenItsQueueIsDeletedAndDeclaredAgain() throws Exception {
        BlockingQueue<String> seen = new LinkedBlockingQueue<>();
        DirectMessageListenerContainer container = new DirectMessageListenerContainer(template.getConnectionFactory());
        container.setQueueNames("audit");
        container.setMonitorInterval(100);
        container.setFailedDeclarationRetryInterval(100);
        container.setMessageListener(message -> seen.add(new String(message.getBody())));
        for (String entry : List.of("before", "after")) {
            admin.declareQueue(new Queue("audit"));
            container.start();
            confirmed("", "audit", entry);
            assertThat(next(seen)).isEqualTo(entry);
            admin.deleteQueue("audit");
        }
        container.stop();
    }

    @Test
    @Order(Integer.MAX_VALUE)
    void theApplicationGoesOnAfterItsNodeIsKilled() throws Exception {
        Set<String> missing = new HashSet<>();
        for (int n = 0; n < 200; n++) {
            if (n == 100) {
                Nodes.killTheFirst();
            }
            String order = "order " + n;
            await().pollDelay(Duration.ZERO).atMost(Duration.ofSeconds(Nodes.PATIENCE_SECONDS)).ignoreExceptions()
                .untilAsserted(() -> confirmed("shop", "order.new", order));
            missing.add(order);
        }
        while (!missing.isEmpty()) {
            missing.remove(next(Shop.ORDERS));
        }
        // The anonymous queue is exclusive, so its name is free only once the dead node has lost its claims.
        await().atMost(Duration.ofSeconds(Nodes.PATIENCE_SECONDS)).ignoreExceptionsInstanceOf(AmqpException.class)
            .until(() -> {
                template.convertAndSend("news", "", "open again");
                return "open again".equals(Shop.NEWS.poll());
            });
        assertThat(template.convertSendAndReceive("prices", "tea")).isEqualTo("tea costs 3");
    }
}
