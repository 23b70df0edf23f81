//! Shovels, and the claims under which nodes run them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::records::{Draft, Record};
use crate::error::{Result, refusal, refuse};
use crate::ids::{Incarnation, Name};

const MAX_SHOVELS: usize = 256;

/// The vhost, and the name.
pub type ShovelKey = (Name, Name);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShovelDef {
    pub key: ShovelKey,
    pub value: ShovelValue,
    /// Whose permissions it has on this cluster. One that an administrator imports may name nobody, and has them all.
    pub user: Option<Name>,
    /// Raised by each change and restart.
    pub revision: u64,
    /// The claim, which ends with the incarnation.
    pub holder: Option<Incarnation>,
}

/// RabbitMQ's JSON, which holds passwords.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShovelValue(Name);

impl ShovelValue {
    pub fn new(value: &serde_json::Value) -> Self {
        Self(value.to_string().into())
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

impl fmt::Debug for ShovelValue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("..")
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ShovelChange {
    Put(ShovelValue, Option<Name>),
    Delete,
    Restart,
    /// Does nothing while another claim lasts.
    Claim(Incarnation),
    /// Deletes a shovel that has moved its messages, unless it has changed since this revision.
    Finish(Incarnation, u64),
}

impl Draft {
    pub(super) fn change_shovel(&mut self, key: ShovelKey, change: ShovelChange) -> Result<()> {
        let new = match (change, self.shovels.get(&key).cloned()) {
            (ShovelChange::Put(value, user), None) => {
                self.vhost(&key.0)?;
                if self.shovels.len() >= MAX_SHOVELS {
                    refuse!(PreconditionFailed, "a cluster has at most {MAX_SHOVELS} shovels");
                }
                ShovelDef { key, value, user, revision: 0, holder: None }
            }
            (ShovelChange::Put(value, user), Some(old)) if (&value, &user) != (&old.value, &old.user) => {
                ShovelDef { value, user, revision: old.revision + 1, ..old }
            }
            (ShovelChange::Restart, Some(old)) => ShovelDef { revision: old.revision + 1, ..old },
            (ShovelChange::Claim(holder), Some(old)) if old.holder.is_none_or(|old| self.has_ended(old)) => {
                ShovelDef { holder: Some(holder), ..old }
            }
            (ShovelChange::Delete, Some(old)) => return self.delete_shovel(old),
            (ShovelChange::Finish(holder, revision), Some(old))
                if (old.holder, old.revision) == (Some(holder), revision) =>
            {
                return self.delete_shovel(old);
            }
            (ShovelChange::Delete | ShovelChange::Restart, None) => {
                return Err(refusal!(NotFound, "no shovel '{}' in vhost '{}'", key.1, key.0));
            }
            _ => return Ok(()),
        };
        self.put(Record::Shovel(new));
        Ok(())
    }

    fn delete_shovel(&mut self, shovel: ShovelDef) -> Result<()> {
        self.remove(Record::Shovel(shovel));
        Ok(())
    }
}

impl super::Topology {
    pub fn shovels_in<'a>(&'a self, vhost: &'a Name) -> impl Iterator<Item = &'a ShovelDef> {
        let from_vhost = self.shovels.range((vhost.clone(), Name::default())..).map(|(_, shovel)| shovel);
        from_vhost.take_while(move |shovel| shovel.key.0 == *vhost)
    }
}
