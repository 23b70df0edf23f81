//! Who a client is, and what it has been granted: users, passwords, permissions and tokens.

mod issuer;
mod keys;
mod logins;
mod password;
mod permission;
mod token;
mod user;

pub use issuer::Issuer;
pub use keys::TokenKeys;
pub use logins::Passwords;
pub use password::{Hashing, PasswordHash};
pub use permission::{ClientName, Permission, Right, Rule, TopicPermission};
pub use token::Token;
pub use user::{GUEST, Role, User, UserLimits};

/// The target of the lines that record refused logins and administrative changes. No log level hides them.
pub const AUDIT: &str = "audit";

/// Takes the fields of a `tracing` event, and then what happened.
macro_rules! audit {
    ($what:literal, $($fields:tt)+) => {
        tracing::info!(target: $crate::auth::AUDIT, $($fields)+, concat!("audit: ", $what))
    };
}

pub(crate) use audit;
