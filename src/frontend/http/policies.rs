//! `/api/policies` and `/api/operator-policies`.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::reply::{Result, created, parse};
use super::{Started, tables};
use crate::broker::Broker;
use crate::ids::Name;
use crate::topology::{Command, Policy, PolicyKind};

pub fn routes() -> Router<Started> {
    let of_kind = |prefix: &str, kind: PolicyKind| {
        Router::new()
            .route(prefix, get(list_all))
            .route(&format!("{prefix}/{{vhost}}"), get(list))
            .route(&format!("{prefix}/{{vhost}}/{{name}}"), get(show).put(put).delete(delete))
            .layer(Extension(kind))
    };
    of_kind("/policies", PolicyKind::User).merge(of_kind("/operator-policies", PolicyKind::Operator))
}

fn describe(policy: &Arc<Policy>) -> Value {
    let whole = policy.priority as i64;
    json!({
        "vhost": policy.vhost, "name": policy.name, "pattern": policy.pattern, "apply-to": policy.apply_to.name(),
        "definition": tables::to_json(policy.definition.view()),
        "priority": if whole as f64 == policy.priority { json!(whole) } else { json!(policy.priority) },
    })
}

async fn list_all(Extension(broker): Extension<Arc<Broker>>, Extension(kind): Extension<PolicyKind>) -> Json<Value> {
    Json(broker.topology.current().vhosts.values().flat_map(|vhost| vhost.policies(kind)).map(describe).collect())
}

async fn list(
    Extension(broker): Extension<Arc<Broker>>,
    Extension(kind): Extension<PolicyKind>,
    Path(vhost): Path<Name>,
) -> Result<Json<Value>> {
    Ok(Json(broker.topology.current().vhost(&vhost)?.policies(kind).map(describe).collect()))
}

async fn show(
    Extension(broker): Extension<Arc<Broker>>,
    Extension(kind): Extension<PolicyKind>,
    Path((vhost, name)): Path<(Name, Name)>,
) -> Result<Json<Value>> {
    Ok(Json(describe(broker.topology.current().vhost(&vhost)?.policy(kind, &name)?)))
}

#[derive(Deserialize)]
struct Settings {
    pattern: String,
    definition: Map<String, Value>,
    priority: Option<f64>,
    #[serde(rename = "apply-to")]
    apply_to: Option<String>,
}

async fn put(
    Extension(broker): Extension<Arc<Broker>>,
    Extension(kind): Extension<PolicyKind>,
    Path((vhost, name)): Path<(Name, Name)>,
    body: Bytes,
) -> Result<StatusCode> {
    let new = broker.topology.current().vhost(&vhost)?.policy(kind, &name).is_err();
    let Settings { pattern, definition, priority, apply_to } = parse(&body)?;
    let (apply_to, definition) = (apply_to.as_deref().unwrap_or("all"), tables::from_json(&definition)?);
    let policy = Policy::new((vhost, kind, name), &pattern, apply_to, priority.unwrap_or(0.0), &definition)?;
    broker.change(Command::PutPolicy(policy.into())).await?;
    Ok(created(new))
}

async fn delete(
    Extension(broker): Extension<Arc<Broker>>,
    Extension(kind): Extension<PolicyKind>,
    Path((vhost, name)): Path<(Name, Name)>,
) -> Result<StatusCode> {
    broker.change(Command::DeletePolicy { vhost, kind, name }).await?;
    Ok(StatusCode::NO_CONTENT)
}
