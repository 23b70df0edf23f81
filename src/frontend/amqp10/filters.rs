//! What a receiver asks for in its filters and properties, as the arguments of a consumer.

use fe2o3_amqp_types::definitions::Fields;
use fe2o3_amqp_types::messaging::FilterSet;
use fe2o3_amqp_types::primitives::{Symbol, Value};
use serde_amqp::descriptor::Descriptor;

use super::codec::put_value;
use super::fault::{Result, fault};
use crate::message::amqp10::{self, code, to_table, write};
use crate::message::{Reader, Table};

const OFFSET: &str = "x-stream-offset";
const SELECTOR: &str = "x-selector";
/// Filters that become conditions on these parts of a message, by their names in a selector.
const OF_PROPERTIES: &str = "properties";
const OF_APPLICATION: &str = "application_properties";

/// The name and the number of each filter's descriptor, and its argument.
const FILTERS: [(&str, Option<u64>, &str); 7] = [
    ("apache.org:selector-filter:string", Some(0x468c_0000_0004), SELECTOR),
    ("amqp:sql-filter", Some(0x120), SELECTOR),
    ("amqp:properties-filter", Some(0x173), OF_PROPERTIES),
    ("amqp:application-properties-filter", Some(0x174), OF_APPLICATION),
    ("rabbitmq:stream-offset-spec", None, OFFSET),
    ("rabbitmq:stream-filter", None, "x-stream-filter"),
    ("rabbitmq:stream-match-unfiltered", None, "x-stream-match-unfiltered"),
];

const PROPERTIES: [(&str, &str); 3] =
    [("rabbitmq:priority", "x-priority"), ("consumer-group", "x-consumer-group"), ("cursor", OFFSET)];

/// A filter that we do not know refuses the link, since few clients look whether the answer still has it.
pub fn arguments(filters: Option<&FilterSet>, properties: Option<&Fields>) -> Result<Table> {
    let (mut found, mut conditions) = (Vec::<(&str, Value)>::new(), Vec::new());
    for (key, filter) in filters.into_iter().flatten().filter(|(_, filter)| **filter != Value::Null) {
        let (descriptor, value) = match filter {
            Value::Described(filter) => (filter.descriptor.clone(), &filter.value),
            // Old clients of RabbitMQ name the filter by its key alone.
            plain => (Descriptor::Name(key.clone()), plain),
        };
        let known = FILTERS.iter().find(|(name, number, _)| match &descriptor {
            Descriptor::Name(given) => given.0 == *name,
            Descriptor::Code(given) => Some(*given) == *number,
        });
        let unknown = || fault!(AmqpError::NotImplemented, "the filter '{:.100}' is not supported", key.0);
        match (known.ok_or_else(unknown)?.2, value) {
            (section @ (OF_PROPERTIES | OF_APPLICATION), wanted) => {
                conditions.push(conditions_on(section, wanted).ok_or_else(|| {
                    fault!(
                        AmqpError::InvalidField,
                        "the filter '{:.100}' must map names to strings, numbers or booleans",
                        key.0
                    )
                })?)
            }
            (OFFSET, Value::Timestamp(time)) => {
                found.push((OFFSET, format!("timestamp={}", time.milliseconds().max(0)).into()))
            }
            (argument, value) => found.push((argument, value.clone())),
        }
    }
    found.extend((!conditions.is_empty()).then(|| (SELECTOR, conditions.join(" AND ").into())));
    for (key, value) in properties.into_iter().flatten() {
        found
            .extend(PROPERTIES.iter().find(|(name, _)| key.0 == *name).map(|(_, argument)| (*argument, value.clone())));
    }
    found.sort_by_key(|(argument, _)| *argument);
    if let Some([(argument, _), _]) = found.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(fault!(AmqpError::InvalidField, "the link asks for {argument} twice"));
    }
    let mut map = Vec::new();
    write::compound(&mut map, code::MAP, |out| {
        for (argument, value) in &found {
            write::symbol(out, argument);
            put_value(out, value);
        }
        2 * found.len()
    });
    let arguments = to_table(amqp10::Value::read(&mut Reader(&map))?)?;
    match found.iter().find(|(argument, _)| arguments.get(argument).is_none()) {
        Some((argument, _)) => Err(fault!(AmqpError::InvalidField, "the value for {argument} has the wrong type")),
        None => Ok(arguments),
    }
}

/// A selector that asks for each of the values. A string that begins with `&p:` is a prefix, and with `&s:` a suffix.
fn conditions_on(section: &str, wanted: &Value) -> Option<String> {
    let literal = |text: &str| text.replace('\'', "''");
    let pattern = |text: &str| literal(text).replace('!', "!!").replace('%', "!%").replace('_', "!_");
    let condition = |(name, value): (&Value, &Value)| {
        let (Value::String(name) | Value::Symbol(Symbol(name))) = name else { return None };
        let test = match value {
            Value::String(text) | Value::Symbol(Symbol(text)) => match text.split_at_checked(3) {
                Some(("&p:", prefix)) => format!("LIKE '{}%' ESCAPE '!'", pattern(prefix)),
                Some(("&s:", suffix)) => format!("LIKE '%{}' ESCAPE '!'", pattern(suffix)),
                _ => format!("= '{}'", literal(if text.starts_with("&&") { &text[1..] } else { text })),
            },
            Value::Binary(bytes) => format!("= '{}'", literal(str::from_utf8(bytes).ok()?)),
            Value::Null => "IS NOT NULL".into(),
            Value::Bool(flag) => format!("= {flag}"),
            Value::Float(number) => format!("= {:?}", f64::from(number.0)),
            Value::Double(number) => format!("= {:?}", number.0),
            // Selectors see a message id that is a number as its digits.
            Value::Ulong(number) if section == OF_PROPERTIES => format!("= '{number}'"),
            other => format!("= {}", whole_number(other)?),
        };
        Some(format!("{section}.\"{}\" {test}", name.replace('"', "\"\"")))
    };
    let Value::Map(wanted) = wanted else { return None };
    Some(wanted.iter().map(condition).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())?.join(" AND "))
}

fn whole_number(value: &Value) -> Option<i64> {
    Some(match *value {
        Value::Ubyte(number) => number.into(),
        Value::Ushort(number) => number.into(),
        Value::Uint(number) => number.into(),
        Value::Ulong(number) => number.try_into().ok()?,
        Value::Byte(number) => number.into(),
        Value::Short(number) => number.into(),
        Value::Int(number) => number.into(),
        Value::Long(number) => number,
        _ => return None,
    })
}
