//! Writing answers, in the client's version of the protocol.

use mqtt_proto::{Encodable, v3, v5};

use super::{Ack, Fault, SUBACK, code};
use crate::message::mqtt::{is_disallowed, put_length};

/// What a client has said it can take.
#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    pub is_v5: bool,
    pub max_packet: u32,
    /// It wants reasons in words with acknowledgements.
    pub wants_reasons: bool,
}

impl Dialect {
    /// The text, if it fits beside this many other bytes. A client may hang up on a control character.
    fn reason(self, text: &str, beside: usize) -> Option<std::sync::Arc<str>> {
        let text = text[..text.floor_char_boundary(1000)].replace(is_disallowed, " ");
        (text.len() + beside + 16 <= self.max_packet as usize).then(|| text.into())
    }

    #[inline]
    pub fn put_ack(self, out: &mut Vec<u8>, kind: Ack, id: u16, code: u8) {
        let [high, low] = id.to_be_bytes();
        match self.is_v5 && code != code::SUCCESS {
            true => out.extend_from_slice(&[kind as u8, 3, high, low, code]),
            false => out.extend_from_slice(&[kind as u8, 2, high, low]),
        }
    }

    /// SUBACK or UNSUBACK. The library would write 3 for the failure code of 3.1.1.
    pub fn put_codes(self, out: &mut Vec<u8>, first: u8, id: u16, codes: &[u8], reason: Option<&str>) {
        let mut body = id.to_be_bytes().to_vec();
        if self.is_v5 {
            let reason_string = reason.filter(|_| self.wants_reasons).and_then(|text| self.reason(text, codes.len()));
            let properties = v5::SubackProperties { reason_string, user_properties: Vec::new() };
            properties.encode(&mut body).expect("a vector takes anything");
            body.extend_from_slice(codes);
        } else if first == SUBACK {
            body.extend(codes.iter().map(|code| code::UNSPECIFIED.min(*code)));
        }
        out.push(first);
        put_length(out, body.len());
        out.extend_from_slice(&body);
    }

    pub fn put_connack(self, out: &mut Vec<u8>, mut connack: v5::Connack) {
        use v3::ConnectReturnCode as Old;
        use v5::ConnectReasonCode as New;
        connack.properties.reason_string = connack.properties.reason_string.and_then(|text| self.reason(&text, 0));
        let code = match connack.reason_code {
            _ if self.is_v5 => return put(out, v5::Packet::Connack(connack).encode()),
            New::Success => Old::Accepted,
            New::UnsupportedProtocolVersion => Old::UnacceptableProtocolVersion,
            New::ClientIdentifierNotValid => Old::IdentifierRejected,
            New::ServerUnavailable => Old::ServerUnavailable,
            New::BadUserNameOrPassword => Old::BadUserNameOrPassword,
            New::NotAuthorized | New::QuotaExceeded => Old::NotAuthorized,
            // A packet that breaks the rules gets no answer [MQTT-3.1.4-1].
            _ => return,
        };
        put(out, v3::Packet::Connack(v3::Connack { session_present: connack.session_present, code }).encode());
    }

    /// In 3.1.1 a server just hangs up.
    pub fn put_disconnect(self, out: &mut Vec<u8>, Fault { reason, text }: &Fault) {
        if self.is_v5 {
            let properties = v5::DisconnectProperties { reason_string: self.reason(text, 0), ..Default::default() };
            put(out, v5::Packet::Disconnect(v5::Disconnect { reason_code: *reason, properties }).encode());
        }
    }
}

fn put(out: &mut Vec<u8>, encoded: Result<mqtt_proto::VarBytes, mqtt_proto::Error>) {
    out.extend_from_slice(encoded.expect("the packet is short").as_ref());
}
