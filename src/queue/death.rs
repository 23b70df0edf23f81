//! Messages that leave a queue without an acknowledgement, and the dead letters that they become.

use std::ops::Range;

use super::{Arrival, Context, Effect, MessageId, Overflow, Queue, Sender, Tally, run_at};
use crate::message::{ChunkBuilder, Death, Message, Reason};

/// The work of one step, in bytes copied. It takes a millisecond or two, and then other queues have their turn.
const STEP_BYTES: usize = if cfg!(test) { 32 << 10 } else { 1 << 20 };
const RUN_COST: usize = 8 << 10;
const LETTER_COST: usize = 512;
const LETTERS_BYTES: usize = 256 << 10;

/// How far a queue may outgrow a `drop-head` limit while consumers wait for the disk to let them take the excess.
const SLACK: Tally = Tally { messages: 100_000, body_bytes: 16 << 20 };

/// A stream with a limit beyond this drops whole runs, which it need not read.
const COARSE_BYTES: u64 = 64 << 20;

/// A bounded amount of work, and the dead letters that it has made so far.
#[derive(Default)]
pub(super) struct Step {
    cost: usize,
    /// There was more to do than the step allowed.
    pub cut_short: bool,
    letters: ChunkBuilder,
    durable: bool,
    sender: Sender,
}

impl Step {
    pub fn spent() -> Self {
        Self { cost: STEP_BYTES, ..Self::default() }
    }

    /// Asks leave for work on one more run.
    pub fn proceed(&mut self) -> bool {
        self.cut_short = self.cost >= STEP_BYTES;
        self.cost += RUN_COST;
        !self.cut_short
    }

    /// Counts work that has been done. Returns whether more may be.
    pub fn spend(&mut self, cost: usize) -> bool {
        self.cost += cost;
        self.cut_short = self.cost >= STEP_BYTES;
        !self.cut_short
    }

    pub fn has_worked(&self) -> bool {
        self.cost > 0
    }

    pub fn finish(&mut self, context: &mut Context) {
        if self.letters.count() > 0 {
            let arrival = Arrival::new(std::mem::take(&mut self.letters).finish(), self.durable, context);
            context.effects.push(Effect::Forward(Arrival { sender: self.sender, ..arrival }));
        }
    }
}

impl Queue {
    /// Whether messages that consumers have given up are still to be buried. Until then the journal has them live.
    pub fn has_dying(&self) -> bool {
        !self.dying.is_empty()
    }

    pub(super) fn bury_dying(&mut self, step: &mut Step, context: &mut Context) {
        while let Some((ids, reason)) = self.dying.pop_front_if(|_| step.proceed()) {
            self.bury(ids, reason, step, context);
        }
    }

    /// Enforces `drop-head`. Consumers that are `blocked` get to take their share first.
    pub(super) fn drop_head(&mut self, blocked: bool, step: &mut Step, context: &mut Context) {
        if self.config.overflow != Overflow::DropHead {
            return;
        }
        let limit = self.config.limit();
        let coarse = self.is_stream() && limit.body_bytes > COARSE_BYTES;
        while self.ready_tally.saturating_sub(if blocked { SLACK } else { Tally::default() }).exceeds(limit)
            && step.proceed()
            && let Some(mut ids) = self.next_in_line(context)
        {
            let excess = self.ready_tally.saturating_sub(limit);
            let run = run_at(&mut self.runs, ids.start).expect("the run was just found");
            // A run that is dropped whole is not read.
            if !coarse && (ids.end - ids.start < run.record.live.messages || run.record.live.exceeds(excess)) {
                self.fetch_sizes(ids.start, context);
                let run = run_at(&mut self.runs, ids.start).expect("the run was just found");
                let least = (ids.start + excess.messages.max(1)).min(ids.end);
                ids.end =
                    (least..ids.end).find(|end| !excess.exceeds(run.tally(&(ids.start..*end)))).unwrap_or(ids.end);
            }
            self.take_ready(&ids, context);
            self.count_turns(&ids);
            self.bury(ids, Reason::MaxLength, step, context);
        }
    }

    pub(super) fn writes_letters(&self) -> bool {
        self.config.dead_letter_exchange.is_some() && !self.is_stream() || self.id.is_delays()
    }

    /// Ends messages of one run that have been taken out.
    pub(super) fn bury(&mut self, ids: Range<MessageId>, reason: Reason, step: &mut Step, context: &mut Context) {
        if self.writes_letters() {
            let chunk = self.fetch(ids.start, context);
            let run = run_at(&mut self.runs, ids.start).expect("a run with messages out is in memory");
            let (indexes, sender, durable) = (run.indexes(&ids), run.record.sender, run.is_durable());
            let annotated = run.record.annotated(&chunk, &indexes).map(|chunk| (0..chunk.count(), chunk));
            let (indexes, chunk) = annotated.unwrap_or((indexes, chunk));
            for message in chunk.messages(indexes) {
                // As in RabbitMQ, a message that the queue could never keep is dropped for that before it can expire.
                let too_much =
                    Tally { messages: 1, body_bytes: message.body.len() as u64 }.exceeds(self.config.limit());
                let dropped = reason == Reason::Expired && too_much && self.config.overflow == Overflow::DropHead;
                let reason = if dropped { Reason::MaxLength } else { reason };
                self.write_letter(&message, reason, sender, durable, step, context);
            }
        }
        self.discard(ids);
    }

    pub(super) fn write_letter(
        &self,
        message: &Message<'_>,
        reason: Reason,
        sender: Sender,
        durable: bool,
        step: &mut Step,
        context: &mut Context,
    ) {
        let (again, rekeyed) = (sender.is_dead_letter(), sender == Sender::DeadLetter { rekeyed: true });
        let sender = match self.id.is_delays() {
            true => Sender::Delay,
            false => Sender::DeadLetter { rekeyed: rekeyed || self.config.dead_letter_routing_key.is_some() },
        };
        if (step.durable, step.sender) != (durable, sender) || step.letters.size() >= LETTERS_BYTES {
            step.finish(context);
        }
        (step.durable, step.sender) = (durable, sender);
        step.cost += LETTER_COST + message.stored_size();
        if self.id.is_delays() {
            step.letters.push(message);
        } else if let Some(exchange) = &self.config.dead_letter_exchange {
            let seconds = context.now / 1000;
            step.letters.push(&Message {
                exchange: exchange.as_bytes(),
                routing_key: self.config.dead_letter_routing_key.as_deref().map_or(message.routing_key, str::as_bytes),
                properties: &Death { queue: &self.config.name, reason, seconds, again, rekeyed }.record(message),
                body: message.body,
            });
        }
    }
}
