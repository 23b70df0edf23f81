//! Mutual TLS between nodes. The cluster secret yields a certificate authority, and each node issues itself a leaf.

use std::sync::Arc;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

/// Every leaf has this name. Which node is at an address is checked by each call's envelope.
const NAME: &str = "node.leveret.invalid";
/// The DER that precedes an Ed25519 seed in PKCS#8 (RFC 8410, section 10.3).
const PKCS8_ED25519: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub struct Credentials {
    pub(super) client: ClientTlsConfig,
    pub(super) server: TlsAcceptor,
}

impl Credentials {
    pub fn from_secret(secret: &str) -> anyhow::Result<Self> {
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
        let leaf = CertificateParams::new([NAME.into()])?.signed_by(&key, &authority)?;
        let client = ClientTlsConfig::new()
            .domain_name(NAME)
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
}
