//! An HTTP endpoint that takes batches of JSON Lines.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ureq::http::header::CONTENT_TYPE;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};

use super::connection::file_within;
use super::yaml::Fields;
use crate::relay::Kind;

pub struct Endpoint {
    pub batch_size: usize,
    /// Without a login, a path or a query, any of which may be a secret.
    pub origin: String,
    uri: Uri,
    headers: HeaderMap,
    agent: ureq::Agent,
}

impl Endpoint {
    pub fn read(fields: &mut Fields, root: &Path) -> Result<Self> {
        let (uri, origin) = fields.required("url")?.parse(|text| {
            let url = url::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            let url = url.context("expected a URL that begins with http:// or https://")?;
            Ok((url.as_str().parse()?, url.origin().ascii_serialization()))
        })?;
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"))]);
        for (name, value) in fields.fields("headers")?.rest() {
            let (name, value) = value.parse(|text| Ok((name.parse::<HeaderName>()?, text.parse::<HeaderValue>()?)))?;
            headers.insert(name, value);
        }
        let ca = fields.get("ca_name").map(|name| name.parse(|name| file_within(root, name)?.for_http_client()));
        let timeout = Duration::from_secs(fields.number("timeout", 1..=3600, 30)?);
        // A redirect would turn the POST into a GET, whose success says nothing.
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let config = config.tls_config(ca.unwrap_or_else(|| crate::tls::for_http_client(None))?);
        let agent = config.timeout_global(Some(timeout)).build().into();
        Ok(Self { batch_size: fields.number("batch_size", 1..=65_535, 1000)? as usize, origin, uri, headers, agent })
    }

    pub fn post(&self, records: &[u8]) -> Result<()> {
        let mut request = Request::post(self.uri.clone()).body(records)?;
        request.headers_mut().clone_from(&self.headers);
        let answer = self.agent.run(request).map_err(ureq::Error::into_io);
        let mut response = answer.with_context(|| format!("cannot post to {}", self.origin))?;
        // Reading it lets the connection be used again.
        _ = response.body_mut().with_config().limit(64 << 10).read_to_vec();
        let kind = match response.status().as_u16() {
            200..300 => return Ok(()),
            401 | 403 => Kind::Authentication,
            408 | 425 | 429 | 500.. => Kind::Connection,
            _ => Kind::Configuration,
        };
        bail!(kind.fault(format!("{} answered {}", self.origin, response.status())))
    }
}
