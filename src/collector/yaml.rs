//! YAML as a tree that knows its lines, so that each error can name the key and the line.
//!
//! A scalar stays text until its key says what it is, so `key: 007` and `protocol: 1.0` mean what they show.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::Value;

use crate::text::is_like;

const MAX_DEPTH: usize = 32;
/// Of values and of bytes of text, with aliases written out.
const MAX_WEIGHT: usize = 4 << 20;

struct Node {
    line: usize,
    weight: usize,
    depth: usize,
    content: Content,
}

enum Content {
    Scalar {
        text: String,
        is_plain: bool,
    },
    List(Vec<Rc<Node>>),
    /// Each key with its line.
    Map(Vec<(String, usize, Rc<Node>)>),
}

struct Loader<'a> {
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Rc<Node>>,
}

impl<'a> Loader<'a> {
    fn event(&mut self) -> Result<(Event<'a>, usize)> {
        let event = self.events.next().context("the file ends early")?;
        let (event, span) = event.map_err(|error| anyhow!("line {}: {}", error.marker().line(), error.info()))?;
        Ok((event, span.start.line()))
    }

    /// `None` at the end of a list, a map or a document.
    fn node(&mut self, level: usize) -> Result<Option<Rc<Node>>> {
        let (event, line) = self.event()?;
        ensure!(level <= MAX_DEPTH, "line {line}: values nest deeper than {MAX_DEPTH} levels");
        let (content, anchor, tag) = match event {
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).with_context(|| format!("line {line}: an alias contains itself"));
                return node.cloned().map(Some);
            }
            Event::Scalar(text, style, anchor, mut tag) => {
                let is_string = tag.take_if(|tag| tag.is_yaml_core_schema() && tag.suffix == "str").is_some();
                (
                    Content::Scalar { text: text.into(), is_plain: style == ScalarStyle::Plain && !is_string },
                    anchor,
                    tag,
                )
            }
            Event::SequenceStart(anchor, tag) => {
                let items = std::iter::from_fn(|| self.node(level + 1).transpose()).collect::<Result<_>>()?;
                (Content::List(items), anchor, tag)
            }
            Event::MappingStart(anchor, tag) => (self.map(level + 1)?, anchor, tag),
            _ => return Ok(None),
        };
        ensure!(tag.is_none(), "line {line}: tags are not read; put quotes around a value that begins with !");
        let grow = |(weight, depth): (usize, usize), node: &Node| (weight + node.weight, depth.max(node.depth + 1));
        let (weight, depth) = match &content {
            Content::Scalar { text, .. } => (1 + text.len(), 0),
            Content::List(items) => items.iter().map(|item| &**item).fold((1, 0), grow),
            Content::Map(entries) => {
                entries.iter().fold((1, 0), |(weight, depth), (key, _, node)| grow((weight + key.len(), depth), node))
            }
        };
        ensure!(
            weight <= MAX_WEIGHT && depth <= MAX_DEPTH,
            "line {line}: it is too large with its aliases written out"
        );
        let node = Rc::new(Node { line, weight, depth, content });
        self.anchors.insert(anchor, node.clone());
        Ok(Some(node))
    }

    fn map(&mut self, level: usize) -> Result<Content> {
        let (mut entries, mut merged, mut lines) = (Vec::new(), Vec::new(), HashMap::new());
        while let Some(key) = self.node(level)? {
            let (line, value) = (key.line, self.node(level)?.context("a key has no value")?);
            let Content::Scalar { text, .. } = &key.content else { bail!("line {line}: a key must be text") };
            if let Some(first) = lines.insert(text.clone(), line) {
                bail!("line {line}: {text:?} is given twice, first on line {first}");
            }
            match &value.content {
                Content::List(maps) if text == "<<" => merged.clone_from(maps),
                _ if text == "<<" => merged = vec![value],
                _ => entries.push((text.clone(), line, value)),
            }
        }
        for map in merged {
            let Content::Map(more) = &map.content else { bail!("line {}: << takes a mapping", map.line) };
            entries.extend(more.iter().filter(|(key, line, _)| lines.insert(key.clone(), *line).is_none()).cloned());
        }
        Ok(Content::Map(entries))
    }
}

/// The documents that are not empty.
pub fn documents(text: &str) -> Result<Vec<Item>> {
    ensure!(text.len() <= MAX_WEIGHT, "the file has more than {MAX_WEIGHT} bytes");
    let (mut loader, mut all) = (Loader { events: Parser::new_from_str(text), anchors: HashMap::new() }, Vec::new());
    loop {
        match loader.event()?.0 {
            Event::StreamEnd => return Ok(all),
            Event::DocumentStart(_) => {
                let root = loader.node(0)?.map(|node| Item { path: String::new(), line: node.line, node });
                all.extend(root.filter(|root| !root.is_null()));
            }
            _ => {}
        }
    }
}

/// Puts the variable's value in place of each `${NAME}`. `$${` stands for `${`.
fn expand(mut text: &str) -> Result<String> {
    ensure!(!text.contains("$secret{"), "there is no vault for $secret{{…}}; pass the secret as ${{VARIABLE}}");
    let mut out = String::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            out.extend([before, "${"]);
            text = after;
            continue;
        }
        let is_name = |name: &str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        let split = after.split_once('}').filter(|(name, _)| is_name(name));
        let (name, rest) = split.context("expected ${VARIABLE}; write $${ to keep a ${")?;
        out.extend([before, &std::env::var(name).ok().with_context(|| format!("the variable {name} is not set"))?]);
        text = rest;
    }
    Ok(out + text)
}

/// A value, and where it stands.
#[derive(Clone)]
pub struct Item {
    path: String,
    line: usize,
    node: Rc<Node>,
}

impl Item {
    pub fn error(&self, why: impl std::fmt::Display) -> Error {
        anyhow!("line {}: {}{}{why:#}", self.line, self.path, if self.path.is_empty() { "" } else { ": " })
    }

    pub fn warn(&self, why: &str) {
        tracing::warn!("{}", self.error(why));
    }

    fn child(&self, key: &str, line: usize, node: &Rc<Node>) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { path: format!("{}{dot}{}", self.path, key.escape_debug()), line, node: node.clone() }
    }

    fn is_null(&self) -> bool {
        matches!(&self.node.content, Content::Scalar { text, is_plain: true } if ["", "~", "null", "Null", "NULL"].contains(&&**text))
    }

    /// Nothing in it has a value.
    pub fn is_blank(&self) -> bool {
        match &self.node.content {
            Content::Scalar { text, .. } => text.is_empty() || self.is_null(),
            Content::List(_) => self.items().iter().all(Self::is_blank),
            Content::Map(entries) => entries.iter().all(|(key, line, node)| self.child(key, *line, node).is_blank()),
        }
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.node.content, Content::Scalar { is_plain: true, .. })
    }

    pub fn is_list(&self) -> bool {
        matches!(self.node.content, Content::List(_))
    }

    /// An error does not repeat the text, which may be a secret, unless `read` does.
    pub fn parse<T>(&self, read: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let Content::Scalar { text, .. } = &self.node.content else {
            return Err(self.error("expected one value, not a list or a mapping"));
        };
        expand(text).and_then(|text| read(&text)).map_err(|why| self.error(why))
    }

    pub fn text(&self) -> Result<String> {
        self.parse(|text| Ok(text.into()))
    }

    /// A name on the wire.
    pub fn short_text(&self) -> Result<String> {
        self.parse(|text| (text.len() <= 255).then(|| text.into()).context("it has more than 255 bytes"))
    }

    pub fn integer(&self) -> Result<i64> {
        self.parse(|text| text.trim().parse().ok().with_context(|| format!("expected a whole number, not {text:?}")))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.parse(|text| {
            let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
            let names = Vec::from_iter(choices.iter().map(|(name, _)| *name)).join(", ");
            found.map(|(_, value)| *value).with_context(|| format!("expected one of {names}, not {text:?}"))
        })
    }

    /// The items of a list, or else the value itself.
    pub fn items(&self) -> Vec<Self> {
        let Content::List(nodes) = &self.node.content else { return vec![self.clone()] };
        nodes.iter().map(|node| Self { path: self.path.clone(), line: node.line, node: node.clone() }).collect()
    }

    pub fn fields(&self) -> Result<Fields> {
        let Content::Map(entries) = &self.node.content else { return Err(self.error("expected keys with values")) };
        let entries = entries.iter().map(|(key, line, node)| (key.clone(), self.child(key, *line, node))).collect();
        Ok(Fields { owner: self.clone(), entries, known: Vec::new() })
    }

    /// Only a scalar without quotes can be a number or a switch.
    pub fn json(&self) -> Result<Value> {
        match &self.node.content {
            _ if self.is_null() => Ok(Value::Null),
            Content::List(_) => self.items().iter().map(Self::json).collect(),
            Content::Map(_) => self.fields()?.rest().map(|(key, item)| Ok((key, item.json()?))).collect(),
            Content::Scalar { is_plain, .. } => self.parse(|text| {
                let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
                Ok(match (text.parse::<i64>(), number, text.to_ascii_lowercase().parse::<bool>()) {
                    _ if !is_plain => text.into(),
                    (Ok(whole), ..) => whole.into(),
                    (_, Some(number), _) if number.fract() == 0.0 && number.abs() < 9e15 => (number as i64).into(),
                    (_, Some(number), _) => number.into(),
                    (.., Ok(switch)) => switch.into(),
                    _ => text.into(),
                })
            }),
        }
    }
}

/// The keys of a mapping that have not been read yet.
pub struct Fields {
    pub owner: Item,
    entries: Vec<(String, Item)>,
    known: Vec<&'static str>,
}

impl Fields {
    /// A key without a value counts as left out.
    pub fn get(&mut self, key: &'static str) -> Option<Item> {
        self.known.push(key);
        let place = self.entries.iter().position(|(name, _)| name == key)?;
        Some(self.entries.remove(place).1).filter(|item| !item.is_null())
    }

    /// Like [`Self::get`], but an empty text counts as left out too.
    pub fn filled(&mut self, key: &'static str) -> Option<Item> {
        self.get(key).filter(|item| !item.is_blank())
    }

    pub fn required(&mut self, key: &'static str) -> Result<Item> {
        self.filled(key).ok_or_else(|| match self.entries.iter().find(|(name, _)| is_like(name, key)) {
            Some((_, item)) => item.error(format!("unknown key; did you mean {key}?")),
            None => self.owner.error(format!("{key} is missing")),
        })
    }

    pub fn fields(&mut self, key: &'static str) -> Result<Self> {
        let empty =
            Self { owner: self.owner.child(key, self.owner.line, &self.owner.node), entries: vec![], known: vec![] };
        self.get(key).map_or(Ok(empty), |item| item.fields())
    }

    pub fn choice<T: Copy>(&mut self, key: &'static str, choices: &[(&str, T)]) -> Result<T> {
        self.filled(key).map_or(Ok(choices[0].1), |item| item.choice(choices))
    }

    pub fn switch(&mut self, key: &'static str, default: bool) -> Result<bool> {
        let read = |text: &str| {
            let word = text.trim().to_ascii_lowercase();
            let switch = word.parse().ok().or_else(|| Some(word.parse::<i64>().ok()? != 0));
            switch.with_context(|| format!("expected true or false, not {text:?}"))
        };
        self.get(key).map_or(Ok(default), |item| item.parse(read))
    }

    pub fn number(&mut self, key: &'static str, range: RangeInclusive<u64>, default: u64) -> Result<u64> {
        let Some(item) = self.get(key) else { return Ok(default) };
        let number = item.integer()?;
        let outside = || item.error(format!("expected {} to {}, not {number}", range.start(), range.end()));
        u64::try_from(number).ok().filter(|number| range.contains(number)).ok_or_else(outside)
    }

    pub fn rest(self) -> impl Iterator<Item = (String, Item)> {
        self.entries.into_iter()
    }

    /// Refuses the keys that nobody has asked for.
    pub fn finish(self) -> Result<()> {
        let Some((name, item)) = self.entries.first() else { return Ok(()) };
        Err(item.error(match self.known.iter().find(|known| is_like(name, known)) {
            Some(known) => format!("unknown key; did you mean {known}?"),
            None => format!("unknown key; expected one of {}", self.known.join(", ")),
        }))
    }
}
