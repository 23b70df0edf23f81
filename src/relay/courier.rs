//! Hands a target its batches, one at a time. The next fills while one is under way.

use anyhow::Result;

use super::{CLOSE_PATIENCE, Numbers, Shipment, Target, in_time};
use crate::message::Message;

#[derive(Default)]
pub struct Answers {
    pub confirmed: Vec<Numbers>,
    pub is_refusing: bool,
}

pub struct Courier<T> {
    target: T,
    packed: Vec<u64>,
    under_way: Option<(Vec<u64>, Shipment)>,
}

fn answers_for(numbers: Vec<u64>, refused: &[usize]) -> Answers {
    let mut confirmed = Vec::<Numbers>::new();
    for (_, number) in numbers.into_iter().enumerate().filter(|(place, _)| refused.binary_search(place).is_err()) {
        match confirmed.last_mut() {
            Some(last) if last.end == number => last.end += 1,
            _ => confirmed.push(number..number + 1),
        }
    }
    Answers { confirmed, is_refusing: !refused.is_empty() }
}

impl<T: Target> Courier<T> {
    pub fn new(target: T) -> Self {
        Self { target, packed: Vec::new(), under_way: None }
    }

    pub fn send(&mut self, number: u64, message: Message<'_>) -> Result<(), String> {
        self.target.pack(message).map(|()| self.packed.push(number))
    }

    pub fn is_full(&self) -> bool {
        self.target.is_full()
    }

    /// Goes on until there are answers or new room. Cancelling it loses nothing.
    pub async fn answers(&mut self) -> Result<Answers> {
        match &mut self.under_way {
            Some((numbers, shipment)) => {
                let (refused, numbers) = (shipment.await, std::mem::take(numbers));
                self.under_way = None;
                Ok(answers_for(numbers, &refused?))
            }
            None if self.packed.is_empty() => Err(self.target.failure().await),
            None => {
                self.under_way = Some((std::mem::take(&mut self.packed), self.target.ship()));
                Ok(Answers::default())
            }
        }
    }

    /// Waits a little for the last batch, so that whoever opens the target next does not overtake it.
    pub async fn close(self) {
        if let Some((_, shipment)) = self.under_way {
            _ = in_time(CLOSE_PATIENCE, shipment).await;
        }
        self.target.close().await;
    }
}
