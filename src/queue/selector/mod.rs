//! Message selectors, as JMS defines them: a subset of SQL-92's conditions, over headers and properties.

mod evaluate;
mod grammar;
mod names;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use names::Subject;

const MAX_BYTES: usize = 4 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Selector {
    text: Arc<str>,
    condition: Arc<Expression>,
}

#[derive(Debug, Clone, Copy)]
enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Wildcard {
    Byte(u8),
    AnyCharacter,
    AnyText,
}

/// Chains of operators are lists, so only parentheses and prefixes make a tree deeper.
#[derive(Debug)]
enum Expression {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    Read(Subject),
    Calculate(Box<Self>, Vec<(Arithmetic, Self)>),
    /// True if the two stand in one of these orders.
    Compare(Box<[Self; 2]>, &'static [Ordering]),
    Between(Box<[Self; 3]>),
    In(Box<Self>, Vec<Self>),
    Like(Box<Self>, Vec<Wildcard>),
    IsNull(Box<Self>),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Condition,
    Number,
    Text,
}

impl Expression {
    /// Refuses what is wrong for every message. `None` stands for any kind.
    fn check(&self, wanted: Option<Kind>) -> Result<(), String> {
        let all = |parts: &[Self], kind| parts.iter().try_for_each(|part| part.check(kind));
        let (kind, parts) = match self {
            Self::Null | Self::Read(_) => return Ok(()),
            Self::Bool(_) => (Kind::Condition, Ok(())),
            Self::Int(_) | Self::Float(_) => (Kind::Number, Ok(())),
            Self::Text(_) => (Kind::Text, Ok(())),
            Self::Calculate(first, rest) => {
                let mut operands = std::iter::once(&**first).chain(rest.iter().map(|(_, operand)| operand));
                (Kind::Number, operands.try_for_each(|operand| operand.check(Some(Kind::Number))))
            }
            Self::Compare(parts, _) => (Kind::Condition, all(&**parts, None)),
            Self::Between(parts) => (Kind::Condition, all(&**parts, None)),
            Self::In(value, choices) => (Kind::Condition, value.check(None).and(all(choices, None))),
            Self::Like(value, _) => (Kind::Condition, value.check(Some(Kind::Text))),
            Self::IsNull(value) => (Kind::Condition, value.check(None)),
            Self::Not(part) => (Kind::Condition, part.check(Some(Kind::Condition))),
            Self::All(parts) | Self::Any(parts) => (Kind::Condition, all(parts, Some(Kind::Condition))),
        };
        let name = |kind| ["a condition", "a number", "a string"][kind as usize];
        match wanted.filter(|wanted| *wanted != kind) {
            Some(wanted) => Err(format!("it has {} where {} must be", name(kind), name(wanted))),
            None => parts,
        }
    }
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is longer than {MAX_BYTES} bytes"));
        }
        let condition = grammar::parse(text)?;
        condition.check(Some(Kind::Condition))?;
        Ok(Self { text: text.into(), condition: condition.into() })
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl From<Selector> for String {
    fn from(selector: Selector) -> Self {
        selector.text().into()
    }
}

impl TryFrom<String> for Selector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}
