//! Histograms, and counters that also know their rates. They need no timer, so an idle one costs nothing.

use std::ops::AddAssign;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

/// A rate covers the last one to two of these.
const WINDOW_MILLIS: u64 = 5000;

/// Defines the counters of a [`Meter`], each with its name in the management API.
macro_rules! counters {
    ($(#[$doc:meta])* $set:ident { $($(#[$note:meta])* $counter:ident = $name:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $set { $($(#[$note])* $counter),+ }

        impl $set {
            pub const COUNT: usize = [$($name),+].len();
            pub const NAMES: [&str; Self::COUNT] = [$($name),+];
        }
    };
}

pub(crate) use counters;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub total: u64,
    /// For each second.
    pub rate: f32,
}

impl AddAssign for Reading {
    fn add_assign(&mut self, other: Self) {
        (self.total, self.rate) = (self.total + other.total, self.rate + other.rate);
    }
}

pub fn add_each<T: AddAssign + Copy>(sums: &mut [T], more: &[T]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += *more);
}

#[derive(Debug, Clone, Copy)]
pub struct Meter<const N: usize> {
    window: u64,
    totals: [u64; N],
    /// What the window brought, and the one before it.
    recent: [[u64; N]; 2],
}

impl<const N: usize> Default for Meter<N> {
    fn default() -> Self {
        Self { window: 0, totals: [0; N], recent: [[0; N]; 2] }
    }
}

impl<const N: usize> Meter<N> {
    fn roll(&mut self, now_millis: u64) {
        let window = now_millis / WINDOW_MILLIS;
        if window != self.window {
            self.recent = [[0; N], if window == self.window + 1 { self.recent[0] } else { [0; N] }];
            self.window = window;
        }
    }

    #[inline]
    pub fn add(&mut self, now_millis: u64, counter: usize, amount: u64) {
        self.roll(now_millis);
        self.totals[counter] += amount;
        self.recent[0][counter] += amount;
    }

    pub fn absorb(&mut self, now_millis: u64, mut other: Self) {
        self.roll(now_millis);
        other.roll(now_millis);
        add_each(&mut self.totals, &other.totals);
        add_each(self.recent.as_flattened_mut(), other.recent.as_flattened());
    }

    pub fn read(mut self, now_millis: u64) -> [Reading; N] {
        self.roll(now_millis);
        let seconds = (WINDOW_MILLIS + now_millis % WINDOW_MILLIS) as f32 / 1000.0;
        let rate = |counter: usize| (self.recent[0][counter] + self.recent[1][counter]) as f32 / seconds;
        std::array::from_fn(|counter| Reading { total: self.totals[counter], rate: rate(counter) })
    }
}

/// Counts values by the bounds that they do not exceed. The last bound must be `u64::MAX`.
pub struct Histogram<const N: usize> {
    bounds: [u64; N],
    counts: [AtomicU64; N],
    sum: AtomicU64,
}

impl<const N: usize> Histogram<N> {
    pub const fn new(bounds: [u64; N]) -> Self {
        Self { bounds, counts: [const { AtomicU64::new(0) }; N], sum: AtomicU64::new(0) }
    }

    /// Adds `count` values, each as their mean.
    pub fn add(&self, sum: u64, count: u64) {
        if let Some(mean) = sum.checked_div(count) {
            self.counts[self.bounds.partition_point(|bound| *bound < mean)].fetch_add(count, Relaxed);
            self.sum.fetch_add(sum, Relaxed);
        }
    }

    /// The sum, and each bucket's bound and count.
    pub fn read(&self) -> (u64, impl Iterator<Item = (u64, u64)>) {
        (self.sum.load(Relaxed), self.bounds.into_iter().zip(self.counts.iter().map(|count| count.load(Relaxed))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_reads_true_at_any_moment_and_then_falls_to_zero() {
        let mut meter = Meter::<1>::default();
        for now in (0..30_000).step_by(10) {
            meter.add(now, 0, 2);
            assert!(now < WINDOW_MILLIS || (meter.read(now)[0].rate - 200.0).abs() < 1.0, "{now}");
        }
        assert_eq!(meter.read(35_000), [Reading { total: 6000, rate: 0.0 }]);
    }
}
