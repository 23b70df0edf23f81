//! Reading JSON as RabbitMQ and its tools write it.

use base64::prelude::*;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::error::{Result, refusal};
use crate::message::json::object_of;
use crate::message::{Table, TableRef};

/// An error names the place of the fault. `ignored` gets the path of each field that `T` does not have.
pub fn parse<T: DeserializeOwned>(bytes: &[u8], mut ignored: impl FnMut(serde_ignored::Path<'_>)) -> Result<T> {
    let text = crate::text::decode(bytes).map_err(|error| refusal!(SyntaxError, "not_json: {error}"))?;
    let mut json = serde_json::Deserializer::from_str(&text);
    let read = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&mut json, &mut ignored));
    let not_json = |error: &serde_json::Error| refusal!(SyntaxError, "not_json: {error}");
    let value = read.map_err(|error| match error.inner().is_data() {
        true => refusal!(PreconditionFailed, "{error}"),
        false => not_json(error.inner()),
    })?;
    json.end().map(|()| value).map_err(|error| not_json(&error))
}

/// Defines a type that is read from any JSON value, and says what it expected without quoting what it found.
macro_rules! lenient {
    ($($(#[$doc:meta])* $name:ident($inner:ty), $expected:literal, |$value:ident| $read:expr;)+) => {$(
        $(#[$doc])*
        #[derive(Default)]
        pub struct $name(pub $inner);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let $value = Value::deserialize(deserializer)?;
                $read.map(Self).ok_or_else(|| D::Error::custom(concat!("expected ", $expected)))
            }
        }
    )+};
}

lenient! {
    Object(Map<String, Value>), "an object", |value| object_of(value);
    Flag(bool), "true or false", |value| value.as_bool().or_else(|| value.as_str()?.parse().ok());
    Tags(Vec<String>), "tags as a list, or as one string with commas", |value| match value {
        Value::String(joined) => {
            Some(joined.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(String::from).collect())
        }
        listed => serde_json::from_value(listed).ok(),
    };
    Encoded(Table), "a field table in base64", |value| {
        let bytes = value.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
        bytes.and_then(|bytes| TableRef::parse(&bytes).ok().map(Table::from))
    };
    Secret(String), "a string", |value| value.as_str().map(String::from);
}
