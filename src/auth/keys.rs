//! The keys that sign tokens: from a setting, a file, or the issuer's JWKS address.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use serde::Deserialize;
use serde_json::Value;

use super::{Issuer, Token};

/// Keys are read again when they are this old, so that one that was withdrawn stops working.
const MAX_AGE: Duration = Duration::from_secs(300);
/// Tokens with unknown key ids cannot have the keys read more often than this.
const MIN_AGE: Duration = Duration::from_secs(2);
const FETCH_PATIENCE: Duration = Duration::from_secs(5);

struct Key {
    id: Option<String>,
    key: DecodingKey,
}

pub struct TokenKeys {
    issuer: Issuer,
    agent: ureq::Agent,
    keys: ArcSwap<Vec<Key>>,
    /// When they were last read. Holding it is the right to read them.
    read: tokio::sync::Mutex<Instant>,
}

/// Keys of a kind that signs no token are passed over.
fn parse_set(text: &str) -> Result<Vec<Key>> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<Value>,
    }
    // The parser's own error could quote a secret key.
    let Set { keys } = serde_json::from_str(text).ok().context("it is neither a PEM public key nor a JWK set")?;
    let signing = keys.into_iter().filter(|key| key["use"] != "enc");
    let keys = signing.filter_map(|key| serde_json::from_value::<Jwk>(key).ok());
    let keys = keys.filter_map(|jwk| Some(Key { key: DecodingKey::from_jwk(&jwk).ok()?, id: jwk.common.key_id }));
    Some(keys.collect::<Vec<_>>()).filter(|keys| !keys.is_empty()).context("the JWK set has no key that signs")
}

fn parse_file(text: &str) -> Result<Vec<Key>> {
    ensure!(!text.contains("PRIVATE KEY"), "it holds a private key, and only the public one belongs here");
    let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
    let pem = readers.iter().find_map(|read| read(text.as_bytes()).ok());
    pem.map_or_else(|| parse_set(text), |key| Ok(vec![Key { id: None, key }]))
}

impl TokenKeys {
    /// An issuer that cannot be reached does not keep the node from starting.
    pub fn new(issuer: Issuer) -> Result<Arc<Self>> {
        let tls = crate::tls::for_http_client(issuer.jwks_ca.as_deref())?;
        let agent = ureq::Agent::config_builder().tls_config(tls).max_redirects(0);
        let agent = agent.timeout_global(Some(FETCH_PATIENCE)).build().into();
        let read = Instant::now().checked_sub(MIN_AGE).unwrap_or_else(Instant::now).into();
        let keys = Self { issuer, agent, keys: ArcSwap::default(), read };
        keys.keys.store(keys.local_keys()?.into());
        Ok(keys.into())
    }

    fn local_keys(&self) -> Result<Vec<Key>> {
        let mut keys = Vec::new();
        if let Some(secret) = &self.issuer.secret {
            keys.push(Key { id: None, key: DecodingKey::from_secret(secret.as_bytes())? });
        }
        if let Some(path) = &self.issuer.key_file {
            let parsed = parse_file(&crate::text::read(path)?);
            keys.extend(parsed.with_context(|| format!("cannot use jwt_key_file {}", path.display()))?);
        }
        Ok(keys)
    }

    fn all_keys(&self) -> Result<Vec<Key>> {
        let mut keys = self.local_keys()?;
        if let Some(url) = &self.issuer.jwks_url {
            let text = self.agent.get(url).call().and_then(|mut answer| answer.body_mut().read_to_string());
            keys.extend(parse_set(&text.context("cannot fetch jwt_jwks_url")?).context("cannot use jwt_jwks_url")?);
        }
        Ok(keys)
    }

    /// In a task of its own, so that a client that hangs up cannot cut it short.
    fn refresh(self: &Arc<Self>, older_than: Duration) -> tokio::task::JoinHandle<()> {
        let keys = self.clone();
        tokio::spawn(async move {
            let mut read = keys.read.lock().await;
            if read.elapsed() >= older_than {
                let reader = keys.clone();
                match tokio::task::spawn_blocking(move || reader.all_keys()).await.expect("reading does not panic") {
                    Ok(fresh) => keys.keys.store(fresh.into()),
                    Err(error) => tracing::warn!("keeping the keys for tokens as they were: {error:#}"),
                }
                *read = Instant::now();
            }
        })
    }

    /// `None` if the secret is no token at all. An error is for the log.
    pub async fn verify(self: &Arc<Self>, secret: &[u8]) -> Option<Result<Token, String>> {
        let header = jsonwebtoken::decode_header(secret).ok()?;
        if self.read.try_lock().is_ok_and(|read| read.elapsed() >= MAX_AGE) {
            _ = self.refresh(MAX_AGE).await;
        }
        let mut claims = self.claims(secret, &header);
        if claims.is_none() {
            _ = self.refresh(MIN_AGE).await;
            claims = self.claims(secret, &header);
        }
        let claims = claims.unwrap_or_else(|| Err("no known key has signed the token".into()));
        Some(claims.and_then(|claims| Token::from_claims(&claims, &self.issuer)))
    }

    /// `None` if no key has signed the token. A key decides the kind of algorithm, so a public one is never an HMAC's.
    fn claims(&self, token: &[u8], header: &Header) -> Option<Result<Value, String>> {
        let fits = |key: &&Key| {
            let family: AlgorithmFamily = key.key.family();
            family.algorithms().contains(&header.alg) && key.id.iter().zip(&header.kid).all(|(own, id)| own == id)
        };
        let mut validation = Validation::new(header.alg);
        validation.set_audience(&[&self.issuer.audience]);
        validation.set_issuer(&[&self.issuer.name]);
        validation.set_required_spec_claims(&["exp", "aud", "iss"]);
        // The leeway is for an issuer whose clock is ahead. It must not let an expired token in.
        (validation.validate_nbf, validation.reject_tokens_expiring_in_less_than) = (true, validation.leeway);
        self.keys.load().iter().filter(fits).find_map(|key| match jsonwebtoken::decode(token, &key.key, &validation) {
            Ok(verified) => Some(Ok(verified.claims)),
            Err(error) if *error.kind() == jsonwebtoken::errors::ErrorKind::InvalidSignature => None,
            Err(error) => Some(Err(format!("the token is not valid: {error}"))),
        })
    }
}
