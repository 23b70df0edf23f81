//! Where clients connect to: a node of our own, or a broker that is already running.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Deref;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::{Client, Node, PATIENCE, Stream, Wire};

pub const AMQP_PORT: u16 = 5672;
pub const AMQPS_PORT: u16 = 5671;
pub const HTTP_PORT: u16 = 15672;
pub const HTTPS_PORT: u16 = 15671;

#[derive(Clone)]
pub struct Endpoint {
    pub host: String,
    pub vhost: String,
    pub user: String,
    pub password: String,
    /// These two hold for [`Endpoint::dial`] and [`Endpoint::fetch`].
    pub proxy_header: Vec<u8>,
    pub tls: Option<Arc<ClientConfig>>,
}

impl Endpoint {
    pub fn new(host: String) -> Self {
        Self {
            host,
            vhost: "/".into(),
            user: "guest".into(),
            password: "guest".into(),
            proxy_header: Vec::new(),
            tls: None,
        }
    }

    pub fn in_vhost(&self, vhost: &str) -> Self {
        Self { vhost: vhost.into(), ..self.clone() }
    }

    pub fn as_user(&self, user: &str, password: &str) -> Self {
        Self { user: user.into(), password: password.into(), ..self.clone() }
    }

    /// Adds a user whose password is `secret`, with these patterns for configure, write and read in this vhost.
    pub fn add_user(&self, name: &str, tags: &str, [configure, write, read]: [&str; 3]) -> Self {
        assert!(self.put(&format!("/api/users/{name}"), &json!({ "password": "secret", "tags": tags })).0 < 300);
        let rights = json!({ "configure": configure, "write": write, "read": read });
        assert!(self.put(&self.path_of("permissions", name), &rights).0 < 300);
        self.as_user(name, "secret")
    }

    /// Takes the plain and the TLS port.
    pub fn socket(&self, ports: [u16; 2]) -> (TcpStream, Box<dyn Stream>) {
        let mut tcp = TcpStream::connect((self.host.as_str(), ports[usize::from(self.tls.is_some())])).unwrap();
        tcp.set_nodelay(true).unwrap();
        tcp.set_read_timeout(Some(PATIENCE)).unwrap();
        tcp.set_write_timeout(Some(PATIENCE)).unwrap();
        tcp.write_all(&self.proxy_header).unwrap();
        let (handle, name) = (tcp.try_clone().unwrap(), self.host.clone().try_into().unwrap());
        match &self.tls {
            Some(tls) => (handle, Box::new(StreamOwned::new(ClientConnection::new(tls.clone(), name).unwrap(), tcp))),
            None => (handle, Box::new(tcp)),
        }
    }

    /// One request on a socket of its own, as this user. The status is 0 if there is no answer.
    pub fn fetch(&self, request: &str, headers: &[&str]) -> (u16, String) {
        let (status, _, body) = self.fetch_with_head(request, headers);
        (status, body)
    }

    pub fn fetch_with_head(&self, request: &str, headers: &[&str]) -> (u16, String, String) {
        let (mut socket, mut answer) = (self.socket([HTTP_PORT, HTTPS_PORT]).1, String::new());
        let login = headers.is_empty().then(|| format!("authorization: {}", self.basic_login()));
        let headers: String =
            headers.iter().copied().chain(login.as_deref()).map(|line| format!("{line}\r\n")).collect();
        // A broker that refuses the first bytes may have answered and hung up before the rest is written.
        _ = socket.write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n").as_bytes());
        _ = socket.read_to_string(&mut answer);
        let status = answer.split(' ').nth(1).map_or(0, |status| status.parse().unwrap());
        let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
        (status, head.into(), body.into())
    }

    /// The JSON of a GET that must succeed.
    #[track_caller]
    pub fn api(&self, path: &str) -> Value {
        let (status, body) = self.http("GET", &format!("/api/{path}"));
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    /// Runs a client command as this user.
    pub fn cli(&self, arguments: &[&str], input: &str) -> std::process::Output {
        use std::process::Stdio;
        let mut command = super::leveret();
        command.args(arguments).env("LEVERET_URL", self.http_url());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        child.wait_with_output().unwrap()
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
        let Self { host, vhost, user, password, .. } = self;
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
        self.send("PUT", path, body)
    }

    pub fn send(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        self.logged_in(method, path, &body.to_string())
    }

    /// The API's path for a queue or a policy in this vhost.
    pub fn path_of(&self, collection: &str, name: &str) -> String {
        format!("/api/{collection}/{}/{name}", self.vhost.replace('/', "%2f"))
    }

    pub fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        self.logged_in("POST", path, &body.to_string())
    }

    pub fn basic_login(&self) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password)))
    }

    pub fn logged_in(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        self.request(method, path, Some(&self.basic_login()), body).unwrap()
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
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.http("DELETE", &self.path())));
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
