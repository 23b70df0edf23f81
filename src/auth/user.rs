//! The users that the cluster itself stores, and what their tags mean.

use serde::{Deserialize, Serialize};

use super::{Hashing, PasswordHash};
use crate::ids::Name;

/// Its password is public, so it logs in from this machine only.
pub const GUEST: &str = "guest";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: Name,
    /// Without one, the user logs in by certificate only.
    pub password: Option<PasswordHash>,
    pub tags: Vec<String>,
    pub limits: UserLimits,
}

/// Each counts over the whole cluster.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserLimits {
    pub connections: Option<u64>,
    pub channels: Option<u64>,
}

impl User {
    pub fn administrator(name: &str, password: PasswordHash) -> Self {
        let tags = vec![Role::Administrator.tag().into()];
        Self { name: name.into(), password: Some(password), tags, limits: UserLimits::default() }
    }

    /// A slow hash would protect nothing here.
    pub fn guest() -> Self {
        Self::administrator(GUEST, PasswordHash::new(Hashing::Sha256, GUEST.as_bytes()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
    /// May publish under another user's `user_id`.
    Impersonator,
}

impl Role {
    pub fn tag(self) -> &'static str {
        ["management", "policymaker", "monitoring", "administrator", "impersonator"][self as usize]
    }

    pub fn is_granted_by(self, tags: &[String]) -> bool {
        let granting: &[Self] = match self {
            Self::Management => &[self, Self::Policymaker, Self::Monitoring, Self::Administrator],
            Self::Policymaker | Self::Monitoring => &[self, Self::Administrator],
            Self::Administrator | Self::Impersonator => &[self],
        };
        granting.iter().any(|role| tags.iter().any(|tag| tag == role.tag()))
    }
}
