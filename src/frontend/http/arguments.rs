//! Beyond RabbitMQ: the arguments that are in effect for a queue, and changing them.

use axum::body::Bytes;
use axum::extract::Path;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::Started;
use super::login::Caller;
use super::queues::find;
use super::reply::{Refusal, Result, parse};
use crate::auth::Right;
use crate::definitions::Object;
use crate::ids::Name;
use crate::message::json;
use crate::topology::{Command, InEffect, PolicyKind};

pub fn routes() -> Router<Started> {
    Router::new().route("/queues/{vhost}/{name}/arguments", get(show_arguments).patch(change_arguments))
}

async fn show_arguments(caller: Caller, Path((vhost, name)): Path<(Name, Name)>) -> Result<Json<Vec<Value>>> {
    let vhost = caller.vhost(&vhost)?;
    let queue = vhost.queues.get(&name).ok_or_else(Refusal::not_found)?;
    Ok(Json(vhost.arguments_in_effect(queue, |InEffect { name, value, policy }| {
        let origin = match policy.map(|policy| policy.kind) {
            None => "argument",
            Some(PolicyKind::User) => "policy",
            Some(PolicyKind::Operator) => "operator_policy",
        };
        json!({
            "name": String::from_utf8_lossy(name), "value": json::value_of(value), "origin": origin,
            "policy": policy.map(|policy| &policy.name), "declared": queue.arguments.get(name).map(json::value_of),
        })
    })))
}

async fn change_arguments(caller: Caller, Path(path): Path<(Name, Name)>, body: Bytes) -> Result<Json<Value>> {
    let queue = find(&caller, Right::Configure, &path)?;
    let changes = json::from_json(&parse::<Object>(&body)?.0)?;
    let arguments = queue.arguments_with(&changes);
    // Changes add up, and a client must be able to declare the result.
    let most = queue.arguments.view().entries().len().max(caller.broker.settings.frame_max as usize);
    if arguments.view().entries().len() > most {
        return Err(Refusal::bad_request(format!("the queue's arguments may have at most {most} bytes")));
    }
    caller.principal.check_queue_arguments(caller.vhost(&queue.vhost)?, &queue.name, &arguments)?;
    caller.broker.change(Command::ChangeArguments(queue.target.queue, changes)).await?;
    Ok(Json(json::to_json(arguments.view())))
}
