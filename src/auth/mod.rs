//! Users and their passwords.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::ids::Name;

/// Its password is public, so it logs in from this machine only.
pub const GUEST: &str = "guest";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: Name,
    pub password: PasswordHash,
    pub tags: Vec<String>,
}

impl User {
    pub fn administrator(name: &str, password: &str) -> Self {
        Self { name: name.into(), password: PasswordHash::new(password.as_bytes()), tags: vec!["administrator".into()] }
    }

    pub fn is_administrator(&self) -> bool {
        self.tags.iter().any(|tag| tag == "administrator")
    }

    pub fn may_log_in_from(&self, address: IpAddr) -> bool {
        &*self.name != GUEST || address.to_canonical().is_loopback()
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum PasswordHash {
    /// RabbitMQ's default, so that users move between the two in definitions files.
    SaltedSha256 { salt: [u8; 4], digest: [u8; 32] },
}

fn salted_sha256(salt: [u8; 4], password: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(salt).chain_update(password).finalize().into()
}

impl PasswordHash {
    pub fn new(password: &[u8]) -> Self {
        let salt = rand::random();
        Self::SaltedSha256 { salt, digest: salted_sha256(salt, password) }
    }

    pub fn matches(&self, password: &[u8]) -> bool {
        let Self::SaltedSha256 { salt, digest } = self;
        salted_sha256(*salt, password).ct_eq(digest).into()
    }
}

impl std::fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("PasswordHash")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_guest_is_confined_to_loopback() {
        let [guest, admin] = [GUEST, "admin"].map(|name| User::administrator(name, "secret"));
        for (address, local) in [("127.0.0.9", true), ("::1", true), ("::ffff:127.0.0.1", true), ("192.0.2.1", false)] {
            assert_eq!(guest.may_log_in_from(address.parse().unwrap()), local);
            assert!(admin.may_log_in_from(address.parse().unwrap()));
        }
    }
}
