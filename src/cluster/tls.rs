//! Mutual TLS between nodes. The cluster secret yields a certificate authority, and each node issues itself a leaf.

use std::sync::Arc;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::ids::NodeId;

/// Every leaf has this name, for callers that do not know yet who is at an address.
const NAME: &str = "node.leveret.invalid";
/// The DER that precedes an Ed25519 seed in PKCS#8 (RFC 8410, section 10.3).
const PKCS8_ED25519: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

fn name_of(node: NodeId) -> String {
    format!("{node}.{NAME}")
}

pub struct Credentials {
    client: ClientTlsConfig,
    pub(super) server: TlsAcceptor,
}

impl Credentials {
    pub fn from_secret(secret: &str, node: NodeId) -> anyhow::Result<Self> {
        let mut seed = [0; 32];
        let derived = hkdf::Hkdf::<sha2::Sha256>::new(Some(b"leveret"), secret.as_bytes())
            .expand(b"cluster authority", &mut seed);
        derived.expect("32 bytes are within what HKDF gives");
        let key = KeyPair::from_pkcs8_der_and_sign_algo(&[&PKCS8_ED25519[..], &seed].concat().into(), &PKCS_ED25519)?;
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Leveret cluster");
        let authority = CertifiedIssuer::self_signed(authority, key)?;

        // rcgen's default validity spans millennia, so a wrong clock cannot split a cluster.
        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        let leaf = CertificateParams::new([NAME.into(), name_of(node)])?.signed_by(&key, &authority)?;
        let client = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(authority.pem()))
            .identity(Identity::from_pem(leaf.pem(), key.serialize_pem()))
            .timeout(Duration::from_secs(2));

        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone())?;
        let provider = crate::tls::provider();
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?)
            .with_single_cert(vec![leaf.der().clone()], key.into())?;
        server.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { client, server: Arc::new(server).into() })
    }

    /// A stale DNS answer can lead to another node, which has taken over the IP address. The handshake must then
    /// fail, since a connection that stands is kept, and the name would never be looked up again.
    pub(super) fn client(&self, to: Option<NodeId>) -> ClientTlsConfig {
        self.client.clone().domain_name(to.map_or(NAME.into(), name_of))
    }
}
