//! The loop between a source and a target.

use std::time::Duration;

use anyhow::{Error, Result};
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::courier::{Answers, Courier};
use super::ledger::Ledger;
use super::{Arrival, Break, Fault, Kind, Report, Route, SETTLE_PATIENCE, Settlement, Source, Target};

/// The waits between attempts, which double up to the longest. With a first wait of zero there is no second attempt.
#[derive(Clone, Copy)]
pub struct BackOff {
    pub first: Duration,
    pub longest: Duration,
}

impl BackOff {
    fn after(self, failures: u32) -> Duration {
        self.first.saturating_mul(1 << failures.min(16)).min(self.longest)
    }
}

pub struct Terms {
    /// The source is not read while its unsettled messages take this much.
    pub buffer_bytes: usize,
    pub back_off: BackOff,
    /// Even a refusal of the user or the queue is tried again.
    pub persists: bool,
    /// A message that can never be written is rejected. Otherwise it ends the run, and stays in the source.
    pub rejects: bool,
}

impl Terms {
    fn retries(&self, fault: &Fault) -> bool {
        !self.back_off.first.is_zero() && fault.kind != Kind::Unmovable && (self.persists || !fault.is_permanent)
    }
}

/// A target is reopened behind a source that stays connected, because a quorum queue counts each redelivery towards a
/// limit, past which it drops the message.
enum Outlet<'a, T> {
    Open(Courier<T>),
    Reopening(BoxFuture<'a, Result<T>>),
}

enum News<T> {
    Answers(Answers),
    Reopened(T),
}

impl<T: Target> Outlet<'_, T> {
    async fn next(&mut self) -> Result<News<T>> {
        match self {
            Self::Open(target) => target.answers().await.map(News::Answers),
            Self::Reopening(target) => target.await.map(News::Reopened),
        }
    }
}

struct Run<'a, R: Route> {
    route: &'a R,
    terms: &'a Terms,
    source: R::Source,
    outlet: Outlet<'a, R::Target>,
    ledger: Ledger,
    /// How many may be in flight. After a failure it grows from 1, so that a target that goes on failing gets no
    /// copies of later messages, and gets nothing out of order.
    window: u64,
    /// Of the target, since it last confirmed anything.
    failures: u32,
}

impl<R: Route> Run<'_, R> {
    /// Stops at a message that can never be written, and returns it with the reason.
    fn feed(&mut self) -> Option<(u64, String)> {
        let Outlet::Open(target) = &mut self.outlet else { return None };
        let (mut room, mut unfit) = (self.window.saturating_sub(self.ledger.in_flight()), None);
        while unfit.is_none() {
            let mut sent = None;
            for (number, message) in self.ledger.unsent()? {
                if room == 0 || target.is_full() || unfit.is_some() {
                    break;
                }
                unfit = target.send(number, message).err().map(|why| (number, why));
                sent.get_or_insert(number..number).end += 1;
                room -= 1;
            }
            self.ledger.mark_sent(sent?);
        }
        unfit
    }

    async fn reject(&mut self, number: u64, why: &str) -> Result<()> {
        if !self.terms.rejects {
            return Err(unmovable(why));
        }
        self.route.report(Report::Rejected(why));
        self.ledger.settle(number..number + 1);
        self.source.settle(number..number + 1, Settlement::Reject).await.map_err(of_source)
    }

    async fn take_answers(&mut self, Answers { confirmed, is_refusing }: Answers) -> Result<()> {
        let count: u64 = confirmed.iter().map(|numbers| numbers.end - numbers.start).sum();
        for numbers in confirmed {
            let settlement = self.ledger.settle(numbers.clone());
            self.source.settle(numbers, settlement).await.map_err(of_source)?;
        }
        if count > 0 {
            self.window = self.window.saturating_add(count);
            self.route.report(Report::Moved { confirmed: count, pending: self.ledger.pending() });
            self.recover();
        }
        if is_refusing {
            let why = "the target refuses messages: it is full, or has no queue for them";
            return self.reopen(Kind::Connection.fault(why));
        }
        Ok(())
    }

    fn recover(&mut self) {
        if std::mem::take(&mut self.failures) > 0 {
            self.route.report(Report::Connected);
        }
    }

    fn reopen(&mut self, fault: Fault) -> Result<()> {
        if !self.terms.retries(&fault) {
            return Err(fault.into());
        }
        self.route.report(Report::Held(&fault));
        self.route.report(Report::Moved { confirmed: 0, pending: self.ledger.pending() });
        self.ledger.take_all_back();
        let (route, wait) = (self.route, self.terms.back_off.after(self.failures));
        let old = std::mem::replace(&mut self.outlet, Outlet::Reopening(Box::pin(std::future::pending())));
        self.outlet = Outlet::Reopening(Box::pin(async move {
            tokio::join!(sleep(wait), close(old));
            route.target().await
        }));
        (self.window, self.failures) = (1, self.failures.saturating_add(1));
        Ok(())
    }

    async fn relay(&mut self, stop: &mut watch::Receiver<bool>) -> Result<()> {
        let limit = self.route.remaining();
        // The deadline is for the next delivery, or at a stop for the last one.
        let (route, mut ending) = (self.route, Ok(()));
        let idle_deadline = move || route.idle().map(|idle| Instant::now() + idle);
        let (mut deadline, mut is_stopping, mut has_ended) = (idle_deadline(), false, false);
        loop {
            let unfit = self.feed();
            if let Some((number, why)) = &unfit {
                self.reject(*number, why).await?;
            }
            has_ended |= self.ledger.received() >= limit;
            let is_empty = self.ledger.pending() == 0;
            // What a target that is away cannot take stays with the source.
            if has_ended && is_empty || is_stopping && matches!(self.outlet, Outlet::Reopening(_)) {
                return ending;
            }
            let room = !has_ended && self.ledger.bytes() < self.terms.buffer_bytes;
            let is_timed = !has_ended && deadline.is_some() && (is_empty || is_stopping);
            tokio::select! {
                () = stopped(stop), if !is_stopping => {
                    self.source.cancel();
                    (is_stopping, deadline) = (true, Some(Instant::now() + SETTLE_PATIENCE));
                }
                news = self.outlet.next() => match news {
                    Ok(News::Answers(answers)) => self.take_answers(answers).await?,
                    Ok(News::Reopened(target)) => {
                        self.outlet = Outlet::Open(Courier::new(target));
                        if is_empty {
                            self.recover();
                        }
                    }
                    Err(error) => self.reopen(Fault::of(&error.context("the target")))?,
                },
                arrival = self.source.receive(), if room => {
                    let Arrival { messages, then } = arrival.map_err(of_source)?;
                    self.ledger.add(messages.finish(), limit - self.ledger.received());
                    match then.filter(|_| self.ledger.received() < limit) {
                        // Those before it are moved first.
                        Some(Break::Unfit(why)) if !self.terms.rejects => {
                            (has_ended, ending) = (true, Err(unmovable(&why)));
                        }
                        Some(Break::Unfit(why)) => {
                            let number = self.ledger.skip().start;
                            self.reject(number, &why).await?;
                        }
                        Some(Break::End) => has_ended = true,
                        None => {}
                    }
                }
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if is_timed => has_ended = true,
                // More may be ready to send, but a row of costly rejections must not starve the heartbeats.
                () = tokio::task::yield_now(), if unfit.is_some() => {}
            }
            if !is_stopping {
                deadline = idle_deadline();
            }
        }
    }
}

fn unmovable(why: &str) -> Error {
    Kind::Unmovable.fault(format!("a message cannot be moved: {why}")).into()
}

/// Whether the cause lasts shows when the source is opened again.
fn of_source(error: Error) -> Error {
    let Fault { kind, text, .. } = Fault::of(&error.context("the source"));
    if kind == Kind::Unmovable { kind } else { Kind::Connection }.fault(text).into()
}

async fn close<T: Target>(outlet: Outlet<'_, T>) {
    if let Outlet::Open(target) = outlet {
        target.close().await;
    }
}

/// Never, once the sender is gone.
async fn stopped(stop: &mut watch::Receiver<bool>) {
    if stop.wait_for(|stop| *stop).await.is_err() {
        std::future::pending().await
    }
}

/// The target comes first, so that nothing is taken from the source while it is missing.
async fn open<R: Route>(route: &R) -> Result<(R::Target, R::Source)> {
    let target = route.target().await.map_err(|error| error.context("the target"))?;
    match route.source().await {
        Ok(source) => Ok((target, source)),
        Err(error) => {
            target.close().await;
            Err(error.context("the source"))
        }
    }
}

async fn attempt<R: Route>(
    route: &R,
    terms: &Terms,
    stop: &mut watch::Receiver<bool>,
    failures: &mut u32,
) -> Result<(), Fault> {
    let (target, source) = tokio::select! {
        biased;
        () = stopped(stop) => return Ok(()),
        ends = open(route) => ends.map_err(|error| Fault::of(&error))?,
    };
    *failures = 0;
    route.report(Report::Connected);
    let (outlet, ledger) = (Outlet::Open(Courier::new(target)), Ledger::default());
    let mut run = Run { route, terms, source, outlet, ledger, window: u64::MAX, failures: 0 };
    let outcome = run.relay(stop).await;
    let (closed, ()) = tokio::join!(run.source.close(), close(run.outlet));
    let closed = closed.map_err(|error| Kind::Connection.fault(format!("the last acknowledgements: {error:#}")).into());
    outcome.and(closed).map_err(|error| Fault::of(&error))
}

/// Runs until it is stopped, idle or through its messages, and starts over for as long as that may help.
pub async fn keep_running(route: &impl Route, terms: &Terms, mut stop: watch::Receiver<bool>) -> Result<(), Fault> {
    let mut failures = 0;
    loop {
        match attempt(route, terms, &mut stop, &mut failures).await {
            Err(fault) if terms.retries(&fault) => route.report(Report::Lost(&fault)),
            outcome => return outcome,
        }
        tokio::select! {
            () = stopped(&mut stop) => return Ok(()),
            () = sleep(terms.back_off.after(failures)) => failures = failures.saturating_add(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_the_longest() {
        let back_off = BackOff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };
        let waits = [0, 1, 2, 3, 4, 5, u32::MAX].map(|failures| back_off.after(failures).as_secs());
        assert_eq!(waits, [1, 2, 4, 8, 16, 30, 30]);
    }
}
