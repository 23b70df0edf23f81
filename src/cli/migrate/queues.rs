//! The queues on either side, and what they hold.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

use super::brokers::Brokers;
use crate::cli::api::Api;
use crate::cli::table::items;
use crate::relay::amqp091::Connection;
use crate::relay::{Fault, Kind};

/// The vhost, and the name.
pub type Key = (String, String);

pub struct Queue {
    /// Those that are ready.
    pub messages: u64,
    pub is_stream: bool,
}

#[derive(Default)]
pub struct Survey {
    /// Those whose messages can be moved.
    pub queues: BTreeMap<Key, Queue>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

fn list(api: &Api, columns: &str) -> Result<BTreeMap<Key, Value>> {
    let all = api.get_with(&["queues"], &format!("columns=vhost,name,{columns}"))?;
    let key = |queue: &Value| Some((queue["vhost"].as_str()?.into(), queue["name"].as_str()?.into()));
    Ok(items(&all).filter_map(|queue| Some((key(queue)?, queue.clone()))).collect())
}

pub fn depths(leveret: &Api) -> Result<BTreeMap<Key, u64>> {
    Ok(list(leveret, "messages")?
        .into_iter()
        .map(|(key, queue)| (key, queue["messages"].as_u64().unwrap_or(0)))
        .collect())
}

impl Survey {
    /// Each queue is asked over AMQP, since the counts of RabbitMQ's API are seconds old.
    pub async fn take(brokers: &Brokers) -> Result<Self> {
        let (mut survey, mut exclusive) = (Self::default(), 0);
        let mut open: Option<(String, Connection)> = None;
        for (key, listed) in list(&brokers.from, "type,exclusive,auto_delete")? {
            let label = format!("queue '{}' in vhost '{}'", key.1, key.0);
            if listed["exclusive"] == true {
                exclusive += 1;
                continue;
            }
            if let Some((_, connection)) = open.take_if(|(vhost, _)| *vhost != key.0) {
                connection.close().await;
            }
            let found = async {
                let mut connection = match open.take() {
                    Some((_, connection)) => connection,
                    None => brokers.connect(&key.0).await?,
                };
                let found = connection.find_queue(&key.1).await?;
                open = Some((key.0.clone(), connection));
                anyhow::Ok(found)
            };
            match found.await {
                Ok(None) => {}
                // RabbitMQ would delete it when the migration lets go of it, with whatever is left.
                Ok(Some(found)) if listed["auto_delete"] == true => survey.problems.extend(
                    (found.message_count() > 0)
                        .then(|| format!("{label} is auto-delete, and keeps its {} messages", found.message_count())),
                ),
                Ok(Some(found)) => {
                    let is_stream = listed["type"] == "stream";
                    if found.consumer_count() > 0 && !is_stream {
                        survey.notes.push(format!("{label} has consumers, which keep the messages that they get"));
                    }
                    survey.queues.insert(key, Queue { messages: found.message_count().into(), is_stream });
                }
                Err(error) if Fault::of(&error).kind == Kind::Authentication => {
                    survey.problems.push(format!("the messages of {label} cannot be read: {error:#}"));
                }
                Err(error) => return Err(error).with_context(|| format!("cannot count {label} (see --from-amqp)")),
            }
        }
        if let Some((_, connection)) = open {
            connection.close().await;
        }
        survey
            .notes
            .extend((exclusive > 0).then(|| format!("{exclusive} exclusive queues stay with their connections")));
        Ok(survey)
    }
}
