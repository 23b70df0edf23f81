//! The sessions of browsers. They are here so that every node knows each one, and knows when it has ended.

use serde::{Deserialize, Serialize};

use super::Topology;
use super::records::{Draft, Record};
use crate::auth::PasswordHash;
use crate::error::{Result, refuse};
use crate::ids::Name;
use crate::queue::Millis;

/// One more ends the user's oldest.
const MAX_LOGINS: usize = 100;

/// The hash of a cookie's secret, which itself is stored nowhere.
pub type Digest = [u8; 32];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Login {
    pub user: Name,
    pub digest: Digest,
    pub expires: Millis,
}

impl Topology {
    pub fn login(&self, user: &Name, digest: Digest) -> Option<&Login> {
        self.logins.get(&(user.clone(), digest))
    }

    fn logins_of(&self, user: &Name) -> Vec<Login> {
        let own = self.logins.range((user.clone(), [0; 32])..=(user.clone(), [u8::MAX; 32]));
        own.map(|(_, login)| login.clone()).collect()
    }
}

impl Draft {
    /// `password` is the one that was checked. It may have been changed since.
    pub(super) fn open_login(&mut self, login: Login, password: &PasswordHash, now: Millis) -> Result<()> {
        if self.users.get(&login.user).and_then(|user| user.password.as_ref()) != Some(password) {
            refuse!(AccessRefused, "the password has changed");
        }
        let mut others = self.logins_of(&login.user);
        others.sort_by_key(|other| other.expires);
        let expired = others.partition_point(|other| other.expires <= now);
        others.truncate(expired.max(others.len().saturating_sub(MAX_LOGINS - 1)));
        others.into_iter().for_each(|ended| self.remove(Record::Login(ended)));
        self.put(Record::Login(login));
        Ok(())
    }

    pub(super) fn close_login(&mut self, user: &Name, digest: Digest) {
        if let Some(login) = self.login(user, digest).cloned() {
            self.remove(Record::Login(login));
        }
    }

    pub(super) fn close_logins_of(&mut self, user: &Name) {
        self.logins_of(user).into_iter().for_each(|login| self.remove(Record::Login(login)));
    }
}
