//! The figures of a shard's queues, for the management API and metrics.

use serde::{Deserialize, Serialize};

use super::leader::Leader;
use crate::ids::{ConsumerId, QueueId};
use crate::meter::{Reading, counters};
use crate::queue::Status;

counters! {
    /// What has passed through a queue under its present leader.
    Passage {
        Publish = "publish",
        Deliver = "deliver_get",
        Redeliver = "redeliver",
        Ack = "ack",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub status: Status,
    pub passed: [Reading; Passage::COUNT],
    /// The single active consumer, or that of each group of a stream.
    pub active: Vec<ConsumerId>,
}

impl Leader {
    /// Of the listed queues, or of all. Those with nothing to show are left out, as most idle ones are.
    pub fn census(&self, only: Option<&[QueueId]>) -> Vec<(QueueId, Figures)> {
        let figures = |id: &QueueId| {
            let slot = self.queues.get(id).filter(|slot| !slot.queue.is_destroyed());
            let figures = Figures {
                status: self.count_dead_letters(*id, slot.map(|slot| slot.queue.status()).unwrap_or_default()),
                passed: slot.map(|slot| slot.passed.read(self.context.now)).unwrap_or_default(),
                active: slot.iter().flat_map(|slot| slot.queue.active_consumers()).collect(),
            };
            (figures != Figures::default()).then_some((*id, figures))
        };
        match only {
            Some(ids) => ids.iter().filter_map(figures).collect(),
            None => {
                // A queue that only has a spool or a waiting room here is found through that.
                let is_listed = |id: &&QueueId| **id == id.owner() || !self.queues.contains_key(&id.owner());
                let owners = self.queues.keys().filter(is_listed).map(|id| id.owner());
                owners.filter(|id| !id.is_private()).filter_map(|id| figures(&id)).collect()
            }
        }
    }
}
