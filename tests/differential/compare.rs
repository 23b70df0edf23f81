//! Runs a sequence on both brokers in lockstep, and shrinks one that tells them apart.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use crate::differences::Situation;
use crate::step::Step;
use crate::subject::{Subject, View};
use crate::support::Endpoint;

/// Neither broker says when the effects of a step are over, so a run waits. A quick run that sees a difference may
/// only have gone on too early, and a careful one decides.
#[derive(Clone, Copy)]
pub struct Pace {
    /// How long views that agree must stay unchanged.
    quiet: Duration,
    /// How long views that differ get to agree.
    patience: Duration,
    short_ttl: Duration,
}

impl Pace {
    pub const QUICK: Self = Self::of_millis(15, 1000, 100);
    pub const CAREFUL: Self = Self::of_millis(120, 2500, 400);

    const fn of_millis(quiet: u64, patience: u64, short_ttl: u64) -> Self {
        let millis = Duration::from_millis;
        Self { quiet: millis(quiet), patience: millis(patience), short_ttl: millis(short_ttl) }
    }
}

pub struct Mismatch {
    /// After the last, the views differed.
    pub steps: Vec<Step>,
    /// `None` if a broker broke the protocol, closed the connection or hung.
    views: Option<[View; 2]>,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| writeln!(f, "  {step}"))?;
        let Some([leveret, rabbitmq]) = &self.views else {
            return writeln!(f, "  a broker failed; see the panic above");
        };
        for (name, own, other) in [("Leveret", leveret, rabbitmq), ("RabbitMQ", rabbitmq, leveret)] {
            let (own, other) = (own.lines(), other.lines());
            let alike = own.iter().zip(&other).take_while(|(own, other)| own == other).count();
            writeln!(f, "  {name}, from the first difference on:")?;
            own[alike..].iter().try_for_each(|line| writeln!(f, "    {line}"))?;
        }
        Ok(())
    }
}

/// An empty vhost of the same name on Leveret and on RabbitMQ.
pub struct Pair(pub [Endpoint; 2]);

impl Pair {
    /// Returns the number of steps that were taken.
    pub fn run(&self, steps: &[Step], pace: Pace) -> Result<usize, Box<Mismatch>> {
        let mut subjects = self.0.each_ref().map(|vhost| Subject::connect(vhost, pace.short_ttl.as_millis() as u64));
        let (mut taken, mut agreed) = (Vec::<Step>::new(), Some(true));
        for step in steps {
            let Some(step) = Situation { steps, view: &subjects[1].view, held: subjects[1].held() }.steer(step.clone())
            else {
                continue;
            };
            taken.push(step.clone());
            let expiry = if taken.iter().any(Step::has_short_ttl) { pace.short_ttl * 3 / 2 } else { Duration::ZERO };
            let agrees = catch_unwind(AssertUnwindSafe(|| {
                subjects.iter_mut().for_each(|subject| subject.take(&step));
                match step.touches_queues() {
                    true => settle(&mut subjects, pace.quiet + expiry, pace.patience),
                    false => subjects[0].view == subjects[1].view,
                }
            }));
            agreed = agrees.ok();
            if agreed != Some(true) {
                break;
            }
        }
        let views = agreed.map(|_| subjects.each_ref().map(|subject| subject.view.clone()));
        subjects.into_iter().for_each(Subject::clean_up);
        if agreed == Some(true) { Ok(taken.len()) } else { Err(Mismatch { steps: taken, views }.into()) }
    }

    /// Drops steps, in ever smaller runs, and then their details, for as long as some difference remains.
    pub fn shrink(&self, mut smallest: Box<Mismatch>, time: Duration) -> Box<Mismatch> {
        let deadline = Instant::now() + time;
        let attempt = |steps: Vec<Step>| (Instant::now() < deadline).then(|| self.run(&steps, Pace::QUICK).err())?;
        let mut span = smallest.steps.len();
        while span > 1 {
            span = span.div_ceil(2);
            let mut end = smallest.steps.len();
            while end > 0 {
                let start = end.saturating_sub(span);
                let rest = [&smallest.steps[..start], &smallest.steps[end..]].concat();
                smallest = attempt(rest).unwrap_or(smallest);
                end = start.min(smallest.steps.len());
            }
        }
        let mut place = 0;
        while let Some(step) = smallest.steps.get(place) {
            let with = |simpler| [&smallest.steps[..place], &[simpler], &smallest.steps[place + 1..]].concat();
            match step.simplifications().into_iter().map(with).find_map(attempt) {
                Some(smaller) => smallest = smaller,
                None => place += 1,
            }
        }
        smallest
    }
}

/// Watches until the views have stopped changing. Returns whether they agree.
fn settle(subjects: &mut [Subject<'_>; 2], quiet: Duration, patience: Duration) -> bool {
    let (mut last, mut changed, began) = (None, Instant::now(), Instant::now());
    loop {
        subjects.iter_mut().for_each(Subject::observe);
        let views = subjects.each_ref().map(|subject| subject.view.clone());
        let (agree, steady) = (views[0] == views[1], last.as_ref() == Some(&views));
        if steady && (agree || changed.elapsed() > patience) {
            return agree;
        }
        if began.elapsed() > 10 * patience {
            return false;
        }
        if !steady {
            (last, changed) = (Some(views), Instant::now());
        }
        std::thread::sleep(quiet.max(changed.elapsed() / 2));
    }
}
