//! Where clients connect to: a node of our own, or a broker that is already running.

use std::ops::Deref;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{Client, Node, PATIENCE, Wire};

pub const AMQP_PORT: u16 = 5672;
pub const HTTP_PORT: u16 = 15672;

#[derive(Clone)]
pub struct Endpoint {
    pub host: String,
    pub vhost: String,
    pub user: String,
    pub password: String,
}

impl Endpoint {
    pub fn new(host: String) -> Self {
        Self { host, vhost: "/".into(), user: "guest".into(), password: "guest".into() }
    }

    pub fn in_vhost(&self, vhost: &str) -> Self {
        Self { vhost: vhost.into(), ..self.clone() }
    }

    pub fn as_user(&self, user: &str, password: &str) -> Self {
        Self { user: user.into(), password: password.into(), ..self.clone() }
    }

    /// A real client, with one channel in confirm mode.
    pub fn connect(&self) -> Client {
        Client::connect(&self.amqp_url())
    }

    /// A socket on which nothing has been sent.
    pub fn dial(&self) -> Wire {
        Wire::dial(self.clone())
    }

    /// A socket after the handshake, with channel 1 open.
    pub fn wire(&self) -> Wire {
        self.dial().opened()
    }

    pub fn amqp_url(&self) -> String {
        let Self { host, vhost, user, password } = self;
        format!("amqp://{user}:{password}@{host}:{AMQP_PORT}/{}", vhost.replace('/', "%2f"))
    }

    pub fn http_url(&self) -> String {
        format!("http://{}:{}@{}:{HTTP_PORT}", self.user, self.password, self.host)
    }

    /// The status and the JSON, if any, with which the API answers this user.
    pub fn http(&self, method: &str, path: &str) -> (u16, Value) {
        self.logged_in(method, path, "")
    }

    pub fn put(&self, path: &str, body: &Value) -> (u16, Value) {
        self.logged_in("PUT", path, &body.to_string())
    }

    /// The API's path for a queue or a policy in this vhost.
    pub fn path_of(&self, collection: &str, name: &str) -> String {
        format!("/api/{collection}/{}/{name}", self.vhost.replace('/', "%2f"))
    }

    fn logged_in(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let login = format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password)));
        self.request(method, path, Some(&login), body).unwrap()
    }

    pub fn status_without_login(&self, path: &str) -> Option<u16> {
        self.request("GET", path, None, "").ok().map(|(status, _)| status)
    }

    pub fn is_ready(&self) -> bool {
        self.status_without_login("/readyz") == Some(200)
    }

    fn request(&self, method: &str, path: &str, login: Option<&str>, body: &str) -> Result<(u16, Value), ureq::Error> {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        let mut request = ureq::http::Request::builder().method(method).header("content-type", "application/json");
        if let Some(login) = login {
            request = request.header("authorization", login);
        }
        let mut response = agent.run(request.uri(format!("http://{}:{HTTP_PORT}{path}", self.host)).body(body)?)?;
        Ok((response.status().as_u16(), response.body_mut().read_json().unwrap_or_default()))
    }

    pub fn scratch_vhost(&self) -> ScratchVhost {
        self.scratch_vhost_named(&format!("wire-{:016x}", rand::random::<u64>()))
    }

    pub fn scratch_vhost_named(&self, vhost: &str) -> ScratchVhost {
        assert_eq!(self.http("PUT", &format!("/api/vhosts/{vhost}")).0, 201);
        ScratchVhost(self.in_vhost(vhost))
    }
}

/// A vhost that is deleted on drop.
pub struct ScratchVhost(Endpoint);

impl ScratchVhost {
    pub fn path(&self) -> String {
        format!("/api/vhosts/{}", self.vhost)
    }
}

impl Deref for ScratchVhost {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.0
    }
}

impl Drop for ScratchVhost {
    fn drop(&mut self) {
        // A second panic, when the broker is gone, would abort every test.
        let _ = std::panic::catch_unwind(|| self.http("DELETE", &self.path()));
    }
}

/// An empty broker, for tests that RabbitMQ passes too.
pub enum Broker {
    Own(Node),
    Running(ScratchVhost),
}

impl Broker {
    pub fn start() -> Self {
        match std::env::var("TEST_BROKER_HOST") {
            Ok(host) => Self::Running(Endpoint::new(host).scratch_vhost()),
            Err(_) => Self::Own(Node::start()),
        }
    }
}

impl Deref for Broker {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        match self {
            Self::Own(node) => node,
            Self::Running(vhost) => vhost,
        }
    }
}
