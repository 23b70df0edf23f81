use super::*;

const DIGITS: &str = "12345678901234567890123456789012345678901234";

fn load(toml: &str, variables: &[(&str, &str)], bind: Option<&str>) -> Result<Settings> {
    let file = sources::from_toml(toml, "a.toml")?;
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    let environment = from_environment(variables, &["LEVERET_URL".into()])?;
    Settings::load(file.into_iter().chain(environment).chain(from_flags([("bind", bind.map(String::from))])))
}

fn refusal(toml: &str, variables: &[(&str, &str)]) -> String {
    format!("{:#}", load(toml, variables, None).unwrap_err())
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let toml = "bind = '127.0.0.2'\namqp_port = 1\nmax_connections = 2_000\nmemory_limit = '2 GiB'";
    let settings = load(toml, &[("LEVERET_BIND", "127.0.0.3"), ("LEVERET_AMQP_PORT", "2")], Some("127.0.0.4"));
    let (bind, memory_limit) = ([127, 0, 0, 4].into(), Some(ByteSize::gib(2)));
    assert_eq!(
        settings.unwrap(),
        Settings { bind, amqp_port: 2, max_connections: 2000, memory_limit, ..Settings::default() }
    );
}

#[test]
fn peers_are_an_array_or_a_comma_list_and_need_a_secret() {
    for toml in ["peers = ['a', 'b:1']", "peers = 'a, b:1,'"] {
        assert_eq!(load(toml, &[("LEVERET_CLUSTER_SECRET", DIGITS)], None).unwrap().peers, ["a", "b:1"]);
        assert!(refusal(toml, &[]).starts_with("peers needs a cluster_secret"));
    }
}

#[test]
fn secrets_of_digits_stay_text_and_never_show() {
    let settings = load(&format!("cluster_secret = {DIGITS}"), &[("LEVERET_ADMIN_PASSWORD", "007123")], None).unwrap();
    assert_eq!(
        (settings.cluster_secret.as_deref(), settings.admin_password.as_deref()),
        (Some(DIGITS), Some("007123"))
    );
    assert!(!format!("{settings:?}").contains("123"));
    for toml in ["cluster_secret = 'hunter2'", "admin_password = hunter2", "admin_pasword = 'hunter2'"] {
        assert!(!refusal(toml, &[]).contains("hunter2"));
    }
}

#[test]
fn a_mistake_is_named_with_its_origin_and_its_cure() {
    for (toml, expected) in [
        ("\nheartbeat = 5", r#"a.toml, line 2: unknown setting "heartbeat"; did you mean heartbeat_seconds?"#),
        ("max_channels = 5", r#"a.toml, line 1: unknown setting "max_channels"; did you mean channel_max?"#),
        ("[log]\nlevel = 'info'", r#"a.toml, line 1: unknown section "log"; every setting stands at the top level"#),
        ("frame_max = 512", r#"a.toml, line 1: frame_max must be at least 4096, not "512""#),
        (
            "max_message_size = '1GB'",
            r#"a.toml, line 1: max_message_size must be between 1 B and 512.0 MiB, not "1GB""#,
        ),
    ] {
        assert_eq!(refusal(toml, &[]), expected);
    }
    for (name, expected) in [
        ("LEVERET_BNID", "unknown environment variable LEVERET_BNID; did you mean LEVERET_BIND?"),
        ("LEVERET_URI", "unknown environment variable LEVERET_URI; did you mean LEVERET_URL?"),
        ("LEVERET_ADMIN_PASSWORD", "environment variable LEVERET_ADMIN_PASSWORD must be at least one character long"),
    ] {
        assert_eq!(refusal("", &[(name, "")]), expected);
    }
}

#[test]
fn variables_of_the_client_and_of_kubernetes_are_not_mistakes() {
    let variables = [
        ("LEVERET_URL", "http://127.0.0.1"),
        ("LEVERET_SERVICE_HOST", "127.0.0.1"),
        ("LEVERET_PORT", "tcp://127.0.0.1:5672"),
        ("LEVERET_HTTP_PORT", "tcp://127.0.0.1:80"),
        ("LEVERET_PORT_5672_TCP_PROTO", "tcp"),
    ];
    assert_eq!(load("", &variables, None).unwrap(), Settings::default());
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let windows = load("\u{feff}amqp_port = 1\r\nlog_format = 'json'\r\n", &[], None).unwrap();
    assert_eq!(windows, Settings { amqp_port: 1, log_format: LogFormat::Json, ..Settings::default() });
}

#[test]
fn the_manual_lists_every_setting_with_its_default() {
    let manual = include_str!("../../docs/configuration.md");
    let rows = manual.lines().filter(|line| line.starts_with("| `"));
    let rows: Vec<Vec<_>> = rows.map(|row| row.split('|').map(str::trim).collect()).collect();
    assert_eq!(rows.iter().map(|row| row[1].trim_matches('`')).collect::<Vec<_>>(), NAMES);
    for (name, row) in NAMES.iter().zip(rows).filter(|(_, row)| row[2].starts_with('`')) {
        let mut settings = Settings::default();
        settings.set(name, row[2].trim_matches('`')).unwrap();
        assert_eq!(settings, Settings::default(), "{name}");
    }
}
