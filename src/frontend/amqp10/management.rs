//! RabbitMQ's management link: HTTP-like requests, by which its AMQP 1.0 clients declare queues and exchanges.

use std::borrow::Cow;
use std::sync::Arc;

use base64::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::connection::Connection;
use super::fault::fault;
use super::link::{Link, LinkId, Phase, Role};
use crate::broker::{Completion, Flags};
use crate::error::{Code, Error, Result, refusal, refuse};
use crate::message::amqp10::code::*;
use crate::message::amqp10::{Sections, Value, put_table, quote, section, to_table, unquote, write};
use crate::message::{Field, Malformed, Table, TableRef};
use crate::queue::Status;
use crate::topology::{Binding, Destination, ExchangeKind};

pub struct Request {
    /// Its message id, encoded.
    id: Vec<u8>,
    /// It declares something, so a failed precondition is a conflict.
    declares: bool,
    creates: bool,
}

/// The two ends of bindings, and their key.
struct Ends<'a> {
    source: Cow<'a, str>,
    destination: Cow<'a, str>,
    to_queue: bool,
    key: Cow<'a, str>,
}

fn bad(cause: Malformed) -> Error {
    refusal!(SyntaxError, "bad request: {cause}")
}

fn name(part: &str) -> Result<Cow<'_, str>> {
    let name = unquote(part).filter(|name| !name.is_empty() && !name.contains(['\r', '\n']));
    name.ok_or_else(|| refusal!(SyntaxError, "bad name '{part:.255}': it must be one line of 1 to 255 bytes"))
}

/// The body of a request.
struct Fields(Table);

impl Fields {
    fn read(body: Value<'_>, known: &[&str]) -> Result<Self> {
        let table = to_table(body).map_err(bad)?;
        if let Some((name, _)) = table.view().without(known).view().iter().next() {
            refuse!(SyntaxError, "unknown property '{}'", name.escape_ascii());
        }
        Ok(Self(table))
    }

    fn get<'a, T>(&'a self, name: &str, read: impl FnOnce(Field<'a>) -> Option<T>) -> Result<Option<T>> {
        let field = self.0.get(name).filter(|field| !field.is_void());
        field
            .map(|field| read(field).ok_or_else(|| refusal!(SyntaxError, "bad value for property '{name}'")))
            .transpose()
    }

    fn text(&self, name: &str) -> Result<Option<&str>> {
        self.get(name, |field| field.as_str().filter(|text| text.len() <= 255))
    }

    fn arguments(&self) -> Result<TableRef<'_>> {
        Ok(self.get("arguments", Field::as_table)?.unwrap_or_default())
    }

    fn flags(&self, restricted: &str) -> Result<Flags> {
        let flag = |name, default| self.get(name, Field::as_bool).map(|flag| flag.unwrap_or(default));
        Ok(Flags {
            durable: flag("durable", true)?,
            auto_delete: flag("auto_delete", false)?,
            restricted: flag(restricted, false)?,
        })
    }
}

impl<'a> Ends<'a> {
    fn read(parameter: impl Fn(&str) -> Option<Cow<'a, str>>) -> Result<Self> {
        let (queue, exchange) = (parameter("dstq"), parameter("dste"));
        match (parameter("src"), queue.is_some(), queue.or(exchange), parameter("key")) {
            (Some(source), to_queue, Some(destination), key) if !destination.is_empty() => {
                Ok(Self { source, destination, to_queue, key: key.unwrap_or_default() })
            }
            _ => refuse!(SyntaxError, "a binding needs a source, and a queue or an exchange as its destination"),
        }
    }
}

/// Tells apart the bindings with the same ends.
fn digest(arguments: &Table) -> String {
    match arguments.view().entries() {
        [] => String::new(),
        entries => BASE64_URL_SAFE_NO_PAD.encode(xxh3_64(entries).to_be_bytes()),
    }
}

type Entry<'a> = (&'a str, &'a dyn Fn(&mut Vec<u8>));

fn put_map(out: &mut Vec<u8>, entries: &[Entry<'_>]) {
    write::compound(out, MAP, |out| {
        for (key, put) in entries {
            write::string(out, key);
            put(out);
        }
        2 * entries.len()
    });
}

fn list_bindings(ends @ Ends { source, destination, key, .. }: &Ends<'_>, bindings: &[Arc<Binding>]) -> Vec<u8> {
    let (letter, kind) = if ends.to_queue { ('q', "destination_queue") } else { ('e', "destination_exchange") };
    let location =
        format!("/bindings/src={};dst{letter}={};key={};args=", quote(source), quote(destination), quote(key));
    let put = |out: &mut Vec<u8>, binding: &Binding| {
        put_map(
            out,
            &[
                ("source", &|out| write::string(out, &**source)),
                (kind, &|out| write::string(out, &**destination)),
                ("binding_key", &|out| write::string(out, &**key)),
                ("arguments", &|out| put_table(out, binding.arguments.view())),
                ("location", &|out| write::string(out, location.clone() + &digest(&binding.arguments))),
            ],
        );
    };
    let mut body = Vec::new();
    write::compound(&mut body, LIST, |out| bindings.iter().map(|binding| put(out, binding)).count());
    body
}

impl Connection {
    pub fn manage(&mut self, id: LinkId, message: &[u8]) {
        let mut request = Request { id: Vec::new(), declares: false, creates: false };
        match self.begin_request(id, message, &mut request) {
            Ok(None) => self.wait_for(id, Some(Phase::Managing(request.into()))),
            Ok(Some(body)) => self.respond(id, &request, if body.is_empty() { 204 } else { 200 }, &body),
            Err(error) => self.answer(id, request, Err(error)),
        }
    }

    /// Returns the body of the answer, unless that waits for a completion.
    fn begin_request(&mut self, id: LinkId, message: &[u8], request: &mut Request) -> Result<Option<Vec<u8>>> {
        let Sections { properties, body, .. } = Sections::parse(message).map_err(bad)?;
        let [message_id, _, to, subject] = properties.fields().map_err(bad)?;
        let max = self.line.client.broker().settings.frame_max;
        if message_id.bytes.len() <= 255 {
            message_id.write(&mut request.id);
        }
        if message.len() > max as usize {
            refuse!(SyntaxError, "a request has at most {max} bytes");
        }
        let (target, method) =
            (to.text().map_err(bad)?.unwrap_or_default(), subject.text().map_err(bad)?.unwrap_or_default());
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        request.declares = method == "PUT";
        let mut session = self.line.client.session(id);
        match (method, &path.splitn(5, '/').collect::<Vec<_>>()[..]) {
            ("GET", ["", "queues", queue]) => session.find_queue(&name(queue)?),
            ("PUT", ["", "queues", queue]) => {
                let (queue, fields) =
                    (name(queue)?, Fields::read(body, &["durable", "auto_delete", "exclusive", "arguments"])?);
                request.creates = session.check_queue_exists(&queue).is_err();
                session.declare_queue(&queue, fields.flags("exclusive")?, fields.arguments()?)
            }
            ("DELETE", ["", "queues", queue]) => session.delete_queue(&name(queue)?, false, false),
            ("DELETE", ["", "queues", queue, "messages"]) => session.purge_queue(&name(queue)?),
            ("PUT", ["", "exchanges", exchange]) => {
                let fields = Fields::read(body, &["type", "durable", "auto_delete", "internal", "arguments"])?;
                let kind = fields.text("type")?.unwrap_or("direct");
                request.declares = ExchangeKind::parse(kind).is_ok();
                session.declare_exchange(&name(exchange)?, kind, fields.flags("internal")?, fields.arguments()?)
            }
            ("DELETE", ["", "exchanges", exchange]) => session.delete_exchange(&name(exchange)?, false),
            ("POST", ["", "bindings"]) => {
                let names = ["source", "destination_queue", "destination_exchange", "binding_key", "arguments"];
                let fields = Fields::read(body, &names)?;
                let given = names[..4].iter().map(|name| fields.text(name)).collect::<Result<Vec<_>>>()?;
                let place = |name: &str| ["src", "dstq", "dste", "key"].iter().position(|each| *each == name);
                self.bind(id, true, &Ends::read(|name| given[place(name)?].map(Cow::from))?, fields.arguments()?)
            }
            ("DELETE", ["", "bindings", location]) => {
                let parameter = |name: &str| {
                    location.split(';').find_map(|pair| unquote(pair.strip_prefix(name)?.strip_prefix('=')?))
                };
                let (ends, wanted) = (Ends::read(parameter)?, parameter("args").unwrap_or_default());
                match self.bindings(id, &ends)?.iter().find(|binding| digest(&binding.arguments) == wanted) {
                    Some(binding) => self.bind(id, false, &ends, binding.arguments.view()),
                    None => return Ok(Some(Vec::new())),
                }
            }
            ("GET", ["", "bindings"]) => {
                let parameter = |name: &str| {
                    url::form_urlencoded::parse(query.as_bytes())
                        .find_map(|(key, value)| (key == name).then_some(value))
                };
                let ends = Ends::read(parameter)?;
                return Ok(Some(list_bindings(&ends, &self.bindings(id, &ends)?)));
            }
            ("PUT", ["", "auth", "tokens"]) => {
                self.line.client.renew_login(body.octets().map_err(bad)?.unwrap_or_default().into());
                self.renewing.push(id);
                Ok(())
            }
            _ => refuse!(SyntaxError, "unknown request {method:.20} {target:.255}"),
        }
        .map(|()| None)
    }

    fn bind(&mut self, id: LinkId, bound: bool, ends: &Ends<'_>, arguments: TableRef<'_>) -> Result<()> {
        let (Ends { source, destination, key, .. }, mut session) = (ends, self.line.client.session(id));
        match ends.to_queue {
            true => session.bind_queue(bound, destination, source, key, arguments),
            false => session.bind_exchange(bound, destination, source, key, arguments),
        }
    }

    fn bindings(&mut self, id: LinkId, ends: &Ends<'_>) -> Result<Vec<Arc<Binding>>> {
        self.line.client.session(id).check_entry()?;
        let topology = self.line.client.broker().topology.current();
        let vhost = topology.vhost(self.line.client.vhost())?;
        let destination = match ends.to_queue {
            true => vhost.queues.get(&*ends.destination).map(|queue| Destination::Queue(queue.target)),
            false => Some(Destination::Exchange((&*ends.destination).into())),
        };
        let all = destination.iter().flat_map(|destination| vhost.bindings_to(destination));
        Ok(all.filter(|binding| *binding.source == ends.source && *binding.key == ends.key).collect())
    }

    fn put_queue(&self, out: &mut Vec<u8>, name: &str, status: Status) {
        let broker = self.line.client.broker();
        let (topology, vhost) = (broker.topology.current(), self.line.client.vhost());
        // A direct reply-to address has no record.
        let queue = topology.vhosts.get(vhost).and_then(|vhost| vhost.queues.get(name));
        let shard = queue.map(|queue| queue.target.shard);
        let leader = shard.and_then(|shard| topology.nodes.get(&broker.topology.cluster.leader_of(shard)?));
        let replicas =
            || shard.and_then(|shard| topology.shards.get(&shard)).into_iter().flat_map(|shard| &shard.replicas);
        let replicas = || replicas().filter_map(|node| Some(topology.nodes.get(node)?.name.as_bytes()));
        put_map(
            out,
            &[
                ("name", &|out| write::string(out, name)),
                ("vhost", &|out| write::string(out, vhost)),
                ("type", &|out| {
                    write::string(out, queue.map(|queue| queue.declared().kind).unwrap_or_default().name())
                }),
                ("durable", &|out| write::flag(out, queue.is_some_and(|queue| queue.durable))),
                ("auto_delete", &|out| write::flag(out, queue.is_none_or(|queue| queue.auto_delete))),
                ("exclusive", &|out| write::flag(out, queue.is_none_or(|queue| queue.owner.is_some()))),
                ("arguments", &|out| put_table(out, queue.map(|queue| queue.arguments.view()).unwrap_or_default())),
                ("leader", &|out| match leader {
                    Some(node) => write::string(out, &*node.name),
                    None => out.push(NULL),
                }),
                ("replicas", &|out| write::texts(out, STRING, replicas())),
                ("message_count", &|out| write::fixed(out, ULONG, &status.ready.to_be_bytes())),
                ("consumer_count", &|out| write::uint(out, status.consumers)),
            ],
        );
    }

    pub fn answer(&mut self, id: LinkId, request: Request, result: Result<Completion>) {
        let mut body = Vec::new();
        let status = match result {
            Ok(Completion::Queue(name, status)) => {
                self.put_queue(&mut body, &name, status);
                if request.creates { 201 } else { 200 }
            }
            Ok(Completion::Messages(count)) => {
                put_map(&mut body, &[("message_count", &|out| write::fixed(out, ULONG, &count.to_be_bytes()))]);
                200
            }
            Ok(_) => 204,
            // As in RabbitMQ, whose clients know a missing permission only by this.
            Err(error) if error.code == Code::AccessRefused && error.text.contains("refused for user") => {
                return self.end_session(self.links[&id].channel, Some(error.into()));
            }
            Err(Error { code, text }) => {
                write::string(&mut body, text);
                match code {
                    Code::AccessRefused => 403,
                    Code::NotFound => 404,
                    Code::PreconditionFailed if request.declares => 409,
                    Code::InternalError | Code::ResourceError => 503,
                    _ => 400,
                }
            }
        };
        self.respond(id, &request, status, &body);
    }

    /// An empty id or body stands for null.
    fn respond(&mut self, id: LinkId, request: &Request, status: u16, body: &[u8]) {
        let or_null =
            |out: &mut Vec<u8>, value: &[u8]| out.extend_from_slice(if value.is_empty() { &[NULL] } else { value });
        let mut message = Vec::new();
        write::descriptor(&mut message, section::PROPERTIES);
        write::compound(&mut message, LIST, |out| {
            out.extend_from_slice(&[NULL; 3]);
            write::string(out, status.to_string());
            out.push(NULL);
            or_null(out, &request.id);
            6
        });
        write::descriptor(&mut message, section::APPLICATION_PROPERTIES);
        put_map(&mut message, &[("http:response", &|out| write::string(out, "1.1"))]);
        write::descriptor(&mut message, section::VALUE);
        or_null(&mut message, body);

        let Link { role: Role::Incoming(incoming), channel, .. } = &self.links[&id] else { return };
        let paired = |other: &LinkId| matches!(&self.links[other], Link { role: Role::Outgoing(outgoing), phase: Phase::Attached, .. } if outgoing.pair.as_ref() == Some(&incoming.pair));
        match self.sessions[channel].handles.values().copied().find(paired) {
            Some(other) => self.reply(other, Some(message.into())),
            None => self.close_link(
                id,
                Some(fault!(AmqpError::PreconditionFailed, "no link of the same name receives from /management")),
            ),
        }
    }
}
