//! Password hashes: a salt and then a digest, as RabbitMQ lays them out.

use std::fmt;

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hashing {
    Argon2id,
    Sha256,
    Sha512,
    Md5,
}

impl Hashing {
    const ALL: [Self; 4] = [Self::Argon2id, Self::Sha256, Self::Sha512, Self::Md5];

    /// As `hashing_algorithm` gives it.
    pub fn name(self) -> &'static str {
        [
            "leveret_password_hashing_argon2id",
            "rabbit_password_hashing_sha256",
            "rabbit_password_hashing_sha512",
            "rabbit_password_hashing_md5",
        ][self as usize]
    }

    pub fn is_slow(self) -> bool {
        self == Self::Argon2id
    }

    /// Of the salt and of the digest. Their sum tells the algorithms apart.
    fn lengths(self) -> (usize, usize) {
        [(16, 32), (4, 32), (4, 64), (4, 16)][self as usize]
    }

    fn digest(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        let salted = [salt, password].concat();
        match self {
            Self::Sha256 => Sha256::digest(salted).to_vec(),
            Self::Sha512 => Sha512::digest(salted).to_vec(),
            Self::Md5 => md5::Md5::digest(salted).to_vec(),
            Self::Argon2id => {
                // 19 MiB, two passes and one lane are part of the stored format, whatever the library's defaults.
                let costs = argon2::Params::new(19 << 10, 2, 1, None).expect("the costs are in range");
                let mut digest = vec![0; self.lengths().1];
                let hashed = argon2::Argon2::from(costs).hash_password_into(password, salt, &mut digest);
                hashed.map(|()| digest).expect("a request cannot hold a password of 4 GiB")
            }
        }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasswordHash {
    pub hashing: Hashing,
    salt: Vec<u8>,
    digest: Vec<u8>,
}

impl PasswordHash {
    pub fn new(hashing: Hashing, password: &[u8]) -> Self {
        let salt = rand::random::<[u8; 16]>()[..hashing.lengths().0].to_vec();
        Self { hashing, digest: hashing.digest(&salt, password), salt }
    }

    /// Reads a `password_hash`. Old exports name no algorithm, and some tools name the default whatever they send.
    pub fn import(encoded: &str, algorithm: Option<&str>) -> Result<Self, String> {
        if let Some(unknown) = algorithm.filter(|name| Hashing::ALL.iter().all(|known| known.name() != *name)) {
            return Err(format!("hashing_algorithm {unknown:?} is not supported"));
        }
        let bytes = BASE64_STANDARD.decode(encoded.trim()).map_err(|_| "password_hash is not base64")?;
        let hashing = Hashing::ALL.into_iter().find(|each| each.lengths().0 + each.lengths().1 == bytes.len());
        let hashing = hashing.ok_or("password_hash has a length that no hashing_algorithm gives")?;
        let (salt, digest) = bytes.split_at(hashing.lengths().0);
        Ok(Self { hashing, salt: salt.into(), digest: digest.into() })
    }

    pub fn export(&self) -> String {
        BASE64_STANDARD.encode([&self.salt[..], &self.digest].concat())
    }

    pub fn matches(&self, password: &[u8]) -> bool {
        self.hashing.digest(&self.salt, password).ct_eq(&self.digest).into()
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordHash")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_hash_survives_an_export() {
        for hashing in Hashing::ALL {
            let hash = PasswordHash::import(&PasswordHash::new(hashing, b"right").export(), None).unwrap();
            assert!(hash.hashing == hashing && hash.matches(b"right") && !hash.matches(b"wrong"));
        }
    }
}
