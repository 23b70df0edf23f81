//! What Prometheus scrapes.

use crate::support::*;

#[track_caller]
fn value(page: &str, series: &str) -> f64 {
    let found = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("no {series} in\n{page}")).parse().unwrap()
}

#[test]
fn a_node_reports_its_traffic_under_rabbitmqs_names_and_names_no_queue() {
    let node = Node::start();
    let client = node.connect();
    client.bind("private-a", "amq.fanout", "").bind("private-b", "amq.fanout", "");
    client.publish("amq.fanout", "", [0; 5000]).publish("", "private-a", "small").publish("", "nowhere", "");
    client.consume("private-b").take(1);
    let (status, page) = node.fetch("GET /metrics", &["accept: */*"]);
    assert!(status == 200 && !page.contains("private"));
    for (series, expected) in [
        ("rabbitmq_global_messages_received_total", 3),
        ("rabbitmq_global_messages_confirmed_total", 3),
        ("rabbitmq_global_messages_routed_total", 3),
        ("rabbitmq_global_messages_unroutable_dropped_total", 1),
        ("rabbitmq_global_messages_delivered_total", 1),
        ("rabbitmq_queue_messages_ready", 2),
        ("rabbitmq_queue_messages_unacked", 1),
        ("rabbitmq_queues", 2),
        ("rabbitmq_queues_created_total", 2),
        ("rabbitmq_connections", 1),
        ("rabbitmq_channels_opened_total", 1),
        ("rabbitmq_global_publishers", 1),
        ("rabbitmq_message_size_bytes_sum", 5005),
        ("rabbitmq_message_size_bytes_bucket{le=\"100\"}", 1),
        ("rabbitmq_message_size_bytes_bucket{le=\"+Inf\"}", 2),
        ("leveret_lease_valid", 1),
        ("leveret_raft_leader{group=\"0\"}", 1),
    ] {
        assert_eq!(value(&page, series), f64::from(expected), "{series}");
    }
    for series in ["leveret_fsync_seconds_count", "rabbitmq_process_resident_memory_bytes", "rabbitmq_process_open_fds"]
    {
        assert!(value(&page, series) > 0.0, "{series}");
    }
    assert!(page.contains(&format!("rabbitmq_identity_info{{rabbitmq_node=\"{}\"", node.name())));
}

#[test]
fn series_for_each_queue_keep_its_name_as_text() {
    let node = Node::start();
    node.wire().queue_with("a\"} 9\\", &["x"]).queue_with("idle", &[]);
    let page = node.fetch("GET /metrics/per-object", &[]).1;
    assert_eq!(value(&page, r#"rabbitmq_queue_messages_ready{vhost="/",queue="a\"} 9\\"}"#), 1.0);
    assert_eq!(value(&page, r#"rabbitmq_queue_messages_ready{vhost="/",queue="idle"}"#), 0.0);
}
