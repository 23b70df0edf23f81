//! A client of the HTTP API, which has RabbitMQ's paths.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request, Response, StatusCode, header};

use super::endpoint::Endpoint;
use super::print;
use super::table::printable;
use crate::relay::Kind;

/// The broker itself gives up on a change after 30 s, and says why.
pub const TIMEOUT: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Routes are matched before decoding, and some have a hyphen.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

/// The options that all administrative commands share.
#[derive(clap::Args)]
pub struct ApiOptions {
    /// The broker's HTTP API, with the user and password
    #[arg(long, global = true, env = "LEVERET_URL", hide_env_values = true)]
    #[arg(default_value = "http://guest:guest@127.0.0.1:15672")]
    url: String,
    /// A PEM file of the authorities to trust for https [default: the public ones]
    #[arg(long, global = true, env = "LEVERET_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

impl ApiOptions {
    /// Prints a command's result in the form that was asked for.
    pub fn report(&self, text: &str, json: &Value) -> Result<()> {
        if self.json {
            print(format_args!("{json:#}"))?;
        } else if !text.is_empty() {
            print(text)?;
        }
        Ok(())
    }
}

/// The failures that have an exit status of their own, so that a script can tell them apart.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NotFound(String),
}

impl Failure {
    pub fn status(&self) -> u8 {
        match self {
            Self::Unreachable(_) => 3,
            Self::Refused(_) => 4,
            Self::NotFound(_) => 5,
        }
    }
}

/// A path is given as its segments below `/api`, unencoded.
pub struct Api {
    agent: ureq::Agent,
    endpoint: Endpoint,
    /// The one that gave the URL.
    option: &'static str,
}

impl Api {
    pub fn new(options: &ApiOptions) -> Result<Self> {
        Self::at(Endpoint::http(&options.url)?, options.ca.as_deref(), "--url")
    }

    pub fn at(endpoint: Endpoint, ca: Option<&Path>, option: &'static str) -> Result<Self> {
        // A proxy that is set for the internet must not see an administrator's password.
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).timeout_connect(Some(CONNECT_TIMEOUT));
        let config = config.tls_config(crate::tls::for_http_client(ca)?);
        let agent = config.http_status_as_error(false).build().into();
        Ok(Self { agent, endpoint, option })
    }

    pub fn get(&self, path: &[&str]) -> Result<Value> {
        self.get_with(path, "")
    }

    /// `query` is sent as it is.
    pub fn get_with(&self, path: &[&str], query: &str) -> Result<Value> {
        self.json(&self.send(Method::GET, path, query, String::new())?.1)
    }

    /// An answer without a body is `null`.
    pub fn post(&self, path: &[&str], json: String) -> Result<Value> {
        self.post_with(path, "", json)
    }

    /// `query` is sent as it is.
    pub fn post_with(&self, path: &[&str], query: &str, json: String) -> Result<Value> {
        let (_, body) = self.send(Method::POST, path, query, json)?;
        if body.is_empty() { Ok(Value::Null) } else { self.json(&body) }
    }

    fn json(&self, body: &[u8]) -> Result<Value> {
        serde_json::from_slice(body).with_context(|| format!("{} did not answer with JSON", self.endpoint.address))
    }

    /// Returns whether the object is new.
    pub fn put(&self, path: &[&str], body: &Value) -> Result<bool> {
        Ok(self.send(Method::PUT, path, "", body.to_string())?.0 == StatusCode::CREATED)
    }

    pub fn delete(&self, path: &[&str]) -> Result<()> {
        self.delete_with(path, "")
    }

    /// `query` is sent as it is.
    pub fn delete_with(&self, path: &[&str], query: &str) -> Result<()> {
        self.send(Method::DELETE, path, query, String::new()).map(drop)
    }

    pub fn post_bytes(&self, path: &[&str], body: Vec<u8>) -> Result<Value> {
        self.json(&self.send(Method::POST, path, "", body)?.1)
    }

    /// Posts nothing, and returns an answer that may take any time to read.
    pub fn download(&self, path: &[&str], query: &str) -> Result<impl Read + Send + use<>> {
        Ok(self.open((Method::POST, path, query), Vec::new(), None)?.into_body().into_reader())
    }

    fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &str,
        body: impl Into<Vec<u8>>,
    ) -> Result<(StatusCode, Vec<u8>)> {
        let mut response = self.open((method, path, query), body.into(), Some(TIMEOUT))?;
        Ok((response.status(), response.body_mut().with_config().read_to_vec().map_err(|why| self.silent(why))?))
    }

    fn silent(&self, why: ureq::Error) -> Failure {
        let is_untrusted = matches!(&why, ureq::Error::Io(cause) if Kind::of_io(cause) == Kind::Certificate);
        let option = if is_untrusted { "--ca" } else { self.option };
        Failure::Unreachable(format!("no HTTP API answers at {} (see {option}): {why}", self.endpoint.address))
    }

    /// Returns a successful answer, whose body is still to be read.
    fn open(
        &self,
        (method, path, query): (Method, &[&str], &str),
        body: Vec<u8>,
        timeout: Option<Duration>,
    ) -> Result<Response<ureq::Body>> {
        let Endpoint { address, user, password, path: prefix, is_secure, .. } = &self.endpoint;
        let scheme = if *is_secure { "https" } else { "http" };
        let path: Vec<_> = path.iter().map(|part| utf8_percent_encode(part, ENCODED).to_string()).collect();
        let request = Request::builder()
            .method(method)
            .uri(format!(
                "{scheme}://{address}{prefix}/api/{}{}{query}",
                path.join("/"),
                if query.is_empty() { "" } else { "?" }
            ))
            .header(header::AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)?;
        let request = self.agent.configure_request(request).timeout_global(timeout).build();
        let mut response = self.agent.run(request).map_err(|why| self.silent(why))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let answer: Value = response.body_mut().read_json().unwrap_or_default();
        let reason = answer["reason"].as_str().filter(|reason| Some(*reason) != status.canonical_reason());
        let reason = reason.map(|reason| printable(&reason.trim().replace("\n\n", ": ")));
        let answered =
            format!("{address} answered {status}{}", reason.iter().map(|why| format!(": {why}")).collect::<String>());
        Err(match status {
            StatusCode::UNAUTHORIZED => {
                let why = reason.filter(|why| why != "Not_Authorized").unwrap_or("wrong name or password".into());
                Failure::Refused(format!("{address} refused the user {user:?}: {why} (see {})", self.option)).into()
            }
            StatusCode::NOT_FOUND => Failure::NotFound(answered).into(),
            StatusCode::SERVICE_UNAVAILABLE => Failure::Unreachable(answered).into(),
            _ => anyhow!(answered),
        })
    }
}
