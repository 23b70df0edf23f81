//! What a verified JSON Web Token grants, by RabbitMQ's scopes.

use std::time::{Duration, SystemTime};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{Issuer, Right};
use crate::ids::Name;

#[derive(Debug)]
pub struct Token {
    pub user: Name,
    pub tags: Vec<String>,
    pub expires: SystemTime,
    scopes: Vec<Scope>,
}

/// `right:vhost/name`, or `right:vhost/exchange/key`.
#[derive(Debug)]
struct Scope {
    right: Right,
    vhost: Wildcard,
    name: Wildcard,
    key: Option<Wildcard>,
}

/// The pieces between the stars.
#[derive(Debug)]
struct Wildcard(Vec<Vec<Part>>);

#[derive(Debug)]
enum Part {
    Text(String),
    Vhost,
}

impl Wildcard {
    /// `{vhost}` stands for the vhost, and `{claim}` for that claim. Neither can bring a star with it.
    fn parse(text: &str, claims: &Value) -> Self {
        let literal = |text: &str| Part::Text(percent_decode_str(text).decode_utf8_lossy().into());
        let piece = |text: &str| {
            let mut rest = text.split('{');
            let mut parts = Vec::from_iter(rest.next().map(literal));
            for each in rest {
                match each.split_once('}').map(|(name, after)| (name, claims[name].as_str(), after)) {
                    Some(("vhost", _, after)) => parts.extend([Part::Vhost, literal(after)]),
                    Some((_, Some(value), after)) => parts.extend([Part::Text(value.into()), literal(after)]),
                    _ => parts.push(literal(&format!("{{{each}"))),
                }
            }
            parts
        };
        Self(text.split('*').map(piece).collect())
    }

    fn matches(&self, subject: &str, vhost: &str) -> bool {
        let mut pieces = self.0.iter().map(|piece| {
            piece.iter().map(|part| if let Part::Text(text) = part { text } else { vhost }).collect::<String>()
        });
        let Some(rest) = pieces.next().and_then(|first| subject.strip_prefix(&first)) else { return false };
        let Some(last) = pieces.next_back() else { return rest.is_empty() };
        let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(&piece)?.1));
        rest.is_some_and(|rest| rest.ends_with(&last))
    }
}

/// The words of a string or of a list, at a claim's name or at a path such as `realm_access.roles`.
fn words<'a>(claims: &'a Value, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let found = claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |value, key| &value[key]));
    let items = found.as_array().map_or(std::slice::from_ref(found), Vec::as_slice);
    items.iter().filter_map(Value::as_str).flat_map(str::split_whitespace)
}

impl Token {
    /// Stands for a token that was found to allow a publish which is made later.
    pub fn of_writer(user: Name) -> Self {
        let [vhost, name, key] = ["*"; 3].map(|all| Wildcard::parse(all, &Value::Null));
        let scopes = vec![Scope { right: Right::Write, vhost, name, key: Some(key) }];
        Self { user, tags: Vec::new(), expires: SystemTime::now() + Duration::from_secs(3600), scopes }
    }

    /// Allows everything, for good. It is for what an administrator has set up, and no user stands behind.
    pub fn of_operator(user: Name) -> Self {
        let any = || Wildcard::parse("*", &Value::Null);
        let scopes = Right::ALL.map(|right| Scope { right, vhost: any(), name: any(), key: Some(any()) }).into();
        let expires = SystemTime::now() + Duration::from_secs(u32::MAX.into());
        Self { user, tags: vec![super::Role::Impersonator.tag().into()], expires, scopes }
    }

    pub(super) fn from_claims(claims: &Value, issuer: &Issuer) -> Result<Self, String> {
        let user = issuer.user_claims.iter().find_map(|claim| claims[claim].as_str());
        let user = user.ok_or_else(|| format!("the token has none of the claims {:?}", issuer.user_claims))?;
        let lifetime = claims["exp"].as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let expires = lifetime.and_then(|lifetime| SystemTime::UNIX_EPOCH.checked_add(lifetime));
        let expires = expires.ok_or("the token's exp is not a time")?;
        let mut token = Self { user: user.into(), tags: Vec::new(), expires, scopes: Vec::new() };
        let scopes = issuer.scope_claims.iter().flat_map(|claim| words(claims, claim));
        for (kind, rest) in scopes.filter_map(|scope| scope.strip_prefix(&issuer.scope_prefix)?.split_once(':')) {
            token.tags.extend((kind == "tag").then(|| rest.into()));
            let right = Right::ALL.into_iter().find(|right| right.name() == kind);
            let mut parts = rest.split('/').map(|part| Wildcard::parse(part, claims));
            if let (Some(right), Some(vhost), Some(name), key, None) =
                (right, parts.next(), parts.next(), parts.next(), parts.next())
            {
                token.scopes.push(Scope { right, vhost, name, key });
            }
        }
        Ok(token)
    }

    fn scopes_in(&self, vhost: &str) -> impl Iterator<Item = &Scope> {
        self.scopes.iter().filter(move |scope| scope.vhost.matches(vhost, vhost))
    }

    pub fn reaches(&self, vhost: &str) -> bool {
        self.scopes_in(vhost).next().is_some()
    }

    /// As in RabbitMQ, only a scope with a third part allows a topic `key`.
    pub fn allows(&self, right: Right, vhost: &str, name: &str, key: Option<&str>) -> bool {
        let allows_key = |scope: &Scope| key.is_none_or(|key| scope.key.iter().any(|own| own.matches(key, vhost)));
        self.scopes_in(vhost).any(|scope| scope.right == right && scope.name.matches(name, vhost) && allows_key(scope))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_are_anchored_and_variables_are_literal() {
        let claims = serde_json::json!({ "sub": "a*" });
        for (pattern, hit, miss) in [
            ("ab*b", "abb", "ab"),
            ("*x*y*", "1x2y3", "yx"),
            ("%2F%2A", "/*", "/a"),
            ("q-{vhost}-{sub}", "q-v-a*", "q-v-ab"),
            ("{none}", "{none}", ""),
        ] {
            let wildcard = Wildcard::parse(pattern, &claims);
            assert!(wildcard.matches(hit, "v") && !wildcard.matches(miss, "v"), "{pattern}");
        }
    }
}
