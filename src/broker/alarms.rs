//! The reasons for which a node blocks its publishers.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Alarm {
    /// The node has no lease, so it may not route, nor answer from its copy of the topology.
    CutOff = 1,
    LowDisk = 2,
}

impl Alarm {
    pub fn reason(self) -> &'static str {
        match self {
            Self::CutOff => "cut off from the cluster's majority",
            Self::LowDisk => "low on disk",
        }
    }
}

#[derive(Default)]
pub struct Alarms(AtomicU8);

impl Alarms {
    #[inline]
    pub fn gravest(&self) -> Option<Alarm> {
        let raised = self.0.load(Relaxed);
        [Alarm::CutOff, Alarm::LowDisk].into_iter().find(|alarm| raised & *alarm as u8 != 0)
    }

    pub fn is_raised(&self, alarm: Alarm) -> bool {
        self.0.load(Relaxed) & alarm as u8 != 0
    }

    /// Returns whether that changed anything.
    pub fn set(&self, alarm: Alarm, raised: bool) -> bool {
        let before =
            if raised { self.0.fetch_or(alarm as u8, Relaxed) } else { self.0.fetch_and(!(alarm as u8), Relaxed) };
        (before & alarm as u8 != 0) != raised
    }
}
