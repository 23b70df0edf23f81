//! Rations slow hashes, so that a storm of logins takes one core at most and delays nobody else.

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Hashing, PasswordHash};
use crate::ids::Name;

type Turn = tokio::sync::Mutex<()>;

pub struct Passwords {
    hashing: Hashing,
    /// For each user, a stored hash and a quick one of the same password. The quick one never leaves memory.
    known: Mutex<HashMap<Name, (PasswordHash, PasswordHash)>>,
    /// Attempts at one user from one address wait for each other, and so share one place in the line for the core.
    turns: Mutex<HashMap<(Name, IpAddr), Weak<Turn>>>,
    core: Arc<Semaphore>,
}

impl Passwords {
    pub fn new(hashing: Hashing) -> Self {
        Self { hashing, known: Mutex::default(), turns: Mutex::default(), core: Semaphore::new(1).into() }
    }

    /// Returns `current` if that is a hash of the same password, so that setting it again changes nothing.
    pub async fn hash(&self, user: &Name, password: &[u8], current: Option<&PasswordHash>) -> PasswordHash {
        if let Some(current) = current.filter(|current| current.hashing == self.hashing)
            && self.verify(user, current, password, [0; 4].into()).await
        {
            return current.clone();
        }
        let (hashing, owned) = (self.hashing, password.to_vec());
        let hash = self.on_core(move || PasswordHash::new(hashing, &owned)).await;
        self.remember(user, &hash, password);
        hash
    }

    pub async fn verify(&self, user: &Name, stored: &PasswordHash, password: &[u8], from: IpAddr) -> bool {
        if let Some(verdict) = self.verify_quickly(user, stored, password) {
            return verdict;
        }
        let turn = self.turn((user.clone(), from));
        let _turn = turn.lock().await;
        if let Some(verdict) = self.verify_quickly(user, stored, password) {
            return verdict;
        }
        let (hash, owned) = (stored.clone(), password.to_vec());
        let right = self.on_core(move || hash.matches(&owned)).await;
        if right {
            self.remember(user, stored, password);
        }
        right
    }

    pub fn forget(&self, user: &str) {
        self.known.lock().remove(user);
    }

    fn verify_quickly(&self, user: &str, stored: &PasswordHash, password: &[u8]) -> Option<bool> {
        let known = || self.known.lock().get(user).filter(|(slow, _)| slow == stored).map(|(_, quick)| quick.clone());
        Some(if stored.hashing.is_slow() { known()?.matches(password) } else { stored.matches(password) })
    }

    fn remember(&self, user: &Name, stored: &PasswordHash, password: &[u8]) {
        if stored.hashing.is_slow() {
            self.known.lock().insert(user.clone(), (stored.clone(), PasswordHash::new(Hashing::Sha256, password)));
        }
    }

    fn turn(&self, key: (Name, IpAddr)) -> Arc<Turn> {
        let mut turns = self.turns.lock();
        if turns.len() == turns.capacity() {
            turns.retain(|_, turn| turn.strong_count() > 0);
            let room = turns.len();
            turns.reserve(room);
        }
        let place = turns.entry(key).or_default();
        let turn = place.upgrade().unwrap_or_default();
        *place = Arc::downgrade(&turn);
        turn
    }

    /// The permit goes with the work, which cannot be cancelled when its client hangs up.
    async fn on_core<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = self.core.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), permit)).await;
        done.expect("hashing does not panic").0
    }
}
