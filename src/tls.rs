//! Certificates and keys from PEM files, for listeners and for clients.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::text;

pub fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(text::read(path)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let all = all.ok().with_context(|| format!("{} holds a PEM certificate that is cut or damaged", path.display()))?;
    ensure!(!all.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(all)
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    // The parser's own error could quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(text::read(path)?.as_bytes()).ok();
    key.with_context(|| format!("{} holds no PEM private key, or one that needs a passphrase", path.display()))
}

pub fn authorities(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).with_context(|| format!("cannot trust a certificate in {}", path.display()))?;
    }
    Ok(roots)
}

/// Trusts the authorities in `ca`, or else the public ones.
pub fn for_client(ca: Option<&Path>) -> Result<Arc<ClientConfig>> {
    let public = || Ok(RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.into() });
    let roots = ca.map_or_else(public, authorities)?;
    let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(config.with_root_certificates(roots).with_no_client_auth().into())
}

/// Like [`for_client`].
pub fn for_http_client(ca: Option<&Path>) -> Result<TlsConfig> {
    let own = ca.map(certificates).transpose()?;
    let own = own.map(|all| RootCerts::from(all.iter().map(|each| Certificate::from_der(each).to_owned())));
    Ok(TlsConfig::builder().root_certs(own.unwrap_or(RootCerts::WebPki)).build())
}
