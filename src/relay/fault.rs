//! What went wrong, and whether trying again can help.

use std::io;

use tokio_rustls::rustls::{self, AlertDescription as Alert};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Connection,
    Certificate,
    Authentication,
    Configuration,
    Initialization,
    /// A message that can be neither moved nor rejected. It is never tried again, because each attempt would count
    /// towards the delivery limit of all that were prefetched with it.
    Unmovable,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Fault {
    pub kind: Kind,
    pub is_permanent: bool,
    pub text: String,
}

impl Kind {
    pub fn fault(self, text: impl Into<String>) -> Fault {
        Fault { kind: self, is_permanent: self != Self::Connection, text: text.into() }
    }

    pub fn of_io(error: &io::Error) -> Self {
        let Some(error) = error.get_ref().and_then(|cause| cause.downcast_ref()) else { return Self::Connection };
        match error {
            rustls::Error::InvalidCertificate(_) => Self::Certificate,
            rustls::Error::AlertReceived(
                Alert::CertificateRequired
                | Alert::BadCertificate
                | Alert::UnknownCA
                | Alert::CertificateExpired
                | Alert::CertificateUnknown
                | Alert::DecryptError,
            ) => Self::Authentication,
            rustls::Error::AlertReceived(Alert::ProtocolVersion) | rustls::Error::PeerIncompatible(_) => {
                Self::Configuration
            }
            _ => Self::Connection,
        }
    }
}

impl Fault {
    /// What looks like a refused login, but may be a lost connection.
    pub(super) fn suspected(text: &str) -> Self {
        Self { is_permanent: false, ..Kind::Authentication.fault(text) }
    }

    /// An error counts as one of the connection, unless a cause of it says otherwise.
    pub fn of(error: &anyhow::Error) -> Self {
        let text = format!("{error:#}");
        if let Some(cause) = error.downcast_ref::<Self>() {
            return Self { text, ..*cause };
        }
        error.chain().find_map(|cause| cause.downcast_ref()).map_or(Kind::Connection, Kind::of_io).fault(text)
    }
}

/// Whether a broker's refusal is one of those that pass, for which RabbitMQ uses the codes of lasting ones.
pub(super) fn will_pass(refusal: &str) -> bool {
    let signs = ["is down", "due to timeout", "has crashed", "is stopped", "limit (", "in exclusive use"];
    signs.iter().any(|sign| refusal.contains(sign))
}
