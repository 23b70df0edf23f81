//! Errors, as MQTT 5 tells them.

use mqtt_proto::v5::{DisconnectReasonCode as Reason, ErrorV5};

use crate::error::{Code, Error};

/// Why a connection ends.
#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    pub reason: Reason,
    pub text: String,
}

impl Fault {
    pub fn new(reason: Reason, text: impl Into<String>) -> Self {
        Self { reason, text: text.into() }
    }

    pub fn protocol(text: impl Into<String>) -> Self {
        Self::new(Reason::ProtocolError, text)
    }

    pub(super) fn malformed(cause: impl std::fmt::Display) -> Self {
        Self::new(Reason::MalformedPacket, format!("cannot decode a packet: {cause}"))
    }
}

impl From<Error> for Fault {
    fn from(Error { code, text }: Error) -> Self {
        let reason = match code {
            Code::AccessRefused => Reason::NotAuthorized,
            Code::ConnectionForced if text.ends_with("'shutdown'") => Reason::ServerShuttingDown,
            Code::ConnectionForced if text == "credential expired" => Reason::MaximumConnectTime,
            Code::ConnectionForced => Reason::AdministrativeAction,
            Code::ResourceError => Reason::QuotaExceeded,
            Code::SyntaxError => Reason::MalformedPacket,
            _ => Reason::ImplementationSpecificError,
        };
        Self { reason, text }
    }
}

impl From<ErrorV5> for Fault {
    fn from(error: ErrorV5) -> Self {
        let reason = match error {
            _ if error.is_eof() => return Self::malformed("a field runs past its end"),
            ErrorV5::Common(mqtt_proto::Error::InvalidProtocol(..)) => Reason::ProtocolError,
            ErrorV5::Common(mqtt_proto::Error::InvalidTopicFilter(_)) => Reason::TopicFilterInvalid,
            ErrorV5::Common(mqtt_proto::Error::InvalidTopicName(_)) => Reason::TopicNameInvalid,
            ErrorV5::InvalidPayloadFormat => Reason::PayloadFormatInvalid,
            ErrorV5::DuplicatedProperty(_) | ErrorV5::InvalidResponseTopic => Reason::ProtocolError,
            _ => Reason::MalformedPacket,
        };
        Self { reason, ..Self::malformed(error) }
    }
}
