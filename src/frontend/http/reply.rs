//! Errors and request bodies, in the shapes that RabbitMQ's API has.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serializer;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::{Code, Error};

/// In memory, a value may take a hundred times its text.
const MAX_VALUES: usize = 50_000;
/// An export puts levels around what a request brought, and must stay within the 128 that can be read.
const MAX_NESTING: usize = 100;

pub type Result<T> = std::result::Result<T, Refusal>;

pub struct Refusal {
    pub status: StatusCode,
    pub error: &'static str,
    pub reason: String,
}

impl Refusal {
    pub fn not_found() -> Self {
        Self { status: StatusCode::NOT_FOUND, error: "Object Not Found", reason: "Not Found".into() }
    }

    pub fn bad_request(reason: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_REQUEST, error: "bad_request", reason: reason.into() }
    }

    /// RabbitMQ spells this one with a z, and the next with an s.
    pub fn not_logged_in() -> Self {
        Self { status: StatusCode::UNAUTHORIZED, error: "not_authorized", reason: "Not_Authorized".into() }
    }

    pub fn not_authorised(reason: &str) -> Self {
        Self { status: StatusCode::UNAUTHORIZED, error: "not_authorised", reason: reason.into() }
    }

    pub fn starting() -> Self {
        Self::unavailable("the node is starting")
    }

    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, error: "unavailable", reason: reason.into() }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error.code {
            Code::NotFound | Code::NotAllowed => Self::not_found(),
            Code::AccessRefused => Self::not_authorised(&error.text),
            Code::InternalError | Code::ConnectionForced => Self::unavailable(error.text),
            _ => Self::bad_request(error.text),
        }
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.error, "reason": self.reason }))).into_response()
    }
}

/// Counts brackets and commas outside strings, before anything is built. Whether it is JSON is for the parser to say.
fn check_size(json: &str) -> Result<()> {
    let (mut values, mut depth, mut in_string, mut bytes) = (0, 0_usize, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            _ if in_string => continue,
            b'[' | b'{' => (values, depth) = (values + 1, depth + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if values > MAX_VALUES || depth > MAX_NESTING {
            let limits = format!("a body has at most {MAX_VALUES} values, in at most {MAX_NESTING} levels");
            return Err(Refusal::bad_request(limits));
        }
    }
    Ok(())
}

/// Reads JSON whatever the content type says, as RabbitMQ does. No body stands for an empty object.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    crate::text::decode(body).map_or(Ok(()), |text| check_size(&text))?;
    let parsed = crate::definitions::parse(if body.is_empty() { b"{}" } else { body }, |_| {});
    parsed.map_err(|error| {
        Refusal::bad_request(if error.code == Code::SyntaxError { "not_json".into() } else { error.text })
    })
}

/// Appends a list, of which only one item at a time is in memory as a [`Value`].
pub fn write_list(out: &mut Vec<u8>, items: impl Iterator<Item = Value>) {
    serde_json::Serializer::new(out).collect_seq(items).expect("every key is a string");
}

/// A body that is JSON already.
pub fn json_bytes(body: Vec<u8>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}
