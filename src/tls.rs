//! Certificates and keys from PEM files, for listeners and for clients.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use pkcs8::EncryptedPrivateKeyInfoRef;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, SupportedProtocolVersion,
};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::text;

pub fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

pub struct Pem {
    /// For errors.
    pub name: String,
    pub text: String,
}

impl Pem {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { name: path.display().to_string(), text: text::read(path)? })
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let all = CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>();
        let all = all.ok().with_context(|| format!("{} holds a PEM certificate that is cut or damaged", self.name))?;
        ensure!(!all.is_empty(), "{} holds no PEM certificate", self.name);
        Ok(all)
    }

    /// The parsers' own errors could quote a line of the key.
    pub fn private_key(&self, passphrase: Option<&str>) -> Result<PrivateKeyDer<'static>> {
        let (Self { name, text }, end) = (self, "-----END ENCRYPTED PRIVATE KEY-----");
        let encrypted = text.find("-----BEGIN ENCRYPTED PRIVATE KEY-----").zip(text.find(end));
        let (Some(passphrase), Some((from, to))) = (passphrase, encrypted) else {
            let is_legacy = text.contains("Proc-Type: 4,ENCRYPTED");
            ensure!(!is_legacy, "{name} needs a passphrase, in a format before PKCS #8: see `openssl pkcs8 -topk8`");
            let key = PrivateKeyDer::from_pem_slice(text.as_bytes()).ok();
            return key.with_context(|| format!("{name} holds no PEM private key, or one that needs a passphrase"));
        };
        let decrypt = || {
            let (_, der) = pkcs8::der::pem::decode_vec(text.get(from..to + end.len())?.as_bytes()).ok()?;
            let key = EncryptedPrivateKeyInfoRef::try_from(&der[..]).ok()?.decrypt(passphrase).ok()?;
            Some(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
        };
        decrypt().with_context(|| format!("the passphrase does not open {name}, or its cipher is not AES"))
    }

    pub fn authorities(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).with_context(|| format!("cannot trust a certificate in {}", self.name))?;
        }
        Ok(roots)
    }

    /// Trusts these authorities only.
    pub fn for_http_client(&self) -> Result<TlsConfig> {
        let roots = RootCerts::from(self.certificates()?.iter().map(|each| Certificate::from_der(each).to_owned()));
        Ok(TlsConfig::builder().root_certs(roots).build())
    }
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    Pem::read(path)?.certificates()
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    Pem::read(path)?.private_key(None)
}

pub fn authorities(path: &Path) -> Result<RootCertStore> {
    Pem::read(path)?.authorities()
}

/// Whose certificates a client takes.
pub enum Trust {
    Only(RootCertStore),
    /// The authorities of this machine, or the public ones if it lists none.
    Host,
    Anyone,
}

fn public_authorities() -> RootCertStore {
    RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.into() }
}

pub fn client(
    trust: Trust,
    identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
    versions: &[&'static SupportedProtocolVersion],
) -> Result<Arc<ClientConfig>> {
    let config = ClientConfig::builder_with_provider(provider()).with_protocol_versions(versions)?;
    let config = match trust {
        Trust::Only(roots) => config.with_root_certificates(roots),
        Trust::Host => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            config.with_root_certificates(if roots.is_empty() { public_authorities() } else { roots })
        }
        Trust::Anyone => {
            let verifier = Credulous(provider().signature_verification_algorithms);
            config.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        }
    };
    Ok(Arc::new(match identity {
        Some((chain, key)) => config.with_client_auth_cert(chain, key).context("cannot use the certificate and key")?,
        None => config.with_no_client_auth(),
    }))
}

/// Trusts the authorities in `ca`, or else the public ones.
pub fn for_client(ca: Option<&Path>) -> Result<Arc<ClientConfig>> {
    client(Trust::Only(ca.map_or_else(|| Ok(public_authorities()), authorities)?), None, rustls::DEFAULT_VERSIONS)
}

/// Like [`for_client`].
pub fn for_http_client(ca: Option<&Path>) -> Result<TlsConfig> {
    let public = || Ok(TlsConfig::builder().root_certs(RootCerts::WebPki).build());
    ca.map_or_else(public, |path| Pem::read(path)?.for_http_client())
}

/// Takes any certificate whose key the server holds.
#[derive(Debug)]
struct Credulous(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Credulous {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
