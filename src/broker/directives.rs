//! The headers by which a publisher tells the broker what to do with a message.

use crate::error::{Result, refuse};
use crate::message::{BLIND_COPIES, Field, TableRef};
use crate::queue::{MAX_EXPIRY, Millis};

pub const DELAY: &str = "x-delay";

#[derive(Debug, Default)]
pub struct Directives<'a> {
    /// The further routing keys in `CC` and `BCC`.
    pub copies: Vec<&'a str>,
    /// There is a `BCC`.
    pub blind: bool,
    pub delay: Option<Millis>,
}

impl<'a> Directives<'a> {
    #[inline]
    pub fn read(headers: TableRef<'a>) -> Result<Self> {
        let mut found = Self::default();
        for (name, field) in headers.iter() {
            if name == DELAY.as_bytes() {
                found.delay = delay(field)?;
            } else if name == b"CC" || name == BLIND_COPIES.as_bytes() {
                let Some(items) = field.as_array() else {
                    let (name, kind) = (name.escape_ascii(), field.type_name());
                    refuse!(PreconditionFailed, "invalid message: {{unacceptable_type_in_header,\"{name}\",{kind}}}");
                };
                found.copies.extend(items.filter_map(|item| item.as_str()).filter(|key| key.len() <= 255));
                found.blind |= name != b"CC";
            }
        }
        found.copies.sort_unstable();
        found.copies.dedup();
        Ok(found)
    }
}

/// As RabbitMQ's plugin does, it takes any number, also in a string, and leaves anything else alone.
fn delay(field: Field<'_>) -> Result<Option<Millis>> {
    let number = field.as_int().map(|number| number as f64).or(field.as_float());
    let delay = number.or_else(|| field.as_str()?.parse().ok()).map(|number| number.ceil() as Millis);
    if let Some(delay) = delay.filter(|delay| *delay > MAX_EXPIRY) {
        refuse!(PreconditionFailed, "invalid header '{DELAY}': {{value_too_large,{delay}}}");
    }
    Ok(delay)
}
