//! From the protocol header to `connection.close-ok`.

use std::time::Duration;

use leveret::frontend::amqp091::codec::{HEARTBEAT, Long, PROTOCOL_HEADER};

use crate::support::*;

#[test]
fn a_close_that_is_sent_twice_is_answered_twice_and_the_client_hangs_up_first() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.on(0).send(CLOSE_CONNECTION).expect(ConnectionCloseOk);
    wire.send(CLOSE_CONNECTION).expect(ConnectionCloseOk);
    wire.send(CLOSE_CONNECTION).expect(ConnectionCloseOk);
}

const REFUSED: &str = "403 ACCESS_REFUSED - Login was refused using authentication mechanism PLAIN. \
                       For details see the broker logfile.";

#[test]
fn the_broker_offers_three_mechanisms_and_nine_capabilities() {
    let broker = Broker::start();
    let start = broker.dial().start();
    let ConnectionStart { major: 0, minor: 9, properties, mechanisms, locales } = start.method() else { panic!() };
    let mut mechanisms: Vec<_> = str::from_utf8(mechanisms.0).unwrap().split(' ').collect();
    mechanisms.sort_unstable();
    assert_eq!((mechanisms, locales), (vec!["AMQPLAIN", "ANONYMOUS", "PLAIN"], Long(b"en_US")));
    let capabilities = properties.get("capabilities").unwrap().as_table().unwrap();
    let expected = "authentication_failure_close basic.nack connection.blocked consumer_cancel_notify \
        consumer_priorities direct_reply_to exchange_exchange_bindings per_consumer_qos publisher_confirms";
    for name in expected.split(' ') {
        assert_eq!(capabilities.get(name).and_then(|field| field.as_bool()), Some(true), "{name}");
    }
}

#[test]
fn the_broker_gives_its_own_name_and_the_version_that_clients_look_for() {
    let node = Node::start();
    let start = node.dial().start();
    let ConnectionStart { properties, .. } = start.method() else { panic!("{start:?}") };
    let stated = ["product", "version", "leveret_version"].map(|name| properties.get(name).unwrap().to_string());
    assert_eq!(stated, ["Leveret", "4.2.0", env!("CARGO_PKG_VERSION")]);
}

#[test]
fn every_mechanism_leads_to_the_default_tuning() {
    let broker = Broker::start();
    let login = table().string("LOGIN", "guest").string("PASSWORD", "guest").finish();
    let logins = [("PLAIN", &b"\0guest\0guest"[..]), ("AMQPLAIN", login.view().entries()), ("ANONYMOUS", b"")];
    for (mechanism, response) in logins {
        let tuning = ConnectionTune { channel_max: 2047, frame_max: 131_072, heartbeat: 60 };
        broker.dial().log_in_with(&[], mechanism, response).expect(tuning);
    }
}

#[test]
fn another_protocol_version_is_answered_with_ours() {
    let broker = Broker::start();
    let mut wire = broker.dial();
    assert_eq!(wire.write(b"AMQP\x00\x00\x0a\x00").read(8).unwrap(), PROTOCOL_HEADER);
    wire.expect_hang_up();
}

#[test]
fn a_stranger_to_amqp_is_answered_with_a_protocol_header() {
    let broker = Broker::start();
    let mut wire = broker.dial();
    assert!(wire.write(b"HELLO!\r\n").read(8).unwrap().starts_with(b"AMQP"));
    wire.expect_hang_up();
}

#[test]
fn a_wrong_password_and_an_unknown_user_are_refused_alike() {
    let broker = Broker::start();
    assert_eq!(broker.as_user("guest", "wrong").dial().log_in().connection_error(), REFUSED);
    assert_eq!(broker.as_user("nobody", "guest").dial().log_in().connection_error(), REFUSED);
}

#[test]
fn a_failed_login_that_cannot_be_explained_ends_in_a_hang_up() {
    let broker = Broker::start();
    let logins = [("PLAIN", &b"\0guest\0wrong"[..]), ("PLAIN", b"guest"), ("AMQPLAIN", b""), ("CRAM-MD5", b"")];
    let mut wires = logins.map(|_| broker.dial());
    for (wire, (mechanism, response)) in wires.iter_mut().zip(logins) {
        wire.log_in_with(&[], mechanism, response);
    }
    wires.iter_mut().for_each(Wire::expect_hang_up);
}

#[test]
fn an_administrator_password_replaces_guest() {
    let node = Node::new().setting("ADMIN_PASSWORD", "sesame").started();
    node.as_user("admin", "sesame").wire().sync();
    assert_eq!(node.dial().log_in().connection_error(), REFUSED);
    let mut anonymous = node.dial();
    anonymous.log_in_with(&["authentication_failure_close"], "ANONYMOUS", b"");
    assert_eq!(anonymous.connection_error_code(), 403);
}

#[test]
fn tuning_beyond_what_the_broker_proposed_never_opens() {
    let broker = Broker::start();
    let tunings = [(2048, FRAME_MAX), (0, FRAME_MAX), (2047, FRAME_MAX + 1), (2047, 4095), (2047, 0)];
    let mut wires = tunings.map(|_| broker.dial());
    for (wire, (channel_max, frame_max)) in wires.iter_mut().zip(tunings) {
        wire.log_in().reply();
        wire.send(ConnectionTuneOk { channel_max, frame_max, heartbeat: 0 }).ask_for_vhost();
    }
    wires.iter_mut().for_each(assert_turned_away);
}

#[test]
fn no_step_of_the_handshake_can_be_skipped() {
    let broker = Broker::start();
    let mut wires = [(); 3].map(|()| broker.dial());
    let [no_login, no_tuning, no_vhost] = &mut wires;
    no_login.start();
    no_login.ask_for_vhost();
    no_tuning.log_in().reply();
    no_tuning.ask_for_vhost();
    no_vhost.log_in().tune(2047, FRAME_MAX, 0).on(1).send(OPEN_CHANNEL);
    wires.iter_mut().for_each(assert_turned_away);
}

/// RabbitMQ mostly hangs up without a word. Giving the reason first is as good.
fn assert_turned_away(wire: &mut Wire) {
    let answer = wire.receive();
    assert!(matches!(answer.as_ref().map(Received::method), None | Some(ConnectionClose { .. })), "{answer:?}");
}

#[test]
fn an_unknown_vhost_is_not_allowed() {
    let broker = Broker::start();
    let mut wire = broker.in_vhost("nowhere").dial();
    wire.log_in().tune(2047, FRAME_MAX, 0).ask_for_vhost();
    wire.expect(ConnectionClose { code: 530, text: "NOT_ALLOWED - vhost nowhere not found", class: 10, method: 40 });
}

#[test]
fn an_open_connection_takes_no_other_method_on_channel_zero() {
    let broker = Broker::start();
    for method in [ConnectionOpen { vhost: "/", reserved: "", insist: false }, OPEN_CHANNEL, qos(1)] {
        let error = broker.wire().on(0).send(method).connection_error();
        assert_eq!(error, "504 CHANNEL_ERROR - unexpected method in connection state running");
    }
}

#[test]
fn an_updated_secret_is_acknowledged() {
    let broker = Broker::start();
    let update = ConnectionUpdateSecret { secret: Long(b"guest"), reason: "refresh" };
    broker.wire().on(0).send(update).expect(ConnectionUpdateSecretOk);
}

#[test]
fn a_silent_client_hears_heartbeats_and_is_then_dropped() {
    let broker = Broker::start();
    let mut wire = broker.dial();
    wire.log_in().tune(2047, FRAME_MAX, 1).ask_for_vhost().reply();
    wire.expect_hang_up();
    assert!(wire.heartbeats_received > 0);
}

#[test]
fn heartbeats_alone_keep_a_connection_open() {
    let broker = Broker::start();
    let mut wire = broker.dial();
    wire.log_in().tune(2047, FRAME_MAX, 1).open();
    for _ in 0..35 {
        wire.write(&frame(HEARTBEAT, 0, b""));
        std::thread::sleep(Duration::from_millis(100));
    }
    wire.sync();
}

#[test]
fn a_closing_connection_ignores_everything_until_close_ok() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    assert_eq!(wire.send(ChannelFlow { active: false }).connection_error_code(), 540);
    wire.send(declare("late").durable()).on(0).send(ConnectionCloseOk).expect_hang_up();
    assert!(!broker.wire().has_queue("late"));
}

#[test]
fn connection_closes_that_cross_are_both_answered() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    assert_eq!(wire.send(ChannelFlow { active: false }).connection_error_code(), 540);
    wire.on(0).send(CLOSE_CONNECTION).expect(ConnectionCloseOk);
}

#[test]
fn after_close_ok_the_client_gets_to_hang_up_first() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.on(0).call(CLOSE_CONNECTION);
    wire.expect_silence();
}
