//! When each message of a producer is due, and which queues a client uses.

const SECOND: u128 = 1_000_000_000;

/// The producers take turns in one common sequence, so that together they publish evenly.
pub struct Schedule {
    pub producer: u16,
    pub producers: u16,
    pub rate: Option<u32>,
}

impl Schedule {
    /// This producer's part of the first `total` messages.
    pub fn share(&self, total: u64) -> u64 {
        total.saturating_sub(self.producer.into()).div_ceil(self.producers.into())
    }

    /// Nanoseconds from the start, at a fixed rate.
    pub fn due(&self, sequence: u64) -> Option<u64> {
        let turn = sequence * u64::from(self.producers) + u64::from(self.producer);
        self.rate.map(|rate| (u128::from(turn) * SECOND / u128::from(rate)) as u64)
    }
}

/// Deals out the queues so that each has a client, and each client has a queue.
pub fn queues_of<T>(client: u16, clients: u16, queues: &[T]) -> impl Iterator<Item = &T> {
    let deals = queues.len().max(clients.into());
    queues.iter().cycle().take(deals).skip(client.into()).step_by(clients.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn producers_split_the_count_and_interleave_evenly() {
        let schedules = [0, 1, 2].map(|producer| Schedule { producer, producers: 3, rate: Some(1000) });
        assert_eq!(schedules.each_ref().map(|schedule| schedule.share(7)), [3, 2, 2]);
        assert_eq!(schedules.each_ref().map(|schedule| schedule.share(1)), [1, 0, 0]);
        assert_eq!(schedules.map(|schedule| schedule.due(1).unwrap()), [3_000_000, 4_000_000, 5_000_000]);
    }

    #[test]
    fn no_queue_and_no_client_is_left_out() {
        let deal = |clients| -> Vec<String> {
            (0..clients).map(|n| queues_of(n, clients, &['a', 'b', 'c']).collect()).collect()
        };
        assert_eq!(deal(2), ["ac", "b"]);
        assert_eq!(deal(4), ["a", "b", "c", "a"]);
    }
}
