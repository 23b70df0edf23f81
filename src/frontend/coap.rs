//! CoAP: a POST to a topic's path publishes its payload.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use coap_lite::{CoapOption, MessageClass, MessageType, Packet, RequestType, ResponseType};
use foldhash::HashMap;
use mqtt_proto::v5::PublishProperties;
use tokio::net::UdpSocket;
use tokio::task::JoinSet;
use xxhash_rust::xxh3::xxh3_64;

use crate::broker::{Broker, Origin};
use crate::error::{Code, Error};
use crate::message::mqtt::{Publication, check_topic};
use crate::shard::wall_clock;

/// How long a client may repeat a request (RFC 7252, 4.8.2).
const EXCHANGE_LIFETIME: Duration = Duration::from_secs(247);
const MAX_REMEMBERED: usize = 250_000;
const MAX_AT_ONCE: usize = 256;

type Refusal = (ResponseType, String);

/// A client's address, and a digest of its datagram. A retransmission has the same bytes, while the message id and
/// the token alone may come again with another payload from a client that has restarted.
type Exchange = (SocketAddr, u64);

/// What a request asks for.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Post {
    topic: String,
    user: Option<String>,
    password: Option<String>,
    content_type: Option<&'static str>,
}

fn content_type(format: u32) -> Option<&'static str> {
    Some(match format {
        0 => "text/plain; charset=utf-8",
        21 => "image/gif",
        22 => "image/jpeg",
        23 => "image/png",
        40 => "application/link-format",
        41 => "application/xml",
        42 => "application/octet-stream",
        47 => "application/exi",
        50 => "application/json",
        60 => "application/cbor",
        63 => "application/cbor-seq",
        110 => "application/senml+json",
        112 => "application/senml+cbor",
        11542 => "application/vnd.oma.lwm2m+tlv",
        11543 => "application/vnd.oma.lwm2m+json",
        _ => return None,
    })
}

impl Post {
    pub fn read(request: &Packet) -> Result<Self, Refusal> {
        let (mut post, mut levels, bad) =
            (Self::default(), Vec::new(), |why: &str| (ResponseType::BadRequest, why.into()));
        if request.header.code != MessageClass::Request(RequestType::Post) {
            return Err((ResponseType::MethodNotAllowed, "only POST".into()));
        }
        for (number, value) in request.options().flat_map(|(number, values)| values.iter().map(move |it| (*number, it)))
        {
            let text = || str::from_utf8(value).map_err(|_| bad("an option is not UTF-8"));
            match CoapOption::from(number) {
                CoapOption::UriPath => levels.push(text()?),
                CoapOption::UriQuery => match text()?.split_once('=') {
                    Some(("username", user)) => post.user = Some(user.into()),
                    Some(("password" | "authorization", secret)) => {
                        post.password = Some(secret.strip_prefix("Bearer ").unwrap_or(secret).into());
                    }
                    // FluxMQ only logs it.
                    Some(("client_id", _)) => {}
                    _ => return Err(bad("the query takes username, password, authorization and client_id")),
                },
                CoapOption::ContentFormat => {
                    let format = value.iter().take(4).fold(0, |format, byte| format << 8 | u32::from(*byte));
                    let unknown = || (ResponseType::UnsupportedContentFormat, format!("unknown format {format}"));
                    post.content_type = Some(content_type(format).ok_or_else(unknown)?);
                }
                CoapOption::UriHost | CoapOption::UriPort | CoapOption::Accept => {}
                CoapOption::Block1 => {
                    return Err((ResponseType::BadOption, "the payload must fit one datagram".into()));
                }
                // An odd number makes an option critical.
                _ if number % 2 == 1 => return Err((ResponseType::BadOption, format!("option {number}"))),
                _ => {}
            }
        }
        post.topic = match &levels[..] {
            ["mqtt", "publish", topic @ ..] => topic.join("/"),
            ["mqtt", ..] => return Err(bad("under /mqtt there is only /mqtt/publish")),
            topic => topic.join("/"),
        };
        check_topic(&post.topic).map_err(|error| bad(&error.text))?;
        Ok(post)
    }
}

fn refusal(Error { code, text }: Error) -> Refusal {
    let status = match code {
        Code::AccessRefused | Code::NotAllowed => ResponseType::Forbidden,
        Code::InternalError | Code::ConnectionForced => ResponseType::ServiceUnavailable,
        _ => ResponseType::BadRequest,
    };
    (status, text)
}

async fn publish(broker: &Arc<Broker>, request: &Packet, origin: &Origin) -> Result<(), Refusal> {
    let Post { topic, user, password, content_type } = Post::read(request)?;
    let unauthorized = || (ResponseType::Unauthorized, String::new());
    let password = password.ok_or_else(unauthorized)?;
    let login = broker.log_in_device("CoAP", (user.as_deref(), Some(password.as_bytes())), origin).await;
    let (principal, vhost) = login.ok_or_else(unauthorized)?;
    if request.payload.len() as u64 > broker.settings.max_message_size.0 {
        return Err((ResponseType::RequestEntityTooLarge, String::new()));
    }
    let properties =
        content_type.map(|name| PublishProperties { content_type: Some(name.into()), ..Default::default() });
    let qos = u8::from(request.header.get_type() == MessageType::Confirmable);
    let publication = Publication {
        topic: &topic,
        qos,
        properties: properties.as_ref(),
        payload: &request.payload,
        ..Publication::default()
    };
    let message = publication.translate(wall_clock).map_err(refusal)?.chunk();
    broker.publish(principal, vhost, message).await.map(drop).map_err(refusal)
}

/// The answer rides on the acknowledgement.
fn response(request: &Packet, (status, text): (ResponseType, &str)) -> Packet {
    let (mut response, confirmable) = (Packet::new(), request.header.get_type() == MessageType::Confirmable);
    response.header.set_type(if confirmable { MessageType::Acknowledgement } else { MessageType::NonConfirmable });
    response.header.message_id = if confirmable { request.header.message_id } else { rand::random() };
    response.header.code = MessageClass::Response(status);
    response.set_token(request.get_token().into());
    response.payload = text[..text.floor_char_boundary(200)].into();
    response
}

const STORED: (ResponseType, &str) = (ResponseType::Changed, "ok");

/// The requests that are under way, and those that were stored. Any other does no harm if it is handled again.
#[derive(Default)]
struct Exchanges {
    stored: HashMap<Exchange, bool>,
    order: VecDeque<(Instant, Exchange)>,
}

impl Exchanges {
    fn forget_old(&mut self) {
        while let Some((_, exchange)) = self.order.pop_front_if(|(time, _)| time.elapsed() > EXCHANGE_LIFETIME) {
            self.stored.remove(&exchange);
        }
    }
}

/// Serves for as long as the future runs.
pub async fn serve(socket: UdpSocket, broker: Arc<Broker>) {
    let (mut datagram, mut exchanges) = (vec![0; 1 << 16], Exchanges::default());
    let mut running = JoinSet::<(Exchange, Packet, Result<(), Refusal>)>::new();
    let local = SocketAddr::new(broker.settings.bind, broker.settings.coap_port);
    loop {
        let (peer, answer) = tokio::select! {
            Some(Ok((exchange, request, outcome))) = running.join_next() => {
                if outcome.is_ok() {
                    exchanges.stored.insert(exchange, true);
                    exchanges.order.push_back((Instant::now(), exchange));
                } else {
                    exchanges.stored.remove(&exchange);
                }
                (exchange.0, response(&request, outcome.as_ref().map_or_else(|(status, text)| (*status, &**text), |()| STORED)))
            }
            received = socket.recv_from(&mut datagram) => {
                let Ok((length, peer)) = received else { continue };
                let Some(request) = Packet::from_bytes(&datagram[..length]).ok().filter(|it| it.header.get_version() == 1) else {
                    continue;
                };
                let exchange = (peer, xxh3_64(&datagram[..length]));
                exchanges.forget_old();
                let is_request = (1..32).contains(&u8::from(request.header.code));
                let answer = match (request.header.get_type(), exchanges.stored.get(&exchange)) {
                    // A ping, or an answer to nothing.
                    (MessageType::Confirmable, _) if !is_request => {
                        let mut reset = Packet::new();
                        reset.header.set_type(MessageType::Reset);
                        (reset.header.code, reset.header.message_id) = (MessageClass::Empty, request.header.message_id);
                        reset
                    }
                    (MessageType::Confirmable, Some(true)) => response(&request, STORED),
                    (MessageType::Confirmable | MessageType::NonConfirmable, None) if is_request => {
                        if running.len() >= MAX_AT_ONCE || exchanges.stored.len() >= MAX_REMEMBERED {
                            response(&request, (ResponseType::ServiceUnavailable, ""))
                        } else {
                            exchanges.stored.insert(exchange, false);
                            let origin = Origin { peer, local, is_local: peer.ip().to_canonical().is_loopback(), tls: None, vouched: None };
                            let broker = broker.clone();
                            running.spawn(async move {
                                let outcome = publish(&broker, &request, &origin).await;
                                (exchange, request, outcome)
                            });
                            continue;
                        }
                    }
                    _ => continue,
                };
                (peer, answer)
            }
        };
        if let Ok(bytes) = answer.to_bytes() {
            _ = socket.send_to(&bytes, peer).await;
        }
    }
}
