//! The commands that use the management API.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

/// The output of a command that must succeed, with one space between its columns.
#[track_caller]
fn run(node: &Endpoint, line: &str, input: &str) -> Vec<String> {
    let output = node.cli(&line.split(' ').collect::<Vec<_>>(), input);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn queues_are_declared_filled_listed_and_deleted() {
    let node = Node::start();
    run(&node, r#"queues declare jobs --arguments {"x-max-length":9}"#, "");
    run(&node, "publish jobs first -H k=v", "");
    run(&node, "publish jobs", "from a pipe");
    node.wire().call(declare("\x1b[2Jevil"));
    let rows = run(&node, "queues list --longest", "");
    assert!(rows[0].starts_with("VHOST NAME") && rows[1].starts_with("/ jobs classic running 2 0 0"), "{rows:?}");
    assert!(rows[2].contains(r"\u{1b}[2Jevil"), "{rows:?}");
    let listed: Value = serde_json::from_str(&run(&node, "queues list ^j --json", "").concat()).unwrap();
    assert_eq!(
        [&listed[0]["messages"], &listed[0]["arguments"]["x-max-length"], &listed[1]],
        [&2.into(), &9.into(), &Value::Null]
    );
    assert!(run(&node, "status", "").iter().any(|line| line.starts_with("Queues 2, with 2 messages ready")));
    assert_eq!(node.cli(&["queues", "delete", "jobs"], "").status.code(), Some(1));
    let first = node.connect().get("jobs").unwrap();
    assert_eq!((text(&first), first.properties), ("first".into(), headers([("k", string("v"))]).with_delivery_mode(2)));
    run(&node, "queues purge jobs", "");
    run(&node, "queues delete jobs", "");
}

#[test]
fn a_user_is_added_granted_changed_and_deleted() {
    let node = Node::start();
    run(&node, "users add app --tags monitoring", "first word\r\n");
    assert_eq!(node.cli(&["users", "add", "app"], "other\n").status.code(), Some(1));
    run(&node, "users grant app --configure ^app", "");
    run(&node, "users tags app management,policymaker", "");
    node.as_user("app", "first word").wire().call(declare("app.q"));
    run(&node, "users password app", "second");
    node.as_user("app", "second").wire();
    assert_eq!(run(&node, "users", ""), ["NAME TAGS LIMITS", "app management,policymaker", "guest administrator"]);
    assert_eq!(run(&node, "users permissions app", "")[1], "/ ^app .* .*");
    run(&node, "users revoke app", "");
    run(&node, "users delete app", "");
}

#[test]
fn definitions_move_through_a_file_that_only_its_owner_reads() {
    let (from, to, folder) = (Node::start(), Node::start(), tempfile::tempdir().unwrap());
    let file = folder.path().join("definitions.json");
    from.connect().queue("moved");
    run(&from, &format!("definitions export {}", file.display()), "");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    run(&to, "definitions import -", &std::fs::read_to_string(file).unwrap());
    assert!(to.wire().has_queue("moved"));
}

#[test]
fn each_kind_of_failure_has_its_status_and_one_line() {
    let node = Node::start();
    for (endpoint, arguments, status, cause) in [
        (&*node, &["publish", "nowhere", "x"][..], 1, "to no queue"),
        (&node, &["queues", "--colour"], 2, "--colour"),
        (&Node::new(), &["status"], 3, "no HTTP API answers"),
        (&node.as_user("guest", "hunter2"), &["users"], 4, "wrong name or password"),
        (&node, &["queues", "show", "none"], 5, "cannot find queue \"none\""),
    ] {
        let output = endpoint.cli(arguments, "");
        let line = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), line.lines().count()), (Some(status), 1), "{line}");
        assert!(line.contains(cause) && !line.contains("hunter2"), "{line}");
    }
    let script = leveret().args(["completions", "bash"]).output().unwrap().stdout;
    assert!(String::from_utf8(script).unwrap().contains("definitions"));
}

#[test]
fn a_url_without_a_password_takes_it_from_a_variable() {
    let password = "p@ss/w%40rd?";
    let node = Node::new().setting("ADMIN_PASSWORD", password).setting("PASSWORD", password).started();
    let status = |login: &str| {
        let url = format!("http://{login}@{}:{HTTP_PORT}", node.host);
        leveret().args(["vhosts", "list", "--url", &url]).env("LEVERET_PASSWORD", password).output().unwrap().status
    };
    assert_eq!(["admin", "admin:wrong"].map(|login| status(login).code()), [Some(0), Some(4)]);
}

#[test]
fn a_listed_name_cannot_steer_the_terminal() {
    let node = Node::start();
    let policy = json!({ "pattern": "", "definition": { "max-length": 1 } });
    assert_eq!([node.put("/api/vhosts/%1B", &json!({})).0, node.put("/api/policies/%2f/%1B", &policy).0], [201; 2]);
    for command in ["vhosts", "policies"] {
        let listed = String::from_utf8(node.cli(&[command, "list"], "").stdout).unwrap();
        assert!(listed.contains(r"\u{1b}") && !listed.contains('\u{1b}'), "{listed:?}");
    }
}
