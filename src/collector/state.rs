//! A device's state, which follows from those of its workers.

use parking_lot::Mutex;

use crate::relay::{Fault, Kind};

pub fn name_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Connection => "Connection error",
        Kind::Certificate => "Certificate error",
        Kind::Authentication => "Authentication error",
        Kind::Configuration | Kind::Unmovable => "Configuration error",
        Kind::Initialization => "Initialization error",
    }
}

pub struct State {
    device: String,
    inner: Mutex<Inner>,
}

struct Inner {
    connected: Vec<bool>,
    /// What the log says now, unless that is "Connected".
    fault: Option<Fault>,
}

impl State {
    pub fn new(device: &str, workers: usize) -> Self {
        Self { device: device.into(), inner: Mutex::new(Inner { connected: vec![false; workers], fault: None }) }
    }

    pub fn connect(&self, worker: usize) {
        let mut inner = self.inner.lock();
        if !std::mem::replace(&mut inner.connected[worker], true) && !inner.connected.contains(&false) {
            inner.fault = None;
            tracing::info!(device = self.device, state = "Connected");
        }
    }

    /// A repeat of the last fault is not logged.
    pub fn fail(&self, worker: usize, fault: &Fault) {
        let mut inner = self.inner.lock();
        inner.connected[worker] = false;
        if inner.fault.replace(fault.clone()).as_ref() != Some(fault) {
            tracing::warn!(device = self.device, state = name_of(fault.kind), reason = fault.text);
        }
    }
}
