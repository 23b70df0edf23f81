//! Each checker accepts a history that is merely unlucky, and rejects the smallest one that breaks its promise.

use super::Verdict::{Invalid, Unknown, Valid};
use super::messages::Log;
use super::{claims, liveness, streams, topology};
use crate::history::{Action, Op, Outcome, Process, Reader, SECOND, Step};

const QUEUES: &[&str] = &["q"];

fn op(process: u64, start: u64, end: u64, action: Action) -> Op {
    let process = Process { id: process, ..Process::default() };
    Op { start: start * SECOND, end: end * SECOND, process, action, outcome: Outcome::Ok }
}

fn unknown(op: Op) -> Op {
    Op { outcome: Outcome::Unknown(String::new()), ..op }
}

fn failed(op: Op) -> Op {
    Op { outcome: Outcome::Fail(String::new()), ..op }
}

fn publish(id: u64) -> Op {
    op(1, 0, 1, Action::Publish { queue: "q", id, delay: 5 * SECOND })
}

fn deliver(id: u64, redelivered: bool) -> Op {
    op(2, 6, 6, Action::Deliver { queue: "q", id: Some(id), redelivered })
}

fn drain() -> Op {
    op(0, 9, 9, Action::Drain { queue: "q" })
}

fn step(start: u64, end: u64, step: Step) -> Op {
    op(0, start, end, Action::Topology { key: 0, step })
}

#[test]
fn only_a_confirmed_message_of_a_drained_queue_can_be_lost() {
    let verdict = |second, drain| Log::new(&[publish(1), second, deliver(1, false), drain], QUEUES).lost().verdict();
    assert_eq!(verdict(publish(2), drain()), Invalid);
    assert_eq!(verdict(unknown(publish(2)), drain()), Valid);
    assert_eq!(verdict(publish(2), unknown(drain())), Unknown);
}

#[test]
fn a_delivery_needs_a_publish() {
    let verdict = |id| Log::new(&[unknown(publish(1)), deliver(id, false)], QUEUES).phantoms().verdict();
    assert_eq!([verdict(1), verdict(2)], [Valid, Invalid]);
}

#[test]
fn only_what_an_earlier_consumer_held_may_be_overtaken() {
    let verdict = |first_consumer, flagged| {
        let subscribe = op(first_consumer, 2, 2, Action::Subscribe { queue: "q" });
        Log::new(&[publish(1), publish(2), subscribe, deliver(2, false), deliver(1, flagged)], QUEUES).order().verdict()
    };
    assert_eq!([verdict(3, true), verdict(3, false), verdict(2, true)], [Valid, Invalid, Invalid]);
}

#[test]
fn a_repeat_needs_its_flag() {
    let verdict = |flagged| Log::new(&[publish(1), deliver(1, true), deliver(1, flagged)], QUEUES).repeats().verdict();
    assert_eq!([verdict(true), verdict(false)], [Valid, Invalid]);
}

#[test]
fn a_second_copy_shows_in_the_count_even_when_it_is_flagged() {
    let verdict = |messages| {
        let count = op(3, 2, 2, Action::Count { queue: "q", messages });
        Log::new(&[publish(1), count, deliver(1, true), deliver(1, true), drain()], QUEUES).stored_twice().verdict()
    };
    assert_eq!([verdict(1), verdict(2)], [Valid, Invalid]);
}

#[test]
fn a_delay_counts_from_the_start_of_the_publish() {
    let verdict = |at| Log::new(&[publish(1), Op { end: at * SECOND, ..deliver(1, false) }], QUEUES).early().verdict();
    assert_eq!([verdict(5), verdict(4)], [Valid, Invalid]);
}

/// The promises that are broken by these reads of a stream, after one reader has had messages 10 and 11.
fn broken_by(reads: &[(Reader, u64, u64, bool, bool)]) -> Vec<String> {
    let read = |process, (reader, offset, id, redelivered, acknowledged)| {
        op(process, 1, 1, Action::Read { stream: "q", reader, offset, id: Some(id), redelivered, acknowledged })
    };
    let whole = [0, 1].map(|offset| read(2, (Reader::From(0), offset, 10 + offset, false, true)));
    let ops = Vec::from_iter(whole.into_iter().chain(reads.iter().map(|each| read(3, *each))).chain([drain()]));
    streams::check(&ops).into_iter().filter(|found| found.verdict() == Invalid).map(|found| found.promise).collect()
}

#[test]
fn each_promise_of_streams_is_broken_by_its_own_history() {
    let [first, second] = [0, 1].map(|offset| (Reader::Group, offset, 10 + offset, false, true));
    assert!(broken_by(&[(Reader::Group, 1, 11, true, true), second, first]).is_empty());
    assert_eq!(broken_by(&[first, (Reader::Group, 1, 12, false, true)]), ["all readers agree on every offset"]);
    assert_eq!(broken_by(&[first, second, (Reader::Group, 2, 11, false, true)]), ["no publish is stored twice"]);
    assert_eq!(broken_by(&[first, second, (Reader::From(0), 1, 11, false, true)]), ["readers skip nothing"]);
    assert_eq!(broken_by(&[(Reader::Group, 0, 10, false, false), second]), ["groups skip nothing"]);
    assert_eq!(broken_by(&[first, second, second]), ["every repeat is flagged"]);
}

#[test]
fn a_former_holder_may_receive_late_but_not_what_was_sent_after_the_takeover() {
    let hold = |process, start, end| op(process, start, end, Action::Hold { claim: "q" });
    let verdict = |sent| claims::one_holder(&[hold(1, 0, 1), hold(2, 4, 5), hold(1, sent, 9)]).verdict();
    assert_eq!([verdict(3), verdict(6)], [Valid, Invalid]);
}

#[test]
fn a_bind_may_miss_a_queue_only_until_its_declare_is_acknowledged() {
    let verdict = |at| topology::check(&[step(0, 2, Step::Declare), failed(step(at, 4, Step::Bind))])[0].verdict();
    assert_eq!([verdict(1), verdict(3)], [Valid, Invalid]);
}

#[test]
fn a_publish_may_ignore_only_a_change_that_is_not_acknowledged() {
    let verdict = |unbind| {
        let ops = [step(0, 1, Step::Declare), step(2, 3, Step::Bind), unbind, step(6, 7, Step::PublishToBinding)];
        topology::check(&ops)[1].verdict()
    };
    assert_eq!(verdict(step(4, 5, Step::Unbind)), Invalid);
    assert_eq!(verdict(step(4, 8, Step::Unbind)), Valid);
    assert_eq!(verdict(unknown(step(4, 5, Step::Unbind))), Valid);
}

#[test]
fn a_late_recovery_counts_only_on_a_machine_with_cpu_to_spare() {
    let verdict = |took, starved| liveness::recovery(&[op(0, 0, took, Action::Recover { starved })]).verdict();
    assert_eq!([verdict(10, true), verdict(11, false), verdict(11, true)], [Valid, Invalid, Unknown]);
}

#[test]
fn a_slow_bind_may_owe_its_success_to_a_declare_that_began_after_a_publish() {
    let returned = |at| Op { outcome: Outcome::Fail("returned".into()), ..step(at, at + 1, Step::PublishToQueue) };
    let verdict = |at| topology::check(&[step(1, 9, Step::Bind), step(4, 5, Step::Declare), returned(at)])[1].verdict();
    assert_eq!([verdict(2), verdict(6)], [Valid, Invalid]);
}
