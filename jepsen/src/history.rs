//! Everything that the clients and the nemesis did, and when.

use std::cell::{Cell, Ref, RefCell};
use std::time::Instant;

use serde::Serialize;

use crate::cluster::NodeId;
use crate::nemesis::Fault;

/// Microseconds since the run began, on the harness's monotonic clock.
pub type Micros = u64;
pub const SECOND: Micros = 1_000_000;

pub fn seconds(time: Micros) -> f64 {
    time as f64 / SECOND as f64
}

/// One connection, from its opening to its first error.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Process {
    #[serde(rename = "process")]
    pub id: u64,
    pub node: NodeId,
}

#[derive(Debug, Clone, Serialize)]
pub struct Op {
    pub start: Micros,
    pub end: Micros,
    #[serde(flatten)]
    pub process: Process,
    #[serde(flatten)]
    pub action: Action,
    pub outcome: Outcome,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Action {
    /// `queue` is where the message must arrive, and no sooner than `delay` after the start.
    Publish {
        queue: &'static str,
        id: u64,
        delay: Micros,
    },
    Subscribe {
        queue: &'static str,
    },
    /// Has no `id` when the body is not one that was made here.
    Deliver {
        queue: &'static str,
        id: Option<u64>,
        redelivered: bool,
    },
    /// A delivery from a stream.
    Read {
        stream: &'static str,
        reader: Reader,
        offset: u64,
        id: Option<u64>,
        redelivered: bool,
        acknowledged: bool,
    },
    /// How many messages the broker says that it has.
    Count {
        queue: &'static str,
        messages: u32,
    },
    /// Reads what is left after the last fault.
    Drain {
        queue: &'static str,
    },
    /// The cluster treated the process as the holder, at some moment between the start and the end.
    Hold {
        claim: &'static str,
    },
    Topology {
        key: u64,
        step: Step,
    },
    /// A connection ended in this error.
    Disconnect,
    Fault {
        fault: Fault,
        detail: String,
    },
    /// From the end of a fault until the node serves. `starved` says that the machine had no CPU to spare.
    Recover {
        starved: bool,
    },
    /// A node ended by itself, or panicked. `excused` says that its disk had failed.
    Crash {
        excused: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reader {
    /// In no group, from this offset on.
    From(u64),
    Group,
}

/// An operation on one queue and its one binding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Declare,
    Delete,
    /// Fails when there is no queue.
    Bind,
    Unbind,
    /// Fails when the message is returned.
    PublishToQueue,
    PublishToBinding,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Ok,
    /// Certainly had no effect.
    Fail(String),
    /// May have taken effect, or may yet.
    Unknown(String),
}

impl Outcome {
    pub fn of<T>(result: &anyhow::Result<T>) -> Self {
        result.as_ref().map_or_else(|error| Self::Unknown(describe(error)), |_| Self::Ok)
    }
}

/// lapin's errors repeat their causes.
fn describe(error: &anyhow::Error) -> String {
    let mut causes: Vec<_> = error.chain().map(ToString::to_string).collect();
    causes.dedup_by(|cause, outer| outer.contains(&*cause));
    causes.join(": ")
}

impl Op {
    pub fn is_ok(&self) -> bool {
        self.outcome == Outcome::Ok
    }
}

pub struct History {
    began: Instant,
    ops: RefCell<Vec<Op>>,
    last_id: Cell<u64>,
}

/// An operation under way. It stays unknown unless it is completed.
pub struct Pending<'a>(&'a History, usize);

impl History {
    pub fn new() -> Self {
        Self { began: Instant::now(), ops: RefCell::default(), last_id: Cell::new(0) }
    }

    pub fn now(&self) -> Micros {
        self.began.elapsed().as_micros() as Micros
    }

    /// A number above all earlier ones, for a process or a message.
    pub fn next_id(&self) -> u64 {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    pub fn ops(&self) -> Ref<'_, [Op]> {
        Ref::map(self.ops.borrow(), Vec::as_slice)
    }

    pub fn begin(&self, process: Process, action: Action) -> Pending<'_> {
        self.record(self.now(), process, action, Outcome::Unknown("no answer".into()));
        Pending(self, self.ops().len() - 1)
    }

    /// Adds an operation that ends now.
    pub fn record(&self, start: Micros, process: Process, action: Action, outcome: Outcome) {
        self.ops.borrow_mut().push(Op { start, end: self.now(), process, action, outcome });
    }

    /// Shows progress.
    pub fn say(&self, text: impl std::fmt::Display) {
        println!("{:6.1} s  {text}", seconds(self.now()));
    }
}

impl Pending<'_> {
    pub fn complete(self, outcome: Outcome) {
        self.0.ops.borrow_mut()[self.1].outcome = outcome;
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.0.ops.borrow_mut()[self.1].end = self.0.now();
    }
}
