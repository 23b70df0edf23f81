//! Whose tokens are taken, and how they are read.

use std::path::PathBuf;

/// The `jwt_*` settings, with their defaults filled in.
pub struct Issuer {
    pub name: String,
    pub secret: Option<String>,
    pub key_file: Option<PathBuf>,
    pub jwks_url: Option<String>,
    pub jwks_ca: Option<PathBuf>,
    pub audience: String,
    pub scope_prefix: String,
    pub scope_claims: Vec<String>,
    pub user_claims: Vec<String>,
}
