//! Spares one of a shard's two followers most of its small appends.
//!
//! A commit needs only one of them: the *favourite*. The other takes the entries of a few milliseconds together, with one
//! call and one fsync. Whenever it is the first to store an entry it goes on at once, and so takes over from a favourite
//! that is slower, or has stalled.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use crate::ids::NodeId;
use crate::journal::LogId;

/// The most that this adds to a commit: once when the favourite stalls, and while it is a new replica without a vote.
const PAUSE: Duration = Duration::from_millis(8);
/// An append of this size is a batch already.
const LARGE_BYTES: usize = 32 << 10;
/// Followers that are equally fast must not swap all the time, or neither would ever pause.
const WINS: u32 = 4;

#[derive(Default)]
struct Race {
    favourite: Option<NodeId>,
    /// The newest entry that any follower has stored, the first to say so, and how often in a row that one was.
    newest: Option<LogId>,
    winner: Option<NodeId>,
    wins: u32,
}

impl Race {
    fn needs(&self, node: NodeId) -> bool {
        self.favourite.is_none_or(|favourite| favourite == node) || self.winner == Some(node)
    }
}

#[derive(Default)]
pub struct Pace(watch::Sender<Race>);

impl Pace {
    pub fn stored(&self, node: NodeId, entry: LogId) {
        self.0.send_if_modified(|race| {
            let needed = race.needs(node);
            if race.newest < Some(entry) {
                race.wins = if race.winner == Some(node) { WINS.min(race.wins + 1) } else { 1 };
                (race.newest, race.winner) = (Some(entry), Some(node));
                race.favourite = if race.wins == WINS { Some(node) } else { race.favourite };
            }
            race.needs(node) != needed
        });
    }

    /// Comes between an append of this size and the next.
    pub async fn pause(&self, node: NodeId, bytes: usize) {
        if bytes < LARGE_BYTES && !self.0.borrow().needs(node) {
            _ = timeout(PAUSE, self.0.subscribe().wait_for(|race| race.needs(node))).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn some_follower_never_pauses_and_one_that_keeps_winning_takes_over() {
        let (pace, mut index) = (Pace::default(), 0);
        let mut win = |winner: NodeId, times| {
            for _ in 0..times {
                index += 1;
                [winner, 3 - winner].into_iter().for_each(|node| pace.stored(node, LogId::new(1.into(), index)));
            }
            [1, 2].map(|node| pace.pause(node, 100).now_or_never().is_some())
        };
        assert_eq!(win(1, 1), [true, true]);
        assert_eq!(win(1, WINS), [true, false]);
        assert_eq!(win(2, 1), [true, true]);
        assert_eq!(win(1, 1), [true, false]);
        assert_eq!(win(2, WINS), [false, true]);
        assert!(pace.pause(1, LARGE_BYTES).now_or_never().is_some());
    }
}
