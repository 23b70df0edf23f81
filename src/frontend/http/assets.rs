//! The files of the web console, which are part of the binary.

use axum::extract::Path;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use include_dir::{Dir, include_dir};

use super::reply::{Refusal, Result};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/console/src");

/// With Trusted Types and no policy for them, a browser refuses to turn any string into markup or code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

pub async fn serve(path: Option<Path<String>>, headers: HeaderMap) -> Result<Response> {
    let path = path.as_deref().map_or("index.html", String::as_str);
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => return Err(Refusal::not_found()),
    };
    let content = FILES.get_file(path).ok_or_else(Refusal::not_found)?.contents();
    let tag = format!("\"{:x}\"", xxhash_rust::xxh3::xxh3_64(content));
    let fields = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // An upgrade must show at once.
        (CACHE_CONTROL, "no-cache"),
        (ETAG, &tag),
    ];
    Ok(match headers.get(IF_NONE_MATCH).is_some_and(|known| *known == tag) {
        true => (StatusCode::NOT_MODIFIED, fields).into_response(),
        false => (fields, content).into_response(),
    })
}
