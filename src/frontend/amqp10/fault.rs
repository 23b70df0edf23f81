//! Errors, as AMQP 1.0 tells them.

use fe2o3_amqp_types::definitions::{self, AmqpError, ConnectionError, ErrorCondition};

use crate::error::{Code, Error};
use crate::message::Malformed;

/// The least frame size has room for this much.
const MAX_TEXT_BYTES: usize = 400;

#[derive(Debug, Clone)]
pub struct Fault {
    pub condition: ErrorCondition,
    pub text: String,
}

pub type Result<T> = std::result::Result<T, Fault>;

/// Builds a [`Fault`] from a condition and a format string.
macro_rules! fault {
    ($kind:ident::$condition:ident, $($text:tt)+) => {
        $crate::frontend::amqp10::fault::Fault {
            condition: fe2o3_amqp_types::definitions::$kind::$condition.into(),
            text: format!($($text)+),
        }
    };
}

pub(super) use fault;

impl Fault {
    pub fn is(&self, condition: impl Into<ErrorCondition>) -> bool {
        self.condition == condition.into()
    }

    pub fn encodable(&self) -> definitions::Error {
        let description = Some(self.text[..self.text.floor_char_boundary(MAX_TEXT_BYTES)].into());
        definitions::Error { condition: self.condition.clone(), description, info: None }
    }
}

impl From<Error> for Fault {
    fn from(Error { code, text }: Error) -> Self {
        let condition = match code {
            Code::ConnectionForced => return Self { condition: ConnectionError::ConnectionForced.into(), text },
            Code::AccessRefused => AmqpError::UnauthorizedAccess,
            Code::NotFound => AmqpError::NotFound,
            Code::ResourceLocked => AmqpError::ResourceLocked,
            Code::PreconditionFailed => AmqpError::PreconditionFailed,
            Code::FrameError | Code::SyntaxError => AmqpError::DecodeError,
            Code::CommandInvalid | Code::ChannelError | Code::UnexpectedFrame => AmqpError::IllegalState,
            Code::ResourceError => AmqpError::ResourceLimitExceeded,
            Code::NotAllowed => AmqpError::NotAllowed,
            Code::NotImplemented => AmqpError::NotImplemented,
            Code::InternalError => AmqpError::InternalError,
        };
        Self { condition: condition.into(), text }
    }
}

impl From<Malformed> for Fault {
    fn from(cause: Malformed) -> Self {
        fault!(AmqpError::DecodeError, "{cause}")
    }
}
