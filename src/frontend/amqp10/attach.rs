//! Attaching a link: the operations that it takes, one after another, and the answer.

use std::borrow::Cow;

use fe2o3_amqp_types::definitions::{self, ReceiverSettleMode, SenderSettleMode};
use fe2o3_amqp_types::messaging::{
    DistributionMode, Outcome as DefaultOutcome, Released, TargetArchetype, TerminusDurability, TerminusExpiryPolicy,
};
use fe2o3_amqp_types::performatives::Attach;
use fe2o3_amqp_types::primitives::{Array, Symbol};

use super::address::Address;
use super::connection::Connection;
use super::fault::{Fault, Result, fault};
use super::filters;
use super::incoming::Incoming;
use super::link::{Link, LinkId, Phase, Role};
use super::outgoing::{Outgoing, modified};
use crate::broker::{Completion, Consume, Flags, REPLY_TO};
use crate::ids::Name;
use crate::message::amqp10::{QUEUES, quote};
use crate::message::{Table, TableRef};
use crate::queue::Outcome;

const VOLATILE: &str = "rabbitmq:volatile-queue";

enum Step {
    Open,
    /// Unless it exists.
    Declare {
        durable: bool,
    },
    DeclareTemporary,
    Bind {
        exchange: String,
        key: String,
    },
    CheckTarget,
    SelectConfirms,
    Consume(Table),
}

pub struct Setup {
    attach: Attach,
    /// The next one is last.
    steps: Vec<Step>,
    /// The name that a declare or a consumer goes by.
    queue: Name,
    refusal: Option<Fault>,
}

fn names(capabilities: &Option<Array<Symbol>>) -> Vec<&str> {
    capabilities.iter().flat_map(|all| &all.0).map(|name| name.0.as_str()).collect()
}

fn queue_address(queue: &str) -> Option<String> {
    Some(format!("{QUEUES}{}", quote(queue)))
}

impl Setup {
    fn plan_incoming(&mut self, incoming: &mut Incoming) -> Result<()> {
        let Some(TargetArchetype::Target(target)) = self.attach.target.as_deref() else {
            return Err(fault!(
                AmqpError::NotImplemented,
                "a sender needs a target, and transactions are not supported"
            ));
        };
        let address = target.address.as_deref().filter(|address| !target.dynamic && !address.is_empty());
        let address = address.map(|address| Address::parse(address, &names(&target.capabilities))).transpose()?;
        incoming.address = address.map(Address::into_owned);
        match &incoming.address {
            Some(Address::Management) => {
                incoming.pair = self.attach.name.as_str().into();
                return Ok(());
            }
            Some(Address::Queue { name, made_if_missing: true }) => {
                self.queue = (&**name).into();
                self.steps.push(Step::Declare { durable: target.durable != TerminusDurability::None });
            }
            _ if target.dynamic => self.steps.push(Step::DeclareTemporary),
            _ => {}
        }
        incoming.confirms = self.attach.snd_settle_mode != SenderSettleMode::Settled;
        self.steps.push(Step::CheckTarget);
        self.steps.extend(incoming.confirms.then_some(Step::SelectConfirms));
        Ok(())
    }

    fn plan_outgoing(&mut self, outgoing: &mut Outgoing) -> Result<()> {
        let source = self
            .attach
            .source
            .as_deref()
            .ok_or_else(|| fault!(AmqpError::NotFound, "no link can be resumed, so a receiver needs a source"))?;
        let (capabilities, durable) = (names(&source.capabilities), source.durable != TerminusDurability::None);
        if source.distribution_mode == Some(DistributionMode::Copy) {
            return Err(fault!(AmqpError::NotImplemented, "browsing is not supported over AMQP 1.0"));
        }
        outgoing.presettled = self.attach.snd_settle_mode == SenderSettleMode::Settled;
        outgoing.max_size = self.attach.max_message_size.filter(|size| *size > 0).unwrap_or(u64::MAX);
        outgoing.default_outcome = match &source.default_outcome {
            Some(DefaultOutcome::Accepted(_)) => Outcome::Ack,
            Some(DefaultOutcome::Rejected(_)) => Outcome::Reject,
            Some(DefaultOutcome::Modified(how)) => {
                modified(how.delivery_failed == Some(true), how.undeliverable_here == Some(true))
            }
            _ => Outcome::Requeue,
        };
        let address =
            (!source.dynamic).then(|| Address::parse(source.address.as_deref().unwrap_or_default(), &capabilities));
        match address.transpose()? {
            None if capabilities.contains(&VOLATILE) => self.queue = REPLY_TO.into(),
            None => self.steps.push(Step::DeclareTemporary),
            Some(Address::Management) => {
                (outgoing.pair, outgoing.presettled) = (Some(self.attach.name.as_str().into()), true);
                return Ok(());
            }
            Some(Address::Queue { name, made_if_missing }) => {
                self.queue = (&*name).into();
                self.steps.extend(made_if_missing.then_some(Step::Declare { durable }));
            }
            Some(Address::Shared { address, .. }) => self.queue = (&*address).into(),
            Some(Address::Exchange { .. }) if durable => {
                return Err(fault!(AmqpError::NotImplemented, "durable subscriptions are not supported: bind a queue"));
            }
            Some(Address::Exchange { name, key }) => {
                let (exchange, key) = (name.into(), key.unwrap_or_default().into());
                self.steps.extend([Step::DeclareTemporary, Step::Bind { exchange, key }]);
            }
        }
        self.steps.push(Step::Consume(filters::arguments(source.filter.as_ref(), self.attach.properties.as_ref())?));
        Ok(())
    }
}

impl Connection {
    pub fn attach(&mut self, channel: u16, attach: Attach) -> Result<()> {
        let (handle, max) = (attach.handle.0, self.line.client.broker().settings.channel_max);
        if self.links.len() >= max.into() {
            return Err(fault!(AmqpError::ResourceLimitExceeded, "a connection has at most {max} links"));
        }
        let session = self.sessions.get_mut(&channel).expect("the caller found the session");
        if session.handles.contains_key(&handle) {
            return Err(fault!(SessionError::HandleInUse, "the handle {handle} is in use"));
        }
        let free =
            (1..=LinkId::MAX).map(|step| self.last_link.wrapping_add(step)).find(|id| !self.links.contains_key(id));
        let id = free.expect("there are fewer links than numbers");
        let mut setup = Box::new(Setup { attach, steps: vec![Step::Open], queue: Name::default(), refusal: None });
        let mut role = match setup.attach.role {
            definitions::Role::Sender => {
                Role::Incoming(Incoming::new(setup.attach.initial_delivery_count.unwrap_or(0)))
            }
            definitions::Role::Receiver => Role::Outgoing(Outgoing::default()),
        };
        let planned = match &mut role {
            _ if setup.attach.unsettled.as_ref().is_some_and(|deliveries| !deliveries.is_empty()) => {
                Err(fault!(AmqpError::NotImplemented, "unsettled deliveries cannot be resumed"))
            }
            Role::Incoming(incoming) => setup.plan_incoming(incoming),
            Role::Outgoing(outgoing) => setup.plan_outgoing(outgoing),
        };
        setup.refusal = planned.err();
        setup.steps.reverse();
        session.handles.insert(handle, id);
        self.links.insert(id, Link { channel, handle, role, phase: Phase::Attached, temporary: None, detached: None });
        self.last_link = id;
        self.set_up(id, setup, Ok(Completion::Done));
        Ok(())
    }

    /// Takes the result of a step, and begins the next.
    pub fn set_up(&mut self, id: LinkId, mut setup: Box<Setup>, result: crate::error::Result<Completion>) {
        let link = self.links.get_mut(&id).expect("the caller found the link");
        match result {
            Ok(Completion::Queue(name, _)) if setup.queue.is_empty() => {
                if let Role::Incoming(incoming) = &mut link.role {
                    incoming.address =
                        Some(Address::Queue { name: Cow::Owned(name.to_string()), made_if_missing: false });
                }
                (link.temporary, setup.queue) = (Some(name.clone()), name);
            }
            Ok(_) => {}
            Err(error) => setup.refusal = Some(error.into()),
        }
        while setup.refusal.is_none()
            && let Some(step) = setup.steps.pop()
        {
            match self.take_step(id, step, &setup.queue) {
                Ok(true) => return self.wait_for(id, Some(Phase::Attaching(setup))),
                Ok(false) => {}
                Err(fault) => setup.refusal = Some(fault),
            }
        }
        self.answer_attach(id, *setup);
    }

    /// Returns whether a completion follows.
    fn take_step(&mut self, id: LinkId, step: Step, queue: &Name) -> Result<bool> {
        let (link, none) = (self.links.get_mut(&id).expect("the caller found the link"), TableRef::default());
        let mut session = self.line.client.session(id);
        match (step, &mut link.role) {
            (Step::Open, _) => session.open(),
            (Step::Declare { .. }, _) if session.check_queue_exists(queue).is_ok() => return Ok(false),
            (Step::Declare { durable }, _) => {
                session.declare_queue(queue, Flags { durable, auto_delete: false, restricted: false }, none)?;
            }
            (Step::DeclareTemporary, _) => {
                session.declare_queue("", Flags { durable: false, auto_delete: false, restricted: true }, none)?;
            }
            (Step::Bind { exchange, key }, _) => session.bind_queue(true, queue, &exchange, &key, none)?,
            (Step::SelectConfirms, _) => session.select_confirms()?,
            (Step::CheckTarget, Role::Incoming(Incoming { address: Some(address), .. })) => {
                let (exchange, key) = address.route(|| Ok(None))?;
                session.check_exchange(exchange)?;
                if let Address::Queue { name, .. } = &*address {
                    session.check_queue_exists(name)?;
                }
                return Ok(session.reach(exchange.as_bytes(), key.as_bytes())?);
            }
            (Step::Consume(arguments), Role::Outgoing(outgoing)) => {
                outgoing.queue = queue.clone();
                session.limit_by_credit();
                session.consume(Consume {
                    queue,
                    tag: "",
                    no_ack: outgoing.presettled,
                    exclusive: false,
                    arguments: arguments.view(),
                })?;
            }
            (Step::CheckTarget | Step::Consume(_), _) => return Ok(false),
        }
        Ok(true)
    }

    /// A refusal is an `attach` without our terminus, and then a `detach` with the reason.
    fn answer_attach(&mut self, id: LinkId, Setup { mut attach, queue, refusal, .. }: Setup) {
        let link = self.links.get_mut(&id).expect("the caller found the link");
        let reply_address = self.line.client.session(id).reply_address();
        let (channel, paired) =
            (link.channel, attach.properties.take().filter(|all| all.contains_key(&Symbol::from("paired"))));
        (attach.unsettled, attach.incomplete_unsettled, attach.properties) = (None, false, paired);
        (attach.offered_capabilities, attach.desired_capabilities) = (None, None);
        match &link.role {
            Role::Incoming(_) => {
                (attach.role, attach.rcv_settle_mode) = (definitions::Role::Receiver, ReceiverSettleMode::First);
                attach.max_message_size = Some(self.line.client.broker().settings.max_message_size.0);
                attach.initial_delivery_count = None;
                attach.target.take_if(|_| refusal.is_some());
                if let Some(TargetArchetype::Target(target)) = attach.target.as_deref_mut()
                    && target.dynamic
                {
                    (target.address, target.expiry_policy) = (queue_address(&queue), TerminusExpiryPolicy::LinkDetach);
                    (target.durable, target.dynamic_node_properties) = (TerminusDurability::None, None);
                }
            }
            Role::Outgoing(outgoing) => {
                (attach.role, attach.initial_delivery_count) = (definitions::Role::Sender, Some(0));
                attach.snd_settle_mode = match attach.snd_settle_mode {
                    _ if outgoing.presettled => SenderSettleMode::Settled,
                    asked => asked,
                };
                attach.source.take_if(|_| refusal.is_some());
                if let Some(source) = attach.source.as_deref_mut() {
                    source.default_outcome.get_or_insert(DefaultOutcome::Released(Released {}));
                    if source.dynamic {
                        source.address = queue_address(&reply_address.unwrap_or(queue));
                        (source.durable, source.expiry_policy) =
                            (TerminusDurability::None, TerminusExpiryPolicy::LinkDetach);
                        source.dynamic_node_properties = None;
                    }
                }
            }
        }
        let flow = match &mut link.role {
            Role::Incoming(incoming) if refusal.is_none() => Some(incoming.renew(link.handle)),
            _ => None,
        };
        self.send(channel, attach);
        if let Some(session) = self.sessions.get_mut(&channel).filter(|_| flow.is_some()) {
            session.put_flow(self.line.out.tail(), channel, flow);
        }
        if let Some(fault) = refusal {
            tracing::debug!("refusing a link: {:?}", fault.text);
            self.wait_for(id, None);
            self.close_link(id, Some(fault));
        }
    }
}
