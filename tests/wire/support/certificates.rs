//! A certificate authority for one test.

use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio_rustls::rustls::ClientConfig;

use super::{Endpoint, Node};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: TempDir::new().unwrap() };
        std::fs::write(authority.path("ca.pem"), authority.issuer.pem()).unwrap();
        authority
    }

    pub fn path(&self, file: &str) -> String {
        self.folder.path().join(file).display().to_string()
    }

    fn issue(&self, name: &str, subject: &[(DnType, &str)]) -> (rcgen::Certificate, KeyPair) {
        let (mut parameters, key) = (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
        parameters.distinguished_name = DistinguishedName::new();
        subject.iter().for_each(|(kind, value)| parameters.distinguished_name.push(kind.clone(), *value));
        (parameters.signed_by(&key, &self.issuer).unwrap(), key)
    }

    /// Writes `node.pem` and `node.key` into the folder of `keeper`.
    pub fn certify(&self, host: &str, keeper: &Self) {
        let (certificate, key) = self.issue(host, &[(DnType::CommonName, "broker")]);
        std::fs::write(keeper.path("node.pem"), certificate.pem()).unwrap();
        std::fs::write(keeper.path("node.key"), key.serialize_pem()).unwrap();
    }

    /// A node, not yet started, with a certificate of this authority.
    pub fn node(&self) -> Node {
        let node = Node::new();
        self.certify(&node.host, self);
        node.setting("TLS_CERTIFICATE", &self.path("node.pem")).setting("TLS_KEY", &self.path("node.key"))
    }

    /// A client that trusts this authority, and may show a certificate of any.
    pub fn client(&self, to: &Endpoint, identity: Option<(&Self, &[(DnType, &str)])>) -> Endpoint {
        let config =
            ClientConfig::builder_with_provider(leveret::tls::provider()).with_safe_default_protocol_versions();
        let config = config
            .unwrap()
            .with_root_certificates(leveret::tls::authorities(&PathBuf::from(self.path("ca.pem"))).unwrap());
        let config = match identity.map(|(authority, subject)| authority.issue("device.example", subject)) {
            Some((certificate, key)) => {
                config.with_client_auth_cert(vec![certificate.der().clone()], key.into()).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        Endpoint { tls: Some(config.into()), ..to.clone() }
    }
}
