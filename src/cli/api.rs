//! A client of the HTTP API, which has RabbitMQ's paths.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request, StatusCode, header};

use super::endpoint::Endpoint;
use super::print;

/// A change may wait several seconds for a silent node.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Routes are matched before decoding, and some have a hyphen.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

/// The options that all administrative commands share.
#[derive(clap::Args)]
pub struct ApiOptions {
    /// The broker's HTTP API, with the user and password
    #[arg(long, global = true, env = "LEVERET_URL", hide_env_values = true)]
    #[arg(default_value = "http://guest:guest@127.0.0.1:15672")]
    url: String,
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

/// A path is given as its segments below `/api`, unencoded.
pub struct Api {
    agent: ureq::Agent,
    endpoint: Endpoint,
}

impl Api {
    pub fn new(options: &ApiOptions) -> Result<Self> {
        // A proxy that is set for the internet must not see an administrator's password.
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0);
        let agent = config.http_status_as_error(false).timeout_global(Some(TIMEOUT)).build().into();
        Ok(Self { agent, endpoint: Endpoint::parse(&options.url, "http", 80)? })
    }

    pub fn get(&self, path: &[&str]) -> Result<Value> {
        let (_, body) = self.send(Method::GET, path, "", String::new())?;
        serde_json::from_slice(&body).with_context(|| format!("{} did not answer with JSON", self.endpoint.address))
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

    fn send(&self, method: Method, path: &[&str], query: &str, body: String) -> Result<(StatusCode, Vec<u8>)> {
        let Endpoint { address, user, password, path: prefix } = &self.endpoint;
        let path: Vec<_> = path.iter().map(|part| utf8_percent_encode(part, ENCODED).to_string()).collect();
        let request = Request::builder()
            .method(method)
            .uri(format!(
                "http://{address}{prefix}/api/{}{}{query}",
                path.join("/"),
                if query.is_empty() { "" } else { "?" }
            ))
            .header(header::AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)?;
        let exchange = || -> Result<_, ureq::Error> {
            let mut response = self.agent.run(request)?;
            Ok((response.status(), response.body_mut().with_config().read_to_vec()?))
        };
        let (status, body) = exchange().with_context(|| format!("no HTTP API answers at {address} (see --url)"))?;
        if status.is_success() {
            return Ok((status, body));
        }
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        match (status, answer["reason"].as_str()) {
            (StatusCode::UNAUTHORIZED, reason) => {
                bail!("{address} refused the user {user:?}: {} (see --url)", reason.unwrap_or("wrong name or password"))
            }
            (_, Some(reason)) if Some(reason) != status.canonical_reason() => {
                bail!("{address} answered {status}: {}", reason.trim().replace("\n\n", ": "))
            }
            _ => bail!("{address} answered {status}"),
        }
    }
}
