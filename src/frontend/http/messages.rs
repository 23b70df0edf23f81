//! Beyond RabbitMQ: browsing and moving messages.

use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Started;
use super::login::Caller;
use super::publish::describe_message;
use super::queues::find;
use super::reply::{Refusal, Result, json_bytes, parse, write_list};
use crate::auth::Right;
use crate::blocking::aside;
use crate::broker::Cursor;
use crate::ids::{Name, QueueId};
use crate::message::{BLIND_COPIES, Message};
use crate::queue::{IdText, Parcel, State, parse_ids};
use crate::topology::ShardKind;

const MAX_COUNT: u32 = 1000;

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/queues/{vhost}/{name}/messages", get(browse))
        .route("/queues/{vhost}/{name}/redrive", post(|caller, path, body| relocate(caller, path, body, false)))
        .route("/queues/{vhost}/{name}/move", post(|caller, path, body| relocate(caller, path, body, true)))
        .route("/delayed-messages/{vhost}", get(browse_delayed))
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Shelf {
    #[default]
    Ready,
    Unacknowledged,
    BackingOff,
    Held,
    Waiting,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Encoding {
    #[default]
    Auto,
    Base64,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Paging {
    state: Option<Shelf>,
    count: u32,
    cursor: Option<String>,
    /// With commas between them.
    ids: Option<String>,
    encoding: Encoding,
    truncate: usize,
}

impl Default for Paging {
    fn default() -> Self {
        Self { state: None, count: 20, cursor: None, ids: None, encoding: Encoding::Auto, truncate: 50_000 }
    }
}

type Asked = std::result::Result<Query<Paging>, axum::extract::rejection::QueryRejection>;

impl Paging {
    fn read(asked: Asked) -> Result<(Self, Cursor)> {
        let Query(paging) = asked?;
        if !(1..=MAX_COUNT).contains(&paging.count) {
            return Err(Refusal::bad_request(format!("count must be from 1 to {MAX_COUNT}")));
        }
        let start = start(paging.cursor.as_deref(), paging.ids.as_deref().map(|ids| ids.split(',')))?;
        Ok((paging, start))
    }

    /// `describe` adds to a message what its place has to say, or returns false to leave it out.
    fn respond(
        &self,
        (parcels, next): (Vec<Parcel>, Option<Cursor>),
        describe: impl Fn(&Parcel, u64, &Message<'_>, &mut Value) -> bool,
    ) -> Response {
        let messages =
            parcels.iter().flat_map(|parcel| parcel.ids().zip(parcel.chunk.all()).map(move |each| (parcel, each)));
        let items = messages.filter_map(|(parcel, (id, message))| {
            let mut shown = describe_message(&message, self.encoding == Encoding::Base64, self.truncate);
            if let Some(headers) = shown.pointer_mut("/properties/headers").and_then(Value::as_object_mut) {
                headers.remove(BLIND_COPIES);
            }
            describe(parcel, id, &message, &mut shown).then_some(shown)
        });
        let mut body = format!(r#"{{"cursor":{},"items":"#, json!(next.map(|next| next.encode()))).into_bytes();
        let bytes: usize = parcels.iter().map(|parcel| parcel.chunk.size()).sum();
        aside(bytes << 4, || write_list(&mut body, items));
        body.push(b'}');
        json_bytes(body)
    }
}

/// A cursor goes on with the ids that its first request chose.
fn start<'a>(cursor: Option<&str>, ids: Option<impl Iterator<Item = &'a str>>) -> Result<Cursor> {
    let parse = |text| {
        parse_ids(text)
            .ok_or_else(|| Refusal::bad_request(format!("{text:?} is not an id, or a range of ids such as 3-9")))
    };
    match (cursor, ids) {
        (Some(text), _) => {
            Cursor::decode(text).ok_or_else(|| Refusal::bad_request("the cursor is not one that was given out"))
        }
        (None, Some(ids)) => ids.map(parse).collect::<Result<_>>().map(Cursor::over),
        (None, None) => Ok(Cursor::at_start()),
    }
}

async fn browse(caller: Caller, Path(path): Path<(Name, Name)>, asked: Asked) -> Result<Response> {
    let (target, (paging, cursor)) = (find(&caller, Right::Read, &path)?.target, Paging::read(asked)?);
    let (queue, state) = match paging.state.unwrap_or_default() {
        Shelf::Ready => (target.queue, Some(State::Ready)),
        Shelf::Unacknowledged => (target.queue, Some(State::Unacknowledged)),
        Shelf::BackingOff => (target.queue, Some(State::BackingOff)),
        Shelf::Held => (target.queue.spool(), None),
        Shelf::Waiting => (target.queue.waiting_room(), None),
    };
    let found = caller.broker.browse(&[target.shard], queue, state, cursor, paging.count).await?;
    Ok(paging.respond(found, |Parcel { label, state: own, not_before, .. }, id, _, shown| {
        shown["id"] = IdText(id).to_string().into();
        if let Some(stamp) = label.stamp {
            shown["stored_at"] = stamp.stored_at.into();
        } else if state.is_some() {
            shown["redelivered"] = (label.redelivered && *own != State::Unacknowledged).into();
            (shown["delivery_count"], shown["expires_at"]) = (label.returns.into(), label.deadline.into());
            shown["due_at"] = (*own == State::BackingOff).then_some(*not_before).into();
        }
        true
    }))
}

/// They belong to no queue yet, so the caller sees those of the exchanges that it could bind a queue to.
async fn browse_delayed(caller: Caller, Path(vhost): Path<Name>, asked: Asked) -> Result<Response> {
    let (vhost, (paging, cursor)) = (caller.vhost(&vhost)?, Paging::read(asked)?);
    let delays = QueueId::delays(vhost.def.id);
    let queue = match (paging.state, &paging.ids) {
        (None, None) => delays,
        (Some(Shelf::Held), None) => delays.spool(),
        _ => return Err(Refusal::bad_request("delayed messages have no ids, and no state but held")),
    };
    let replicated = caller.topology.shards.values().filter(|shard| shard.kind == ShardKind::Replicated);
    let shards = Vec::from_iter(replicated.map(|shard| shard.id));
    let found = caller.broker.browse(&shards, queue, None, cursor, paging.count).await?;
    Ok(paging.respond(found, |parcel, _, message, shown| {
        shown["due_at"] = parcel.label.deadline.into();
        let [exchange, key] = [message.exchange, message.routing_key].map(String::from_utf8_lossy);
        let may_read_topic = |known: &std::sync::Arc<crate::topology::Exchange>| {
            caller.principal.check_topic(vhost, Right::Read, &known.def, &key).is_ok()
        };
        match &*exchange {
            "" => caller.principal.check_queue(vhost, Right::Read, &key).is_ok(),
            name => {
                caller.principal.check_exchange(vhost, Right::Read, name).is_ok()
                    && vhost.exchanges.get(name).is_none_or(may_read_topic)
            }
        }
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Relocation {
    to: Option<Name>,
    ids: Option<Vec<String>>,
    #[serde(default)]
    all: bool,
    cursor: Option<String>,
}

async fn relocate(
    caller: Caller,
    Path(path): Path<(Name, Name)>,
    body: Bytes,
    names_target: bool,
) -> Result<Json<Value>> {
    let (source, vhost) = (find(&caller, Right::Read, &path)?, caller.vhost(&path.0)?);
    // The messages go straight to a queue, as a publish to the default exchange does.
    caller.principal.check_exchange(vhost, Right::Write, "")?;
    let Relocation { to, ids, all, cursor } = parse(&body)?;
    if to.is_some() != names_target {
        return Err(Refusal::bad_request("a move needs the queue to move to in \"to\", and a redrive takes none"));
    }
    if cursor.is_none() && all == ids.is_some() {
        return Err(Refusal::bad_request("give either \"ids\", or \"all\": true"));
    }
    let missing = |name: &Name| Refusal::bad_request(format!("there is no queue '{name}' to move to"));
    let target =
        to.map(|name| vhost.queues.get(&name).map(|queue| queue.target).ok_or_else(|| missing(&name))).transpose()?;
    let cursor = start(cursor.as_deref(), ids.as_ref().map(|ids| ids.iter().map(String::as_str)))?;
    // The login runs every change in a task of its own, so a client that hangs up does not cut this short.
    let (moved, next) = caller.broker.move_messages(&source, target, cursor).await?;
    let mut answer = json!(moved);
    answer["cursor"] = next.map(|next| next.encode()).into();
    Ok(Json(answer))
}
