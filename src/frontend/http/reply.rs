//! Errors and request bodies, in the shapes that RabbitMQ's API has.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::error::{Code, Error};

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

    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, error: "unavailable", reason: reason.into() }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error.code {
            Code::NotFound | Code::NotAllowed => Self::not_found(),
            Code::AccessRefused => Self::not_authorised(&error.text),
            Code::InternalError => Self::unavailable(error.text),
            _ => Self::bad_request(error.text),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.error, "reason": self.reason }))).into_response()
    }
}

/// Reads JSON whatever the content type says, as RabbitMQ does. No body stands for an empty object.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let parsed = crate::definitions::parse(if body.is_empty() { b"{}" } else { body }, |_| {});
    parsed.map_err(|error| {
        Refusal::bad_request(if error.code == Code::SyntaxError { "not_json".into() } else { error.text })
    })
}

/// A body that is JSON already.
pub fn json_bytes(body: Vec<u8>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}
