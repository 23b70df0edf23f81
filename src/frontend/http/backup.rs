//! `/api/backup` and `/api/restore`.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Query};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Started;
use super::login::Admin;
use super::reply::{Refusal, Result};
use crate::archive::{self, Bundle, Record, Writer};
use crate::blocking::aside;
use crate::definitions::export::Document;

pub fn routes() -> Router<Started> {
    Router::new()
        // It changes nothing, but as a POST it is audited, and no other site's page can ask for it.
        .route("/backup", post(back_up))
        .route("/restore", post(restore).layer(DefaultBodyLimit::max(archive::MAX_RECORD_BYTES)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    partial: bool,
}

async fn back_up(caller: Admin, Query(Options { partial }): Query<Options>) -> Result<impl IntoResponse> {
    let backup = caller.broker.begin_backup(partial).await?;
    let definitions = aside(usize::MAX, || serde_json::to_vec(&Document(&backup.topology, None)));
    let head = [
        Record::Begin(backup.summary.clone()),
        Record::Definitions(definitions.expect("every key is a string").into()),
    ];
    let messages = stream::unfold(Some(backup), async |backup| {
        let mut backup = backup?;
        let record = backup.next().await;
        let more = matches!(record, Record::Messages(_));
        Some((record, more.then_some(backup)))
    });
    let mut writer = Writer::default();
    let bytes = stream::iter(head)
        .chain(messages)
        .map(move |record| Ok::<_, Infallible>(aside(record.size(), || writer.encode(&record))));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(bytes)))
}

/// The body is the version of the format, and then bundles as a backup has them.
async fn restore(caller: Admin, body: Bytes) -> Result<Json<Value>> {
    let decoded = aside(body.len(), || postcard::from_bytes::<(u8, Vec<Bundle>)>(&body));
    let Ok((archive::VERSION, bundles)) = decoded else {
        return Err(Refusal::bad_request(format!(
            "the body is not messages of a backup in format {}",
            archive::VERSION
        )));
    };
    Ok(Json(json!({ "skipped": caller.broker.restore(&bundles).await? })))
}
