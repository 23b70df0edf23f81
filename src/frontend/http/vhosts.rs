//! `/api/vhosts`.

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::Started;
use super::listing::Listing;
use super::login::{Admin, Caller};
use super::nodes::is_running;
use super::reply::{Refusal, Result, parse};
use super::statistics::{self, Backlog, extend};
use crate::broker::reports::VhostReport;
use crate::definitions::entries::VhostEntry;
use crate::definitions::export;
use crate::ids::Name;
use crate::topology::{Command, Vhost, VhostDef};

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/vhosts", get(list))
        .route("/vhosts/{vhost}", get(show).put(put).delete(delete))
        .route("/vhosts/{vhost}/deletion/protection", post(protect).delete(protect))
}

async fn describer<'a>(caller: &'a Caller, listing: &Listing) -> impl Fn(&&Vhost) -> Value + use<'a> {
    let gather = async { tokio::join!(caller.broker.nodes(), Backlog::by_vhost(caller)) };
    let gathered = if listing.wants_statistics { Some(gather.await) } else { None };
    let state = |node| if is_running(&caller.broker, node) { "running" } else { "nodedown" };
    let states: Value = caller.topology.nodes.values().map(|node| (&*node.name, state(node))).collect();
    move |Vhost { def, .. }| {
        let mut vhost = export::vhost(def);
        (vhost["default_queue_type"], vhost["tracing"]) = (def.default_queue_type.name().into(), false.into());
        (vhost["protected_from_deletion"], vhost["cluster_state"]) =
            (json!(def.protected_from_deletion), states.clone());
        let Some((nodes, backlogs)) = &gathered else { return vhost };
        let clients: VhostReport = nodes.iter().filter_map(|node| node.vhosts.get(&Some(def.name.clone()))).sum();
        let backlog = backlogs.get(&def.name).copied().unwrap_or_default();
        extend(extend(vhost, statistics::traffic(&clients.traffic)), backlog.describe())
    }
}

async fn list(caller: Caller, listing: Listing) -> Result<Response> {
    let vhosts = caller.topology.vhosts.values().filter(|vhost| caller.monitors(vhost)).collect();
    listing.answer(vhosts, |vhost| &vhost.def.name, describer(&caller, &listing).await)
}

async fn show(caller: Admin, listing: Listing, Path(name): Path<Name>) -> Result<Json<Value>> {
    let vhost = caller.vhost(&name)?;
    Ok(Json(listing.columns_of(describer(&caller, &listing).await(&vhost))))
}

async fn put(caller: Admin, Path(name): Path<Name>, body: Bytes) -> Result<StatusCode> {
    let new = !caller.topology.vhosts.contains_key(&name);
    caller.change(parse::<VhostEntry>(&body)?.command(name, &caller.topology, caller.stored_user())?, new).await
}

async fn delete(caller: Admin, Path(name): Path<Name>) -> Result<StatusCode> {
    let protected = caller.vhost(&name).is_ok_and(|vhost| vhost.def.protected_from_deletion);
    let deleted = caller.change(Command::DeleteVhost(name), false).await;
    deleted.map_err(|refusal| Refusal {
        status: if protected { StatusCode::PRECONDITION_FAILED } else { refusal.status },
        ..refusal
    })
}

async fn protect(caller: Admin, method: Method, Path(name): Path<Name>) -> Result<StatusCode> {
    let def =
        VhostDef { protected_from_deletion: method == Method::POST, ..VhostDef::clone(&caller.vhost(&name)?.def) };
    caller.change(Command::PutVhost(def), false).await
}
