//! The file of devices, as `--check` reads it.

use serde_json::json;

use super::*;

fn check(config: &str) -> Result<Value, String> {
    let output = Collector::new(config).command().arg("--check").output().unwrap();
    match output.status.success() {
        true => Ok(serde_json::from_slice(&output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

/// `line` is line 7.
fn with_property(line: &str) -> String {
    format!(
        "- id: 1\n  name: test\n  type: amqp\n  target: {{type: stdout}}\n  properties:\n    queue: {{name: q}}\n    {line}\n"
    )
}

#[test]
fn values_are_read_as_they_are_written() {
    let config =
        "\u{feff}devices:\r\n- &first\r\n  id: 1\r\n  name: a\r\n  type: rabbitmq\r\n  target: {type: stdout}\r
  properties:\r
    address: 'one, two:1, [::1]:2, ::1, 0.0.0.0'\r
    username: $${not}-${SECRET}\r
    reuse: 0\r
    workers: 900\r
    prefetch_count: 65536\r
    max_buffer_size: 1.5 MB\r
    exchange: {name: ' x ', type: header}\r
    queue: {name: q, key: [007, '', 1.50], arguments: {x-max-length: 1e3, x-expires: '7', x-dead-letter-routing-key: 01, text: '5', flag: true}}\r
- {<<: *first, id: 2, properties: {protocol: 1.0, exchange: {name: ''}, queue: {name: q}, tls: {status: true}}}\r\n";
    let devices = check(config).unwrap();
    let (first, second) = (&devices[0], &devices[1]);
    assert_eq!(first["broker"]["address"], json!(["one:5672", "two:1", "[::1]:2", "[::1]:5672", "localhost:5672"]));
    assert_eq!(first["broker"]["username"], "${not}-secret");
    assert_eq!([&first["workers"], &first["prefetch_count"], &first["max_buffer_size"]], [64, 65_535, 3 << 19]);
    assert_eq!([&first["exchange"]["name"], &first["exchange"]["type"]], [" x ", "headers"]);
    assert_eq!(first["queue"]["key"], json!(["007", "", "1.50"]));
    assert_eq!(
        first["queue"]["declared"]["arguments"],
        json!({ "x-max-length": 1000, "x-expires": 7, "x-dead-letter-routing-key": "01", "text": "5", "flag": true })
    );
    assert_eq!([&second["broker"]["protocol"], &second["broker"]["authentication"]], ["1.0", "anonymous"]);
    assert_eq!([&second["name"], &second["broker"]["address"][0]], ["a", "localhost:5671"]);
}

#[test]
fn a_value_that_cannot_be_read_is_refused_with_its_key_and_line() {
    let cases = [
        ("workers: many", "properties.workers: expected a whole number"),
        ("worker: 2", "properties.worker: unknown key; did you mean workers?"),
        ("reuse: maybe", "properties.reuse: expected true or false"),
        ("heartbeat: 3601", "properties.heartbeat: expected 0 to 3600"),
        ("protocol: '1'", "properties.protocol: expected one of"),
        ("selector: a = 1", "properties.selector: it needs protocol"),
        ("authentication: anonymous", "properties.authentication: expected one of"),
        ("authentication: external", "properties.authentication: external needs"),
        ("max_buffer_size: 1,5GB", "properties.max_buffer_size: expected a size"),
        ("address: amqp://me:hunter2@host", "properties.address: expected host"),
        ("password: ${NOT_SET}", "properties.password: the variable NOT_SET is not set"),
        ("password: $secret{id=hunter2}", "properties.password: there is no vault"),
        ("password: !hunter2", "tags are not read"),
        ("tls: {min_tls_version: tls1.1}", "properties.tls.min_tls_version: TLS below 1.2"),
        ("tls: {status: true, ca_name: /dev/null}", "properties.tls.ca_name: /dev/null is outside"),
        ("queue: {name: again}", "\"queue\" is given twice, first on line 6"),
        ("exchange: {name: x}\n    protocol: '1.0'", "properties.exchange.name: AMQP 1.0 declares and binds nothing"),
    ];
    for (line, expected) in cases {
        let error = check(&with_property(line)).unwrap_err();
        assert!(error.contains(&format!("line 7: {expected}")) && !error.contains("hunter2"), "{error}");
    }
    let error = check(&with_property("port: 1\n  pipelines: [json_parser, field_extractor]")).unwrap_err();
    assert!(error.contains("line 8: pipelines: expected one of json_parser, not \"field_extractor\""), "{error}");
}

#[test]
fn a_file_that_nests_or_multiplies_without_end_is_refused() {
    let level = |n: usize| format!("- &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let laughs = format!("- &a0 x\n{}", (1..30).map(level).collect::<String>());
    assert!(check(&laughs).unwrap_err().contains("too large"));
    assert!(check(&"- ".repeat(100_000)).unwrap_err().contains("nest deeper"));
    assert!(check("").unwrap_err().contains("no devices"));
}
