//! `/api/queues`.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router, routing};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Started;
use super::connections::describe_consumers;
use super::listing::{Listing, compare, field};
use super::login::Caller;
use super::queue_view::{quick_reader, view};
use super::reply::{Refusal, Result, parse};
use crate::auth::Right;
use crate::blocking::aside;
use crate::broker::{Census, Depth, Selection};
use crate::definitions::entries::QueueEntry;
use crate::ids::Name;
use crate::topology::QueueDef;

/// For more queues than this, it is quicker to ask the shards for all that they have.
const MAX_NAMED: usize = 2000;

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/queues", get(list))
        .route("/queues/detailed", get(list))
        .route("/queues/{vhost}", get(list))
        .route("/queues/{vhost}/{name}", get(show).put(put).delete(delete))
        .route("/queues/{vhost}/{name}/contents", routing::delete(purge))
}

/// A queue with the place of its vhost and its name, so that sorting follows no pointer but the name's.
type Row<'a> = (usize, &'a str, &'a QueueDef);

async fn census(caller: &Caller, rows: &[Row<'_>]) -> Census {
    match rows.len() {
        ..=MAX_NAMED => caller.broker.census_of_queues(rows.iter().map(|row| row.2.target).collect::<Vec<_>>()).await,
        _ => caller.broker.census_of_shards(|_| true).await,
    }
}

async fn list(caller: Caller, listing: Listing, only: Option<Path<Name>>) -> Result<Response> {
    let vhosts = caller.vhosts(only.as_deref())?;
    let weight = vhosts.iter().map(|vhost| vhost.queues.len()).sum::<usize>() << 9;
    let (mut rows, by_name) = (Vec::<Row<'_>>::new(), |a: &Row<'_>, b: &Row<'_>| (a.0, a.1).cmp(&(b.0, b.1)));
    let counts = aside(weight, || {
        for (place, vhost) in vhosts.iter().enumerate() {
            rows.extend(vhost.queues.iter().map(|(name, queue)| (place, &**name, &**queue)));
        }
        listing.filter(&mut rows, |row| row.1)
    })?;
    // Unless the order depends on the figures, only those of the page are gathered.
    let by_field = listing.sort.as_deref().filter(|path| !["name", "vhost"].contains(path));
    match listing.sort.as_deref() {
        Some("name") => aside(weight, || listing.narrow(&mut rows, |a, b| (a.1, a.0).cmp(&(b.1, b.0))))?,
        _ if by_field.is_none() => aside(weight, || listing.narrow(&mut rows, by_name))?,
        _ => {}
    }
    let census = if listing.wants_statistics { Some(census(&caller, &rows).await) } else { None };
    let figures = |queue: &QueueDef| census.as_ref().map(|census| census.of(queue.target));
    if let Some(path) = by_field {
        aside(weight, || {
            let quick = quick_reader(path);
            let key = |queue| match &quick {
                Some(read) => figures(queue).flatten().map(|figures| read(&figures)).into(),
                None => field(&json!(view(&caller, queue, figures(queue))), path).clone(),
            };
            let mut keyed: Vec<(Value, _)> = rows.iter().map(|row| (key(row.2), *row)).collect();
            listing.narrow(&mut keyed, |a, b| compare(&a.0, &b.0).then_with(|| by_name(&a.1, &b.1)))?;
            rows = keyed.into_iter().map(|(_, row)| row).collect();
            Result::Ok(())
        })?;
    }
    Ok(listing.respond(counts, rows.iter().map(|row| view(&caller, row.2, figures(row.2)))))
}

async fn show(caller: Caller, listing: Listing, Path((vhost, name)): Path<(Name, Name)>) -> Result<Json<Value>> {
    let queue = caller.vhost(&vhost)?.queues.get(&name).ok_or_else(Refusal::not_found)?;
    let census = caller.broker.census_of_queues([queue.target]).await;
    let mut connections = Vec::new();
    if census.of(queue.target).is_some_and(|figures| figures.status.consumers > 0) {
        let selection = Selection { vhost: Some(vhost), consuming: Some(queue.target.queue), ..Selection::default() };
        connections = caller.broker.find_connections(selection, Depth::Consumers).await;
    }
    let consumers = describe_consumers(&caller, &connections, &census);
    let tag_of =
        |wanted: &dyn Fn(&&Value) -> bool| json!(consumers.iter().find(wanted).map(|each| &each["consumer_tag"]));
    let mut shown = json!(view(&caller, queue, Some(census.of(queue.target))));
    shown["exclusive_consumer_tag"] = tag_of(&|each| each["exclusive"] == true);
    shown["single_active_consumer_tag"] = tag_of(&|each| each["activity_status"] == "single_active");
    shown["consumer_details"] = consumers.into();
    Ok(Json(listing.columns_of(shown)))
}

/// Finds a queue on which the caller has a right. One that is exclusive to a connection is refused.
pub fn find(caller: &Caller, right: Right, (vhost, name): &(Name, Name)) -> Result<Arc<QueueDef>> {
    let vhost = caller.vhost(vhost)?;
    let queue = vhost.queue(name, caller.client())?;
    caller.principal.check_queue(vhost, right, name)?;
    Ok(queue.clone())
}

async fn put(caller: Caller, Path((vhost, name)): Path<(Name, Name)>, body: Bytes) -> Result<StatusCode> {
    let new = !caller.vhost(&vhost)?.queues.contains_key(&name);
    let queue = parse::<QueueEntry>(&body)?.declaration(vhost, name, caller.client())?;
    caller.change(caller.broker.prepare_declaration(&caller.principal, queue)?, new).await
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Conditions {
    pub if_unused: bool,
    if_empty: bool,
}

async fn delete(
    caller: Caller,
    Path(path): Path<(Name, Name)>,
    Query(Conditions { if_unused, if_empty }): Query<Conditions>,
) -> Result<StatusCode> {
    caller.broker.delete_queue(find(&caller, Right::Configure, &path)?, if_unused, if_empty).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn purge(caller: Caller, Path(path): Path<(Name, Name)>) -> Result<StatusCode> {
    caller.broker.purge_queue(&*find(&caller, Right::Read, &path)?).await?;
    Ok(StatusCode::NO_CONTENT)
}
