//! A source or a target whose kind is chosen at run time.

use anyhow::{Error, Result};
use futures_util::future::Either::{self, Left, Right};

use super::{Arrival, Numbers, Settlement, Shipment, Source, Target};
use crate::message::Message;

macro_rules! either {
    ($self:ident.$($call:tt)+) => {
        match $self {
            Left(one) => one.$($call)+,
            Right(other) => other.$($call)+,
        }
    };
}

impl<A: Source, B: Source> Source for Either<A, B> {
    async fn receive(&mut self) -> Result<Arrival> {
        either!(self.receive().await)
    }

    async fn settle(&mut self, numbers: Numbers, settlement: Settlement) -> Result<()> {
        either!(self.settle(numbers, settlement).await)
    }

    fn cancel(&mut self) {
        either!(self.cancel());
    }

    async fn close(self) -> Result<()> {
        either!(self.close().await)
    }
}

impl<A: Target, B: Target> Target for Either<A, B> {
    fn pack(&mut self, message: Message<'_>) -> Result<(), String> {
        either!(self.pack(message))
    }

    fn is_full(&self) -> bool {
        either!(self.is_full())
    }

    fn ship(&mut self) -> Shipment {
        either!(self.ship())
    }

    async fn failure(&mut self) -> Error {
        either!(self.failure().await)
    }

    async fn close(self) {
        either!(self.close().await);
    }
}
