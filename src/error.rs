//! Why an operation was refused, in terms that every front end can translate.

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal. The text follows RabbitMQ's wording, because applications match on it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{} - {text}", code.name())]
pub struct Error {
    pub code: Code,
    pub text: String,
}

/// AMQP's reply codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u16)]
pub enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    SyntaxError = 502,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

impl Code {
    pub fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::SyntaxError => "SYNTAX_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
            Self::InternalError => "INTERNAL_ERROR",
        }
    }

    /// Whether the error ends the whole connection, and not only a channel.
    pub fn is_fatal(self) -> bool {
        !(403..=406).contains(&(self as u16))
    }
}

/// Builds an [`Error`] from a [`Code`] variant and a format string.
macro_rules! refusal {
    ($code:ident, $($text:tt)+) => {
        $crate::error::Error { code: $crate::error::Code::$code, text: format!($($text)+) }
    };
}

/// Returns early with a [`refusal`].
macro_rules! refuse {
    ($($arguments:tt)+) => {
        return Err($crate::error::refusal!($($arguments)+))
    };
}

pub(crate) use {refusal, refuse};
