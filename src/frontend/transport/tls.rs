//! TLS for clients. It follows its files, so a renewed certificate needs no restart.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ServerConfig, ServerConnection};
use tokio_rustls::server::TlsStream;
use x509_parser::prelude::{GeneralName, X509Certificate, X509Name};

use crate::auth::audit;
use crate::broker::Tls;
use crate::settings::{LoginFrom, Settings};
use crate::tls;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// The attributes that RabbitMQ writes by name. Any other goes by its number.
const ATTRIBUTES: [(&str, &str); 17] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub struct Acceptor {
    config: ArcSwap<ServerConfig>,
    login_from: LoginFrom,
    /// Handshakes are costly, so they have a thread of their own, and a storm of them holds up no message.
    handshakes: Handle,
}

fn configure(settings: &Settings) -> Result<Option<ServerConfig>> {
    let (Some(chain), Some(key)) = (&settings.tls_certificate, &settings.tls_key) else { return Ok(None) };
    let verifier = match &settings.tls_client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let verifier = WebPkiClientVerifier::builder_with_provider(tls::authorities(path)?.into(), tls::provider());
            if settings.tls_require_client_certificate { verifier } else { verifier.allow_unauthenticated() }.build()?
        }
    };
    let config = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
    let config = config.with_client_cert_verifier(verifier);
    let config = config.with_single_cert(tls::certificates(chain)?, tls::private_key(key)?);
    config.map(Some).with_context(|| format!("cannot use the key {} for {}", key.display(), chain.display()))
}

/// By content, since Kubernetes swaps a link and leaves no usable time.
fn contents(settings: &Settings) -> [Option<Vec<u8>>; 3] {
    [&settings.tls_certificate, &settings.tls_key, &settings.tls_client_ca]
        .map(|path| std::fs::read(path.as_ref()?).ok())
}

impl Acceptor {
    /// `None` without a certificate.
    pub fn start(settings: &Settings) -> Result<Option<Arc<Self>>> {
        let mut loaded = contents(settings);
        let Some(config) = configure(settings)? else { return Ok(None) };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let (config, handshakes) = (ArcSwap::from_pointee(config), runtime.handle().clone());
        let acceptor = Arc::new(Self { config, login_from: settings.tls_login_from, handshakes });
        let (shared, settings) = (acceptor.clone(), settings.clone());
        let follow_files = async move {
            loop {
                tokio::time::sleep(LOOK_EVERY).await;
                let now = contents(&settings);
                if now != std::mem::replace(&mut loaded, now.clone()) {
                    match configure(&settings) {
                        Ok(config) => {
                            config.into_iter().for_each(|config| shared.config.store(config.into()));
                            audit!("TLS files reloaded", certificate = ?settings.tls_certificate);
                        }
                        Err(error) => tracing::warn!("keeping the TLS certificates as they were: {error:#}"),
                    }
                }
            }
        };
        std::thread::Builder::new().name("handshakes".into()).spawn(move || runtime.block_on(follow_files))?;
        Ok(Some(acceptor))
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<(Box<TlsStream<TcpStream>>, Tls)> {
        // The set ends the handshake if its time runs out.
        let (mut task, acceptor) = (JoinSet::new(), TlsAcceptor::from(self.config.load_full()));
        task.spawn_on(async move { acceptor.accept(stream).await.map(Box::new) }, &self.handshakes);
        let stream = task.join_next().await.expect("it was spawned just now")??;
        let facts = self.describe(stream.get_ref().1);
        Ok((stream, facts))
    }

    fn describe(&self, connection: &ServerConnection) -> Tls {
        let version = connection.protocol_version().and_then(|version| version.as_str()).unwrap_or_default();
        let cipher = connection.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str()).unwrap_or_default();
        let leaf = connection.peer_certificates().and_then(<[_]>::first);
        let leaf = leaf.and_then(|der| x509_parser::parse_x509_certificate(der).ok()).map(|(_, leaf)| leaf);
        Tls {
            version: version.to_lowercase().replace('_', "."),
            cipher: cipher.into(),
            subject: leaf.as_ref().and_then(|leaf| distinguished_name(leaf.subject())),
            issuer: leaf.as_ref().and_then(|leaf| distinguished_name(leaf.issuer())),
            user: leaf.and_then(|leaf| self.user_of(&leaf)),
        }
    }

    fn user_of(&self, certificate: &X509Certificate<'_>) -> Option<String> {
        let alternative = || {
            let names = &certificate.subject_alternative_name().ok()??.value.general_names;
            names.iter().find_map(|name| match (self.login_from, name) {
                (LoginFrom::Dns, GeneralName::DNSName(text))
                | (LoginFrom::Email, GeneralName::RFC822Name(text))
                | (LoginFrom::Uri, GeneralName::URI(text)) => Some(text.to_string()),
                _ => None,
            })
        };
        match self.login_from {
            LoginFrom::DistinguishedName => distinguished_name(certificate.subject()),
            LoginFrom::CommonName => Some(certificate.subject().iter_common_name().next()?.as_str().ok()?.into()),
            _ => alternative(),
        }
    }
}

/// As RFC 4514 and RabbitMQ write it: the last part first, and escaped, so that no value can pass for two.
fn distinguished_name(name: &X509Name<'_>) -> Option<String> {
    let escape = |value: &str| {
        let special = |place, char| {
            ",+\"\\<>;".contains(char) || place == 0 && "# ".contains(char) || place + 1 == value.len() && char == ' '
        };
        let escaped = value.bytes().enumerate().map(|(place, byte)| match char::from(byte) {
            char if special(place, char) => format!("\\{char}"),
            char @ ' '..'~' => char.into(),
            _ => format!("\\{byte:02X}"),
        });
        escaped.collect::<String>()
    };
    let mut parts = Vec::new();
    for part in name.iter() {
        let mut attributes = Vec::new();
        for attribute in part.iter() {
            let number = attribute.attr_type().to_id_string();
            let kind = ATTRIBUTES.iter().find(|(known, _)| *known == number).map_or(&*number, |(_, name)| name);
            attributes.push(format!("{kind}={}", escape(attribute.as_str().ok()?)));
        }
        parts.insert(0, attributes.join("+"));
    }
    Some(parts.join(",")).filter(|name| !name.is_empty())
}
