//! Reads settings from a file, the environment and flags, and remembers where each came from.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::NAMES;

const PREFIX: &str = "LEVERET_";

/// A value for a known setting, not yet parsed.
pub struct Assignment {
    pub(super) name: &'static str,
    pub(super) text: String,
    /// The setting as the user wrote it, and where.
    pub(super) origin: String,
}

pub fn from_file(path: &Path) -> Result<Vec<Assignment>> {
    from_toml(&crate::text::read(path)?, &path.display().to_string())
}

pub(super) fn from_toml(source: &str, file: &str) -> Result<Vec<Assignment>> {
    let place = |offset| format!("{file}, line {}", source.bytes().take(offset).filter(|&b| b == b'\n').count() + 1);
    // The error's own `Display` quotes the line, which may hold a secret.
    let table = DeTable::parse(source)
        .map_err(|error| anyhow!("{}: {}", place(error.span().map_or(0, |span| span.start)), error.message()))?;
    let mut assignments = Vec::new();
    for (key, value) in table.get_ref() {
        let (place, key) = (place(key.span().start), key.get_ref());
        if value.get_ref().is_table() {
            bail!("{place}: unknown section {key:?}; every setting stands at the top level");
        }
        let Some(&name) = NAMES.iter().find(|&name| name == key) else {
            bail!("{place}: unknown setting {key:?}; did you mean {}?", nearest(key, NAMES.iter().copied()));
        };
        let text = text_of(value, source).with_context(|| format!("{place}: {name} cannot hold a table"))?;
        assignments.push(Assignment { name, text, origin: format!("{place}: {name}") });
    }
    Ok(assignments)
}

/// The value as a variable would spell it.
fn text_of(value: &Spanned<DeValue<'_>>, source: &str) -> Option<String> {
    match value.get_ref() {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Array(items) => {
            Some(items.iter().map(|item| text_of(item, source)).collect::<Option<Vec<_>>>()?.join(","))
        }
        DeValue::Table(_) => None,
        _ => Some(source[value.span()].into()),
    }
}

/// `others` are the `LEVERET_*` variables that have a meaning but are not settings.
pub fn from_environment(
    variables: impl IntoIterator<Item = (OsString, OsString)>,
    others: &[String],
) -> Result<Vec<Assignment>> {
    let known: Vec<_> = NAMES.iter().map(|name| format!("{PREFIX}{}", name.to_uppercase())).collect();
    let mut assignments = Vec::new();
    for (variable, value) in variables {
        let variable = variable.to_string_lossy().into_owned();
        if !variable.starts_with(PREFIX) || others.contains(&variable) || is_service_link(&variable, &value) {
            continue;
        }
        let Some(index) = known.iter().position(|known| *known == variable) else {
            let nearest = nearest(&variable, known.iter().chain(others).map(String::as_str));
            bail!("unknown environment variable {variable}; did you mean {nearest}?");
        };
        let origin = format!("environment variable {variable}");
        let text = value.into_string().map_err(|_| anyhow!("{origin} must be UTF-8"))?;
        assignments.push(Assignment { name: NAMES[index], text, origin });
    }
    Ok(assignments)
}

/// Kubernetes gives every pod such variables for each service whose name starts with `leveret`.
fn is_service_link(variable: &str, value: &OsString) -> bool {
    ["_SERVICE_HOST", "_SERVICE_PORT", "_TCP_", "_UDP_"].iter().any(|part| variable.contains(part))
        || [b"tcp://", b"udp://"]
            .iter()
            .any(|scheme| variable.contains("_PORT") && value.as_encoded_bytes().starts_with(*scheme))
}

/// Takes the name of a setting, and the value of its flag if that was given.
pub fn from_flags(flags: impl IntoIterator<Item = (&'static str, Option<String>)>) -> impl Iterator<Item = Assignment> {
    flags.into_iter().filter_map(|(name, text)| {
        assert!(NAMES.contains(&name), "the flag {name} has no setting");
        Some(Assignment { name, text: text?, origin: format!("--{}", name.replace('_', "-")) })
    })
}

fn nearest<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> &'a str {
    let bare = |name: &str| name.trim_start_matches(PREFIX).to_lowercase();
    // Shared letter pairs also find a name whose words are swapped or left out.
    let likeness = |name: &str| {
        let (wrong, name) = (bare(wrong), bare(name));
        strsim::sorensen_dice(&wrong, &name) + strsim::normalized_damerau_levenshtein(&wrong, &name)
    };
    names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}
