//! Exchanges of several frames, built on [`Wire`].

use leveret::frontend::amqp091::codec::{Long, PROTOCOL_HEADER};

use super::*;

/// The handshake.
impl Wire {
    /// Returns `connection.start`.
    pub fn start(&mut self) -> Received {
        self.write(PROTOCOL_HEADER).reply()
    }

    pub fn log_in_with(&mut self, capabilities: &[&str], mechanism: &str, response: &[u8]) -> &mut Self {
        self.start();
        let capabilities = capabilities.iter().fold(table(), |all, name| all.bool(name, true)).finish();
        let properties = table().table("capabilities", &capabilities).finish();
        let (properties, response) = (properties.view(), Long(response));
        self.send(ConnectionStartOk { properties, mechanism, response, locale: "en_US" })
    }

    pub fn log_in(&mut self) -> &mut Self {
        let response = format!("\0{}\0{}", self.endpoint.user, self.endpoint.password);
        let capabilities = ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"];
        self.log_in_with(&capabilities, "PLAIN", response.as_bytes())
    }

    #[track_caller]
    pub fn tune(&mut self, channel_max: u16, frame_max: u32, heartbeat: u16) -> &mut Self {
        assert_eq!(self.reply().method().name(), "connection.tune");
        self.frame_max = frame_max as usize;
        self.send(ConnectionTuneOk { channel_max, frame_max, heartbeat })
    }

    pub fn ask_for_vhost(&mut self) -> &mut Self {
        let vhost = self.endpoint.vhost.clone();
        self.send(ConnectionOpen { vhost: &vhost, reserved: "", insist: false })
    }

    /// Opens the vhost, and channel 1.
    #[track_caller]
    pub fn open(&mut self) -> &mut Self {
        self.ask_for_vhost().expect(ConnectionOpenOk { reserved: "" });
        self.open_channel(1)
    }

    #[track_caller]
    pub fn opened(mut self) -> Self {
        self.log_in().tune(2047, FRAME_MAX, 0).open();
        self
    }

    /// Opens a channel and switches to it.
    #[track_caller]
    pub fn open_channel(&mut self, channel: u16) -> &mut Self {
        self.on(channel).call(OPEN_CHANNEL);
        self
    }

    #[track_caller]
    pub fn close(mut self) {
        self.on(0).call(CLOSE_CONNECTION);
    }
}

/// Replies and refusals.
impl Wire {
    /// Sends a method, whose own `-ok` must be the next reply.
    #[track_caller]
    pub fn call(&mut self, method: Method) -> Received {
        let reply = self.send(method).reply();
        let answers = reply.method().name().strip_suffix("_ok") == Some(method.name()) && reply.channel == self.channel;
        assert!(answers, "{method:?} was answered with {reply:?}");
        reply
    }

    /// A round trip, which shows that the channel is open and that no other reply is on its way.
    #[track_caller]
    pub fn sync(&mut self) {
        self.call(declare_exchange("amq.direct", "direct").passive());
    }

    /// The code and text that close the channel, which is then opened again.
    #[track_caller]
    pub fn channel_error(&mut self) -> String {
        self.channel_error_and_cause().0
    }

    /// The channel error that a method causes.
    #[track_caller]
    pub fn refusal(&mut self, method: Method) -> String {
        let (error, cause) = self.send(method).channel_error_and_cause();
        assert_eq!(cause, method.id(), "{error} blames another method");
        error
    }

    #[track_caller]
    fn channel_error_and_cause(&mut self) -> (String, (u16, u16)) {
        let reply = self.reply();
        let ChannelClose { code, text, class, method } = reply.method() else { panic!("not refused: {reply:?}") };
        assert_eq!(reply.channel, self.channel);
        self.send(ChannelCloseOk).call(OPEN_CHANNEL);
        (self.describe(code, text), (class, method))
    }

    /// The code and text that close the connection.
    #[track_caller]
    pub fn connection_error(&mut self) -> String {
        let reply = self.reply();
        let ConnectionClose { code, text, .. } = reply.method() else { panic!("not closed: {reply:?}") };
        assert_eq!(reply.channel, 0);
        self.describe(code, text)
    }

    /// The code alone, for errors whose text in RabbitMQ is an Erlang term.
    #[track_caller]
    pub fn connection_error_code(&mut self) -> u16 {
        self.connection_error()[..3].parse().unwrap()
    }

    /// The error that ends the handshake at `connection.open`.
    #[track_caller]
    pub fn refused_vhost(&mut self) -> String {
        self.log_in().tune(2047, FRAME_MAX, 0).ask_for_vhost().connection_error()
    }

    /// A scratch vhost stands in for the default one.
    fn describe(&self, code: u16, text: &str) -> String {
        format!("{code} {}", text.replace(&format!("in vhost '{}'", self.endpoint.vhost), "in vhost '/'"))
    }
}

/// Queues and messages.
impl Wire {
    /// Declares a durable queue, and returns once it holds these messages.
    #[track_caller]
    pub fn queue_with(&mut self, queue: &str, bodies: &[&str]) -> &mut Self {
        self.call(declare(queue).durable());
        self.enqueue(queue, bodies);
        self.await_depth(queue, bodies.len());
        self
    }

    pub fn enqueue(&mut self, queue: &str, bodies: &[&str]) -> &mut Self {
        for body in bodies {
            self.send_content(publish("", queue), PERSISTENT, body);
        }
        self
    }

    /// The numbers of ready messages and of consumers.
    #[track_caller]
    pub fn counts(&mut self, queue: &str) -> (usize, usize) {
        let reply = self.call(declare(queue).passive());
        let QueueDeclareOk { messages, consumers, .. } = reply.method() else { unreachable!() };
        (messages as usize, consumers as usize)
    }

    #[track_caller]
    pub fn await_depth(&mut self, queue: &str, depth: usize) {
        settles_at(depth, || self.counts(queue).0);
    }

    #[track_caller]
    pub fn has_queue(&mut self, queue: &str) -> bool {
        self.finds(declare(queue).passive())
    }

    #[track_caller]
    pub fn has_exchange(&mut self, exchange: &str) -> bool {
        self.finds(declare_exchange(exchange, "direct").passive())
    }

    #[track_caller]
    fn finds(&mut self, passive: Method) -> bool {
        let reply = self.send(passive).reply();
        let ChannelClose { code, .. } = reply.method() else { return true };
        self.send(ChannelCloseOk).call(OPEN_CHANNEL);
        code != 404
    }

    /// Gets messages, and leaves them unacknowledged.
    #[track_caller]
    pub fn hold(&mut self, queue: &str, count: usize) -> &mut Self {
        for _ in 0..count {
            self.call(get(queue));
        }
        self
    }

    /// The summaries of the next deliveries, after which no other may come.
    #[track_caller]
    pub fn take_exactly(&mut self, count: usize) -> Vec<String> {
        let taken = (0..count).map(|_| self.delivery().summary()).collect();
        self.sync();
        self.expect_silence();
        taken
    }

    /// Waits for the queue to hold `count` ready messages, then removes them and returns their summaries.
    #[track_caller]
    pub fn drain(&mut self, queue: &str, count: usize) -> Vec<String> {
        self.await_depth(queue, count);
        (0..count).map(|_| self.call(get(queue).no_ack()).summary()).collect()
    }

    /// Reads confirms up to that of publish `last`. Each must be an ack that follows on from `confirmed`.
    #[track_caller]
    pub fn await_confirms(&mut self, mut confirmed: u64, last: u64) {
        while confirmed < last {
            let reply = self.reply();
            let BasicAck { delivery_tag, multiple } = reply.method() else { panic!("not an ack: {reply:?}") };
            let follows = if multiple { delivery_tag > confirmed } else { delivery_tag == confirmed + 1 };
            assert!(follows && delivery_tag <= last, "{reply:?} came after the confirm of {confirmed}");
            confirmed = delivery_tag;
        }
    }
}
