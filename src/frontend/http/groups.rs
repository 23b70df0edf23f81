//! Beyond RabbitMQ: the consumer groups of a stream.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{delete, get};
use axum::{Json, Router};

use super::Started;
use super::login::Caller;
use super::queues::find;
use super::reply::Result;
use crate::auth::Right;
use crate::ids::Name;
use crate::queue::Outline;

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/queues/{vhost}/{name}/groups", get(list_groups))
        .route("/queues/{vhost}/{name}/groups/{group}", delete(delete_group))
}

async fn list_groups(caller: Caller, Path(path): Path<(Name, Name)>) -> Result<Json<Outline>> {
    let stream = find(&caller, Right::Read, &path)?;
    Ok(Json(caller.broker.outline(&stream).await?))
}

async fn delete_group(caller: Caller, Path((vhost, name, group)): Path<(Name, Name, Name)>) -> Result<StatusCode> {
    let stream = find(&caller, Right::Configure, &(vhost, name))?;
    caller.broker.delete_group(&stream, &group).await?;
    Ok(StatusCode::NO_CONTENT)
}
