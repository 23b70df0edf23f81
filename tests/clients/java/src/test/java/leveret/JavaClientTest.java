package leveret;

import static leveret.Nodes.next;
import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Address;
import com.rabbitmq.client.AddressResolver;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.GetResponse;
import com.rabbitmq.client.MessageProperties;
import com.rabbitmq.client.RpcClient;
import com.rabbitmq.client.RpcClientParams;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestMethodOrder;

@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
class JavaClientTest {
    private Connection connection;
    private Channel channel;

    @BeforeEach
    void connect() throws Exception {
        connection = new ConnectionFactory().newConnection(new AddressResolver() {
            @Override
            public List<Address> getAddresses() {
                return List.of(new Address("127.0.0.1", 5672), new Address("127.0.0.2", 5672));
            }

            @Override
            public List<Address> maybeShuffle(List<Address> addresses) {
                return addresses;
            }
        });
        channel = connection.createChannel();
    }

    @AfterEach
    void close() {
        connection.abort();
    }

    private BlockingQueue<Delivery> consume(String queue, Map<String, Object> arguments) throws Exception {
        BlockingQueue<Delivery> deliveries = new LinkedBlockingQueue<>();
        channel.basicConsume(queue, false, arguments, (tag, delivery) -> deliveries.add(delivery), tag -> { });
        return deliveries;
    }

    private void store(String exchange, String key, String body) throws Exception {
        channel.confirmSelect();
        channel.basicPublish(exchange, key, MessageProperties.PERSISTENT_BASIC, body.getBytes());
        channel.waitForConfirmsOrDie(Nodes.PATIENCE_SECONDS * 1000L);
    }

    @Test
    void aLargeBodyAndTypedHeadersArriveUnchanged() throws Exception {
        Map<String, Object> headers = Map.of("price", new BigDecimal("1.25"), "at", new Date(1000), "count", 7L,
            "parts", List.of(1, true), "nested", Map.of("share", 0.5));
        byte[] body = "leveret".repeat(300_000).getBytes();
        String queue = channel.queueDeclare().getQueue();
        channel.basicPublish("", queue, new BasicProperties.Builder().headers(headers).build(), body);
        Delivery delivery = next(consume(queue, Map.of()));
        assertThat(delivery.getProperties().getHeaders()).isEqualTo(headers);
        assertThat(delivery.getBody()).isEqualTo(body);
    }

    @Test
    void aTransactionStoresOnlyWhatIsCommitted() throws Exception {
        channel.queueDeclare("ledger", true, false, false, null);
        channel.txSelect();
        channel.basicPublish("", "ledger", null, "undone".getBytes());
        channel.txRollback();
        channel.basicPublish("", "ledger", null, "done".getBytes());
        channel.txCommit();
        GetResponse only = channel.basicGet("ledger", true);
        assertThat(only.getBody()).asString().isEqualTo("done");
        assertThat(only.getMessageCount()).isZero();
    }

    @Test
    void theRpcClientIsAnsweredDirectly() throws Exception {
        String queue = channel.queueDeclare().getQueue();
        Channel server = connection.createChannel();
        server.basicConsume(queue, true, (tag, request) -> server.basicPublish("", request.getProperties().getReplyTo(),
            request.getProperties(), new String(request.getBody()).toUpperCase().getBytes()), tag -> { });
        RpcClientParams to = new RpcClientParams().channel(channel).exchange("").routingKey(queue).timeout(60_000);
        assertThat(new RpcClient(to).stringCall("hello")).isEqualTo("HELLO");
    }

    @Test
    void aStreamIsReadFromAnOffset() throws Exception {
        channel.queueDeclare("events", true, false, false, Map.of("x-queue-type", "stream"));
        for (String event : List.of("zero", "one", "two")) {
            store("", "events", event);
        }
        channel.basicQos(10);
        Delivery delivery = next(consume("events", Map.of("x-stream-offset", 1)));
        assertThat(delivery.getBody()).asString().isEqualTo("one");
        assertThat(delivery.getProperties().getHeaders()).containsEntry("x-stream-offset", 1L);
    }

    @Test
    @Order(Integer.MAX_VALUE)
    void automaticRecoveryRestoresQueuesAndConsumersOnAnotherNode() throws Exception {
        channel.queueDeclare("jobs", true, false, false, null);
        String named = channel.queueDeclare("inbox", false, true, true, null).getQueue();
        String anonymous = channel.queueDeclare().getQueue();
        for (String queue : List.of(named, anonymous)) {
            channel.queueBind(queue, "amq.fanout", "");
        }
        List<BlockingQueue<Delivery>> inboxes = List.of(consume(named, Map.of()), consume(anonymous, Map.of()));
        BlockingQueue<Delivery> jobs = consume("jobs", Map.of());
        store("", "jobs", "unfinished");
        assertThat(next(jobs).getBody()).asString().isEqualTo("unfinished");

        Nodes.killTheFirst();
        Delivery again = next(jobs);
        assertThat(again.getBody()).asString().isEqualTo("unfinished");
        assertThat(again.getEnvelope().isRedeliver()).isTrue();
        await().atMost(Duration.ofSeconds(Nodes.PATIENCE_SECONDS)).until(() -> {
            store("amq.fanout", "", "news");
            return inboxes.stream().noneMatch(BlockingQueue::isEmpty);
        });
    }
}
