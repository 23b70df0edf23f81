//! Every HTTP route and AMQP operation, tried by every kind of user.

use serde_json::json;

use crate::support::*;

/// Who tries. All but the outsider have every permission in the vhost `/`.
const USERS: [(&str, &str); 6] = [
    ("untagged", ""),
    ("outsider", "policymaker"),
    ("manager", "management"),
    ("maker", "policymaker"),
    ("monitor", "monitoring"),
    ("boss", "administrator"),
];

const ANY_TAG: &str = "outsider manager maker monitor boss";
const INSIDERS: &str = "manager maker monitor boss";
const MONITORS: &str = "monitor boss";
const MAKERS: &str = "outsider maker boss";
const INSIDE_MAKERS: &str = "maker boss";
const ADMINS: &str = "boss";

/// Requests below `/api`, by who may make them. `CONNECTION` is one of `guest`, and `NODE` is the node.
const ROUTES: [(&str, &str); 6] = [
    (
        ANY_TAG,
        "GET attention, POST session, DELETE session,
        GET overview, GET whoami, GET version, GET feature-flags, GET deprecated-features, GET extensions,
        GET deprecated-features/used, GET cluster-name, GET vhosts, GET queues, GET queues/detailed, GET exchanges,
        GET bindings, GET policies, GET operator-policies, GET vhost-limits, GET user-limits, GET connections,
        GET channels, GET consumers, GET healthchecks/node, GET health/checks/alarms, GET health/checks/local-alarms,
        GET health/checks/certificate-expiration/1/days, GET health/checks/port-listener/5672,
        GET health/checks/protocol-listener/amqp, GET health/checks/virtual-hosts, GET health/checks/is-in-service,
        GET health/checks/metadata-store/initialized, GET health/checks/metadata-store/initialized/with-data,
        GET health/checks/ready-to-serve-clients, GET health/checks/below-node-connection-limit,
        GET health/checks/node-is-quorum-critical, GET health/checks/quorum-queues-without-elected-leaders/all-vhosts",
    ),
    (
        INSIDERS,
        "GET queues/%2f, GET queues/%2f/q, PUT queues/%2f/new, DELETE queues/%2f/new, DELETE queues/%2f/q/contents,
        GET queues/%2f/q/bindings, POST queues/%2f/q/get, GET exchanges/%2f, GET exchanges/%2f/x,
        PUT exchanges/%2f/new, DELETE exchanges/%2f/new, POST exchanges/%2f/x/publish,
        GET exchanges/%2f/x/bindings/source, GET exchanges/%2f/x/bindings/destination, GET bindings/%2f,
        POST bindings/%2f/e/x/q/q, GET bindings/%2f/e/x/q/q, GET bindings/%2f/e/x/q/q/k, DELETE bindings/%2f/e/x/q/q/k,
        GET policies/%2f, GET policies/%2f/p, GET operator-policies/%2f, GET operator-policies/%2f/p,
        GET vhost-limits/%2f, GET vhosts/%2f/connections, GET vhosts/%2f/channels, GET consumers/%2f,
        GET aliveness-test/%2f, GET queues/%2f/q/messages, POST queues/%2f/q/redrive, POST queues/%2f/q/move,
        PATCH queues/%2f/q/arguments, GET delayed-messages/%2f, GET queues/%2f/s/groups,
        ?DELETE queues/%2f/s/groups/none, GET queues/%2f/q/arguments, GET exchanges/%2f/x/route",
    ),
    (
        MONITORS,
        "GET nodes, GET nodes/NODE, GET nodes/NODE/memory, GET healthchecks/node/NODE, GET cluster, GET claims,
        GET user-limits/guest, GET connections/CONNECTION, GET connections/CONNECTION/channels,
        GET connections/username/guest, GET channels/CONNECTION%20(1), GET ../metrics/per-object,
        GET shovels, GET shovels/%2f, ?GET shovels/vhost/%2f/none, ?DELETE shovels/vhost/%2f/none/restart",
    ),
    (
        MAKERS,
        "GET parameters, GET parameters/shovel, GET global-parameters, PUT global-parameters/g, GET global-parameters/g,
        DELETE global-parameters/g",
    ),
    (
        INSIDE_MAKERS,
        "PUT policies/%2f/new, DELETE policies/%2f/new, GET parameters/operator_policy/%2f,
        GET parameters/operator_policy/%2f/p, ?DELETE shovels/vhost/%2f/none",
    ),
    (
        ADMINS,
        "PUT vhosts/new, GET vhosts/new, POST vhosts/new/deletion/protection, DELETE vhosts/new/deletion/protection,
        DELETE vhosts/new, GET users, GET users/without-permissions, PUT users/new, GET users/new, GET permissions,
        PUT permissions/%2f/new, GET permissions/%2f/new, GET vhosts/%2f/permissions, GET users/new/permissions,
        DELETE permissions/%2f/new, PUT topic-permissions/%2f/new, GET topic-permissions, GET topic-permissions/%2f/new,
        GET topic-permissions/%2f/new/x, GET vhosts/%2f/topic-permissions, GET users/new/topic-permissions,
        DELETE topic-permissions/%2f/new/x, PUT topic-permissions/%2f/new, DELETE topic-permissions/%2f/new,
        PUT user-limits/new/max-channels, DELETE user-limits/new/max-channels, DELETE users/new,
        POST users/bulk-delete, GET auth/hash_password/p, PUT vhost-limits/%2f/max-queues,
        DELETE parameters/vhost-limits/%2f/limits, DELETE vhost-limits/%2f/max-queues,
        PUT parameters/vhost-limits/%2f/limits, PUT operator-policies/%2f/new, DELETE operator-policies/%2f/new,
        PUT cluster-name, GET definitions, POST definitions, GET definitions/%2f, POST definitions/%2f,
        PUT feature-flags/quorum_queue/enable, POST rebalance/queues, POST backup, !POST restore,
        DELETE cluster/nodes/NODE/drain,
        !PUT cluster/nodes/NODE/drain, !DELETE cluster/nodes/NODE, DELETE connections/CONNECTION,
        DELETE connections/username/guest",
    ),
];

/// One body serves nearly every route, since each reads only its own fields.
fn body_for(path: &str) -> String {
    let value = if path.starts_with("parameters") { json!({ "max-queues": 99 }) } else { json!(99) };
    let body = json!({
        "name": "n", "value": value, "tags": "", "users": [], "configure": "", "write": "", "read": "", "exchange": "x",
        "pattern": "^none$", "definition": { "max-length": 9 }, "routing_key": "k", "payload": "", "count": 1,
        "ackmode": "ack_requeue_true", "durable": true,
    });
    match path.rsplit('/').next() {
        _ if path.starts_with("definitions") => json!({}),
        Some("arguments") => json!({}),
        Some("redrive") => json!({ "all": true }),
        Some("move") => json!({ "all": true, "to": "other" }),
        _ => body,
    }
    .to_string()
}

fn node_with_users() -> Node {
    let node = Node::new().setting("PASSWORD_HASHING", "sha256").started();
    assert_eq!(node.http("PUT", "/api/vhosts/elsewhere").0, 201);
    for (name, tags) in USERS {
        node.in_vhost(if name == "outsider" { "elsewhere" } else { "/" }).add_user(name, tags, EVERYTHING);
    }
    node.connect().exchange("x", "topic").queue("q").queue("other");
    node
}

#[test]
fn each_route_serves_exactly_the_users_that_it_should() {
    let node = node_with_users();
    for kind in ["policies", "operator-policies"] {
        assert_eq!(node.logged_in("PUT", &node.path_of(kind, "p"), &body_for("")).0, 201);
    }
    node.put("/api/queues/%2f/s", &json!({ "durable": true, "arguments": { "x-queue-type": "stream" } }));
    let watched = node.wire();
    let connection = watched.name().replace(' ', "%20").replace('>', "%3E");
    for user in ["nobody"].into_iter().chain(USERS.map(|(name, _)| name)) {
        for (allowed, request) in ROUTES.iter().flat_map(|(who, all)| all.split(',').map(move |each| (who, each))) {
            let (method, route) = request.trim().split_once(' ').unwrap();
            let path = format!("/api/{route}").replace("NODE", &node.host).replace("CONNECTION", &connection);
            let (path, verb) = (path.replace("/api/..", ""), method.trim_start_matches(['!', '?']));
            let status = match user {
                "nobody" => node.fetch(&format!("{verb} {path}"), &["accept: */*"]).0,
                _ => node.as_user(user, "secret").logged_in(verb, &path, &body_for(route)).0,
            };
            // These cannot succeed here, as a drain of a lone node cannot, but get as far as saying so.
            let served = match &method[..1] {
                "!" => 400..401,
                "?" => 404..405,
                _ => 200..205,
            };
            let expected = if allowed.split(' ').any(|name| name == user) { served } else { 401..402 };
            assert!(expected.contains(&status), "{user} got {status} for {verb} {path}");
        }
    }
}

#[test]
fn the_table_has_every_route_that_the_source_has() {
    let pattern = fancy_regex::Regex::new(r#"\.route\(\s*"/([^"]+)""#).unwrap();
    let tried: Vec<_> =
        ROUTES.iter().flat_map(|(_, all)| all.split(',')).map(|each| each.trim().split(' ').nth(1).unwrap()).collect();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/frontend/http")).unwrap() {
        for found in pattern.captures_iter(&std::fs::read_to_string(file.unwrap().path()).unwrap()) {
            let route = found.unwrap().get(1).unwrap().as_str().to_owned();
            let fits = |path: &&str| {
                let (wanted, given) = (route.rsplit('/'), path.rsplit('/'));
                given.clone().count() >= wanted.clone().count()
                    && wanted.zip(given).all(|(a, b)| a == b || a.starts_with('{'))
            };
            assert!(
                tried.iter().any(fits) || ["healthz", "readyz", "metrics", "console/{*path}"].contains(&&*route),
                "{route} is not tried"
            );
        }
    }
}

#[test]
fn lists_and_totals_show_nothing_of_another_vhost() {
    let node = node_with_users();
    let mut wire = node.wire();
    wire.enqueue("q", &["a"]).call(consume("q", "c"));
    node.put(&node.path_of("policies", "p"), &json!({ "pattern": "", "definition": { "max-length": 9 } }));
    node.put("/api/vhost-limits/%2f/max-queues", &json!({ "value": 9 }));
    node.put("/api/user-limits/guest/max-channels", &json!({ "value": 9 }));
    let (outsider, monitor) =
        (node.as_user("outsider", "secret"), node.in_vhost("elsewhere").add_user("m", "monitoring", EVERYTHING));
    let lists = "queues bindings policies parameters vhost-limits user-limits connections channels consumers";
    for list in lists.split(' ') {
        assert_ne!(node.api(list), json!([]), "{list}");
        assert_eq!(outsider.api(list), json!([]), "{list}");
    }
    assert_eq!(outsider.api("vhosts?columns=name"), json!([{ "name": "elsewhere" }]));
    let totals = "overview?columns=object_totals.queues,object_totals.connections,queue_totals.messages,listeners";
    let nothing = json!({ "object_totals": { "queues": 0, "connections": 0 }, "queue_totals": { "messages": 0 }, "listeners": [] });
    assert_eq!(outsider.api(totals), nothing);
    assert_eq!((monitor.api("queues"), &monitor.api(totals)["queue_totals"]["messages"]), (json!([]), &json!(1)));
}

#[test]
fn each_amqp_operation_needs_its_rights_whatever_the_tags() {
    let node = node_with_users();
    assert!(
        node.as_user("outsider", "secret")
            .dial()
            .refused_vhost()
            .starts_with("530 NOT_ALLOWED - access to vhost '/' refused")
    );
    assert_eq!(node.as_user("nobody", "").dial().log_in().connection_error_code(), 403);
    let (dead_letters, alternate) =
        (table().string("x-dead-letter-exchange", "x").finish(), table().string("alternate-exchange", "x").finish());
    // In an order in which each can succeed, with the rights that it needs: configure, write, read.
    let operations = [
        (declare("new"), "c"),
        (declare("q").passive(), ""),
        (declare("lettered").arguments(&dead_letters), "cwr"),
        (declare_exchange("new", "direct"), "c"),
        (declare_exchange("x", "topic").passive(), ""),
        (declare_exchange("alternating", "direct").arguments(&alternate), "cwr"),
        (bind("q", "x", "k"), "wr"),
        (unbind("q", "x", "k"), "wr"),
        (bind_exchange("amq.topic", "x"), "wr"),
        (unbind_exchange("amq.topic", "x"), "wr"),
        (publish("x", "nowhere"), "w"),
        (publish("", "nowhere"), "w"),
        (get("q"), "r"),
        (consume("q", ""), "r"),
        (purge("q"), "r"),
        (delete("new"), "c"),
        (delete("lettered"), "c"),
        (delete_exchange("new"), "c"),
        (delete_exchange("alternating"), "c"),
    ];
    for (tags, rights) in ["", "management", "policymaker", "monitoring", "administrator"]
        .iter()
        .flat_map(|tags| ["", "wr", "cr", "cw", "cwr"].map(|rights| (tags, rights)))
    {
        let mut wire = node
            .add_user("u", tags, ['c', 'w', 'r'].map(|right| if rights.contains(right) { ".*" } else { "" }))
            .wire();
        for (method, needs) in operations {
            let publishes = matches!(method, BasicPublish { .. });
            if publishes {
                wire.send_content(method, &[0, 0], "").send(qos(0))
            } else {
                wire.send(method)
            };
            if needs.chars().all(|right| rights.contains(right)) {
                assert_ne!(wire.reply().method().name(), "channel.close", "{method:?} with {rights:?}");
            } else {
                assert!(wire.channel_error().starts_with("403 ACCESS_REFUSED"), "{method:?} with {rights:?}");
            }
        }
    }
}

#[test]
fn the_api_needs_the_same_rights_as_amqp() {
    let node = node_with_users();
    let powerless = node.add_user("u", "administrator", [""; 3]);
    node.post("/api/bindings/%2f/e/x/q/q", &json!({ "routing_key": "k" }));
    for (method, path, status) in [
        ("PUT", "queues/%2f/new", 401),
        ("DELETE", "queues/%2f/q", 401),
        ("DELETE", "queues/%2f/q/contents", 401),
        ("POST", "queues/%2f/q/get", 401),
        ("GET", "queues/%2f/q/messages", 401),
        ("POST", "queues/%2f/q/redrive", 401),
        ("POST", "queues/%2f/q/move", 401),
        ("PATCH", "queues/%2f/q/arguments", 401),
        ("PUT", "exchanges/%2f/new", 401),
        ("DELETE", "exchanges/%2f/x", 401),
        ("POST", "exchanges/%2f/x/publish", 400),
        ("POST", "bindings/%2f/e/x/q/q", 401),
        ("DELETE", "bindings/%2f/e/x/q/q/k", 401),
    ] {
        let (got, body) = powerless.logged_in(method, &format!("/api/{path}"), &body_for(path));
        assert!(
            got == status && body["reason"].as_str().unwrap().contains("refused for user 'u'"),
            "{path}: {got} {body}"
        );
    }
}

#[test]
fn a_page_of_another_site_changes_nothing() {
    let node = Node::start();
    let login = format!("authorization: {}", node.add_user("boss", "administrator", EVERYTHING).basic_login());
    assert_eq!(node.fetch("PUT /api/vhosts/v", &[&login, "sec-fetch-site: cross-site"]).0, 401);
    assert_eq!(node.fetch("PUT /api/vhosts/v", &[&login, "sec-fetch-site: same-origin"]).0, 201);
    let from = |page| node.fetch("PUT /api/vhosts/v", &[&login, "host: mq:15672", &format!("origin: {page}")]).0;
    assert_eq!(["http://other:15672", "http://mq", "null", "http://mq:15672"].map(from), [401, 401, 401, 204]);
}

#[test]
fn a_browser_is_guest_only_under_a_name_that_no_other_site_can_have() {
    let node = Node::start();
    let login = format!("authorization: {}", node.basic_login());
    let at = |host| node.fetch("GET /api/whoami", &[&login, "user-agent: Mozilla/5.0", &format!("host: {host}")]).0;
    assert_eq!(
        ["localhost:15672", "127.0.0.1:15672", "[::1]", "localhost.example:15672"].map(at),
        [200, 200, 200, 401]
    );
    assert_eq!(node.fetch("GET /api/whoami", &[&login, "user-agent: curl", "host: laptop:15672"]).0, 200);
}
