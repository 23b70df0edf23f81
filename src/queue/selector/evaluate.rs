//! Deciding whether a selector takes a message, in SQL's logic of true, false and unknown.

use std::cmp::Ordering;

use super::{Arithmetic, Expression, Selector, Subject, Wildcard};
use crate::message::{BLIND_COPIES, Field, Message, Properties, Property, amqp10};

/// A count of steps, and not a time, so that every leader gives up on the same messages.
const MAX_STEPS: usize = 1 << 22;
const DEFAULT_PRIORITY: u8 = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Value<'a> {
    /// Absent, or unknown.
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a [u8]),
    /// Present, but of a type that selectors do not have.
    Opaque,
}

impl<'a> Value<'a> {
    fn of(field: Field<'a>) -> Self {
        let number = || field.as_int().map(Self::Int).or(field.as_float().map(Self::Float));
        let time = || field.as_timestamp().map(Self::millis);
        let other = || field.as_bool().map_or(if field.is_void() { Self::Null } else { Self::Opaque }, Self::Bool);
        field.as_bytes().map(Self::Text).or_else(number).or_else(time).unwrap_or_else(other)
    }

    fn millis(seconds: u64) -> Self {
        seconds.saturating_mul(1000).try_into().map_or(Self::Opaque, Self::Int)
    }

    fn as_float(self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    /// Unknown if either is absent, and false if they are of different types.
    fn compare(self, other: Self, wanted: &[Ordering]) -> Option<bool> {
        let order = match (self, other) {
            (Self::Null, _) | (_, Self::Null) => return None,
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(&b)),
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(&b)),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            (a, b) => a.as_float().zip(b.as_float()).and_then(|(a, b)| a.partial_cmp(&b)),
        };
        Some(order.is_some_and(|order| wanted.contains(&order)))
    }

    /// Unknown after an overflow, or a division by zero.
    fn calculate(self, how: Arithmetic, other: Self) -> Self {
        type Operator<T, Result> = fn(T, T) -> Result;
        let (whole, real): (Operator<i64, Option<i64>>, Operator<f64, f64>) = match how {
            Arithmetic::Add => (i64::checked_add, |a, b| a + b),
            Arithmetic::Subtract => (i64::checked_sub, |a, b| a - b),
            Arithmetic::Multiply => (i64::checked_mul, |a, b| a * b),
            Arithmetic::Divide => (i64::checked_div, |a, b| a / b),
            Arithmetic::Remainder => (i64::checked_rem, |a, b| a % b),
        };
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => whole(a, b).map_or(Self::Null, Self::Int),
            (a, b) => a.as_float().zip(b.as_float()).map_or(Self::Null, |(a, b)| Self::Float(real(a, b))),
        }
    }
}

/// `AND` if `decisive` is false, and `OR` if it is true.
fn combine(parts: impl IntoIterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut result = Some(!decisive);
    for part in parts {
        match part {
            Some(truth) if truth == decisive => return part,
            Some(_) => {}
            None => result = None,
        }
    }
    result
}

struct Evaluation<'a> {
    encoded: &'a [u8],
    properties: &'a Properties<'a>,
    steps: usize,
}

impl<'a> Evaluation<'a> {
    fn read(&mut self, subject: &Subject) -> Value<'a> {
        let &Properties { headers, persistent, priority, expiration, .. } = self.properties;
        let value = match subject {
            Subject::Header(name) if name == BLIND_COPIES => None,
            Subject::Header(name) => {
                self.steps += headers.entries().len() / 4;
                headers.get(name).map(Value::of)
            }
            Subject::Property(Property::Type) => amqp10::subject(self.encoded).map(Value::Text),
            Subject::Property(property) => Properties::find(self.encoded, *property).map(Value::Text),
            Subject::Priority => Some(Value::Int(priority.unwrap_or(DEFAULT_PRIORITY).into())),
            Subject::Durable => Some(Value::Bool(persistent)),
            Subject::DeliveryMode => Some(Value::Text(if persistent { b"PERSISTENT" } else { b"NON_PERSISTENT" })),
            Subject::Timestamp => Properties::find(self.encoded, Property::Timestamp)
                .and_then(|seconds| Some(Value::millis(u64::from_be_bytes(seconds.try_into().ok()?)))),
            Subject::Ttl => expiration.and_then(|text| str::from_utf8(text).ok()?.parse().ok()).map(Value::Int),
        };
        value.unwrap_or(Value::Null)
    }

    fn truth(&mut self, expression: &'a Expression) -> Option<bool> {
        if let Value::Bool(truth) = self.value(expression) { Some(truth) } else { None }
    }

    fn value(&mut self, expression: &'a Expression) -> Value<'a> {
        self.steps += 16;
        let truth = match expression {
            _ if self.steps > MAX_STEPS => None,
            Expression::Null => None,
            Expression::Bool(truth) => Some(*truth),
            Expression::Int(number) => return Value::Int(*number),
            Expression::Float(number) => return Value::Float(*number),
            Expression::Text(text) => return Value::Text(text.as_bytes()),
            Expression::Read(subject) => return self.read(subject),
            Expression::Calculate(first, rest) => {
                let first = self.value(first);
                return rest.iter().fold(first, |result, (how, operand)| result.calculate(*how, self.value(operand)));
            }
            Expression::Compare(pair, wanted) => self.value(&pair[0]).compare(self.value(&pair[1]), wanted),
            Expression::Between(parts) => {
                let [value, low, high] = parts.each_ref().map(|part| self.value(part));
                let at_most = [Ordering::Less, Ordering::Equal];
                combine([low.compare(value, &at_most), value.compare(high, &at_most)], false)
            }
            Expression::In(value, choices) => {
                let value = self.value(value);
                combine(choices.iter().map(|choice| value.compare(self.value(choice), &[Ordering::Equal])), true)
            }
            Expression::Like(value, pattern) => match self.value(value) {
                Value::Null => None,
                Value::Text(text) => Some(self.is_like(text, pattern)),
                _ => Some(false),
            },
            Expression::IsNull(value) => Some(self.value(value) == Value::Null),
            Expression::Not(part) => self.truth(part).map(|truth| !truth),
            Expression::All(parts) => combine(parts.iter().map(|part| self.truth(part)), false),
            Expression::Any(parts) => combine(parts.iter().map(|part| self.truth(part)), true),
        };
        truth.map_or(Value::Null, Value::Bool)
    }

    /// After a mismatch, only the latest `%` needs to take one more character.
    fn is_like(&mut self, mut text: &[u8], mut pattern: &[Wildcard]) -> bool {
        fn past_character(text: &[u8]) -> &[u8] {
            &text[1 + text[1..].iter().take(3).take_while(|byte| **byte & 0xC0 == 0x80).count()..]
        }
        let mut retry: Option<(&[u8], &[Wildcard])> = None;
        while self.steps <= MAX_STEPS {
            self.steps += 1;
            (text, pattern) = match (text, pattern, retry) {
                ([], [], _) | (_, [Wildcard::AnyText], _) => return true,
                (_, [Wildcard::AnyText, rest @ ..], _) => *retry.insert((text, rest)),
                ([_, ..], [Wildcard::AnyCharacter, rest @ ..], _) => (past_character(text), rest),
                ([byte, more @ ..], [Wildcard::Byte(wanted), rest @ ..], _) if byte == wanted => (more, rest),
                (.., Some((from @ [_, ..], rest))) => *retry.insert((past_character(from), rest)),
                _ => return false,
            };
        }
        false
    }
}

impl Selector {
    /// Adds its work to `steps`. A message that takes too many does not match.
    pub fn matches(&self, message: &Message<'_>, properties: &Properties<'_>, steps: &mut usize) -> bool {
        let mut evaluation = Evaluation { encoded: message.properties, properties, steps: 0 };
        let truth = evaluation.truth(&self.condition);
        *steps += evaluation.steps;
        truth == Some(true) && evaluation.steps <= MAX_STEPS
    }
}
