//! The limits of users and vhosts, by the names that RabbitMQ gives them.

use serde::{Deserialize, Serialize};

use super::records::{Draft, Record};
use super::{QueueDeclaration, Topology, VhostDef};
use crate::auth::User;
use crate::error::{Result, refuse};
use crate::ids::Name;

/// What a limit is set on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Limited {
    User(Name),
    Vhost(Name),
}

/// Each counts over the whole cluster.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VhostLimits {
    pub connections: Option<u64>,
    pub queues: Option<u64>,
}

impl Topology {
    /// Every limit that the subject can have.
    pub fn limits(&self, subject: &Limited) -> Result<[(&'static str, Option<u64>); 2]> {
        Ok(match subject {
            Limited::User(name) => {
                let limits = self.user(name)?.limits;
                [("max-connections", limits.connections), ("max-channels", limits.channels)]
            }
            Limited::Vhost(name) => {
                let limits = self.vhost(name)?.def.limits;
                [("max-connections", limits.connections), ("max-queues", limits.queues)]
            }
        })
    }
}

impl Draft {
    pub(super) fn set_limit(&mut self, subject: Limited, name: &str, value: Option<u64>) -> Result<()> {
        let mut limits = self.limits(&subject)?;
        let names = limits.map(|(name, _)| name);
        let Some((_, limit)) = limits.iter_mut().find(|(known, _)| *known == name) else {
            refuse!(PreconditionFailed, "unknown limit '{name}': it must be {}", names.join(" or "));
        };
        if std::mem::replace(limit, value) == value {
            return Ok(());
        }
        let [(_, connections), (_, other)] = limits;
        self.put(match subject {
            Limited::User(name) => {
                let limits = crate::auth::UserLimits { connections, channels: other };
                Record::User(User { limits, ..User::clone(&self.users[&name]) }.into())
            }
            Limited::Vhost(name) => {
                let limits = VhostLimits { connections, queues: other };
                Record::Vhost(VhostDef { limits, ..VhostDef::clone(&self.vhosts[&name].def) }.into())
            }
        });
        Ok(())
    }

    pub(super) fn check_room_for(&self, QueueDeclaration { vhost, name, .. }: &QueueDeclaration) -> Result<()> {
        let found = self.vhost(vhost)?;
        match found.def.limits.queues.filter(|limit| found.queues.len() as u64 >= *limit) {
            Some(limit) if !found.queues.contains_key(name) => refuse!(
                PreconditionFailed,
                "cannot declare queue '{name}': queue limit in vhost '{vhost}' ({limit}) is reached"
            ),
            _ => Ok(()),
        }
    }
}
