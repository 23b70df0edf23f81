//! RabbitMQ's definitions, on their way in.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::brokers::Brokers;
use crate::cli::table::{items, text};
use crate::shovel;
use crate::topology::QUEUE_TYPE;

pub struct Definitions {
    all: Value,
    /// What carries over with a difference.
    pub notes: Vec<String>,
}

fn entries<'a>(document: &'a mut Value, section: &str) -> impl Iterator<Item = &'a mut Value> {
    document.get_mut(section).and_then(Value::as_array_mut).into_iter().flatten().filter(|entry| entry.is_object())
}

/// Returns why each entry that was left out was refused.
fn import(brokers: &Brokers, document: &Value, query: &str) -> Result<Vec<String>> {
    let answer = brokers.to.post_with(&["definitions"], query, document.to_string());
    Ok(items(&answer.context("Leveret did not take the definitions")?["refused"]).map(text).collect())
}

impl Definitions {
    pub fn fetch(brokers: &Brokers, keeps_classic: bool) -> Result<Self> {
        let (mut all, mut notes) = (brokers.from.get(&["definitions"])?, Vec::new());
        for queue in entries(&mut all, "queues").filter(|_| keeps_classic) {
            let kinds = [&queue["type"], &queue["arguments"][QUEUE_TYPE]];
            if queue["durable"] == true && !kinds.iter().any(|kind| *kind == "quorum" || *kind == "stream") {
                let mut arguments = queue["arguments"].as_object().cloned().unwrap_or_default();
                arguments.insert(QUEUE_TYPE.into(), "classic".into());
                (queue["arguments"], queue["one_copy"]) = (arguments.into(), true.into());
            }
        }
        for shovel in entries(&mut all, "parameters").filter(|entry| entry["component"] == shovel::COMPONENT) {
            let name = text(&shovel["name"]);
            notes.push(format!("shovel '{name}' starts in Leveret at the end: delete it in RabbitMQ then"));
            if let Some(mode) = shovel["value"].get_mut("ack-mode").filter(|mode| **mode != "on-confirm") {
                notes.push(format!("shovel '{name}' gets the ack-mode on-confirm, in place of {}", text(mode)));
                *mode = "on-confirm".into();
            }
        }
        if entries(&mut all, "users").any(|user| user["name"] == brokers.to_user) {
            notes.push(format!("user '{}' gets RabbitMQ's password and tags at the end", brokers.to_user));
        }
        Ok(Self { all, notes })
    }

    pub fn counts(&self) -> BTreeMap<&'static str, usize> {
        let sections = ["users", "vhosts", "policies", "parameters", "exchanges", "queues", "bindings"];
        sections.into_iter().map(|section| (section, items(&self.all[section]).count())).collect()
    }

    pub fn refusals(&self, brokers: &Brokers) -> Result<Vec<String>> {
        import(brokers, &self.all, "dry_run=true")
    }

    /// The rest, and what has to wait: the login that the migration itself uses, and shovels, which would move
    /// messages while they are counted.
    fn split(&self, brokers: &Brokers) -> (Value, Value) {
        let (mut first, mut last) = (self.all.clone(), json!({}));
        for (section, field, value) in
            [("users", "name", &*brokers.to_user), ("parameters", "component", shovel::COMPONENT)]
        {
            if let Some(entries) = first.get_mut(section).and_then(Value::as_array_mut) {
                last[section] = entries.extract_if(.., |entry| entry[field] == value).collect();
            }
        }
        (first, last)
    }

    /// Imports only what differs from `earlier`, so that changes in Leveret stay. Returns what was refused.
    pub fn import_first(&self, brokers: &Brokers, earlier: Option<&Self>) -> Result<Vec<String>> {
        let (mut first, mut count) = (self.split(brokers).0, 0);
        for (section, entries) in first.as_object_mut().into_iter().flatten() {
            let Some(entries) = entries.as_array_mut() else { continue };
            let known: HashSet<&Value> = earlier.iter().flat_map(|earlier| items(&earlier.all[section])).collect();
            entries.retain(|entry| !known.contains(entry));
            count += entries.len();
        }
        if count == 0 { Ok(Vec::new()) } else { import(brokers, &first, "partial=true") }
    }

    pub fn import_last(&self, brokers: &Brokers) -> Result<Vec<String>> {
        import(brokers, &self.split(brokers).1, "partial=true")
    }
}
