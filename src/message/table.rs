//! Field tables. They stay encoded, so that every type and the order of entries survive untouched.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::wire::{Malformed, Reader, put_long, put_short};

pub const MAX_NESTING: usize = 64;

/// One encoded value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Field<'a> {
    pub(super) tag: u8,
    /// Without the length prefix, for the types that have one.
    value: &'a [u8],
}

/// The size of a value, or `None` for the types that state their own.
#[inline]
fn width(tag: u8) -> Result<Option<usize>, Malformed> {
    Ok(Some(match tag {
        b'V' => 0,
        b't' | b'b' | b'B' => 1,
        b's' | b'u' => 2,
        b'I' | b'i' | b'f' => 4,
        b'D' => 5,
        b'l' | b'L' | b'd' | b'T' => 8,
        b'S' | b'x' | b'A' | b'F' => return Ok(None),
        other => return Err(Malformed::FieldType(other)),
    }))
}

impl<'a> Field<'a> {
    pub fn string(text: &'a [u8]) -> Self {
        Self { tag: b'S', value: text }
    }

    pub fn table(table: TableRef<'a>) -> Self {
        Self { tag: b'F', value: table.0 }
    }

    /// The encoded value, whatever its type.
    pub fn value(self) -> &'a [u8] {
        self.value
    }

    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let tag = reader.u8()?;
        let value = match width(tag)? {
            Some(width) => reader.take(width)?,
            None => reader.long()?,
        };
        Ok(Self { tag, value })
    }

    fn write(self, out: &mut Vec<u8>) {
        out.push(self.tag);
        match width(self.tag) {
            Ok(None) => put_long(out, self.value),
            _ => out.extend_from_slice(self.value),
        }
    }

    fn check(self, depth: usize) -> Result<(), Malformed> {
        if !matches!(self.tag, b'A' | b'F') {
            return Ok(());
        }
        if depth > MAX_NESTING {
            return Err(Malformed::TooDeep);
        }
        let mut reader = Reader(self.value);
        while !reader.0.is_empty() {
            if self.tag == b'F' {
                reader.short()?;
            }
            Self::read(&mut reader)?.check(depth + 1)?;
        }
        Ok(())
    }

    /// The value of any integer type.
    pub fn as_int(self) -> Option<i64> {
        let fold = |start: i64| self.value.iter().fold(start, |sum, &byte| sum << 8 | i64::from(byte));
        match self.tag {
            b'b' | b's' | b'I' | b'l' | b'L' => Some(fold(if self.value[0] >= 0x80 { -1 } else { 0 })),
            b'B' | b'u' | b'i' => Some(fold(0)),
            _ => None,
        }
    }

    pub fn as_float(self) -> Option<f64> {
        match self.tag {
            b'f' => Some(f32::from_be_bytes(self.value.try_into().ok()?).into()),
            b'd' => Some(f64::from_be_bytes(self.value.try_into().ok()?)),
            _ => None,
        }
    }

    pub fn as_bool(self) -> Option<bool> {
        (self.tag == b't').then(|| self.value != [0])
    }

    /// In seconds.
    pub fn as_timestamp(self) -> Option<u64> {
        self.value.try_into().ok().filter(|_| self.tag == b'T').map(u64::from_be_bytes)
    }

    /// The bytes of a long string.
    pub fn as_bytes(self) -> Option<&'a [u8]> {
        (self.tag == b'S').then_some(self.value)
    }

    pub fn as_str(self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    pub fn as_table(self) -> Option<TableRef<'a>> {
        (self.tag == b'F').then_some(TableRef(self.value))
    }

    pub fn as_array(self) -> Option<impl Iterator<Item = Field<'a>>> {
        let mut reader = Reader(self.value);
        (self.tag == b'A').then(|| std::iter::from_fn(move || Self::read(&mut reader).ok()))
    }

    /// The bytes of the value, without its type or length.
    pub fn encoded(self) -> &'a [u8] {
        self.value
    }

    pub fn is_void(self) -> bool {
        self.tag == b'V'
    }

    /// Equality of values: client libraries pick the width of a number, so the width does not count.
    pub fn equivalent(self, other: Field<'_>) -> bool {
        match (self.as_int(), other.as_int(), self.as_float(), other.as_float()) {
            (Some(a), Some(b), ..) => a == b,
            (.., Some(a), Some(b)) => a == b,
            _ if matches!((self.tag, other.tag), (b'S', b'x') | (b'x', b'S')) => self.value == other.value,
            _ => self == other,
        }
    }

    /// RabbitMQ's name for the type, as its error texts give it.
    pub fn type_name(self) -> &'static str {
        match self.tag {
            b't' => "bool",
            b'b' => "byte",
            b'B' => "unsignedbyte",
            b's' => "short",
            b'u' => "unsignedshort",
            b'I' => "signedint",
            b'i' => "unsignedint",
            b'l' | b'L' => "long",
            b'f' => "float",
            b'd' => "double",
            b'D' => "decimal",
            b'T' => "timestamp",
            b'S' => "longstr",
            b'x' => "binary",
            b'A' => "array",
            b'F' => "table",
            _ => "void",
        }
    }
}

impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.as_int(), self.as_float(), self.as_bool(), self.as_bytes()) {
            (Some(number), ..) => number.fmt(f),
            (_, Some(number), ..) => number.fmt(f),
            (_, _, Some(flag), _) => flag.fmt(f),
            (.., Some(text)) => String::from_utf8_lossy(text).fmt(f),
            _ => self.type_name().fmt(f),
        }
    }
}

/// The entries of a well-formed table, without the length that precedes them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TableRef<'a>(&'a [u8]);

impl<'a> TableRef<'a> {
    pub fn parse(entries: &'a [u8]) -> Result<Self, Malformed> {
        Field { tag: b'F', value: entries }.check(1).map(|()| Self(entries))
    }

    /// For entries that have been parsed before, or that we wrote.
    pub(super) fn checked(entries: &'a [u8]) -> Self {
        Self(entries)
    }

    pub fn entries(self) -> &'a [u8] {
        self.0
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Field<'a>)> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || Some((reader.short().ok()?, Field::read(&mut reader).ok()?)))
    }

    pub fn get(self, name: impl AsRef<[u8]>) -> Option<Field<'a>> {
        self.iter().find_map(|(key, field)| (key == name.as_ref()).then_some(field))
    }

    pub fn without(self, names: &[&str]) -> TableBuilder {
        self.iter().filter(|(key, _)| !names.iter().any(|name| name.as_bytes() == *key)).collect()
    }

    /// A copy with these entries at its end, in place of any that have their names.
    pub fn with(self, more: TableRef<'a>) -> TableBuilder {
        self.iter().filter(|(name, _)| more.get(name).is_none()).chain(more.iter()).collect()
    }

    /// The entries that [`Self::get`] finds: of those with one name, the first.
    pub fn distinct(self) -> impl Iterator<Item = (&'a [u8], Field<'a>)> {
        let mut seen = foldhash::HashSet::default();
        self.iter().filter(move |(name, _)| seen.insert(*name))
    }

    /// A copy with its entries in order, so that tables that differ only in order compare equal.
    pub fn sorted(self) -> Table {
        let mut entries: Vec<_> = self.iter().collect();
        entries.sort_unstable();
        entries.into_iter().collect::<TableBuilder>().finish()
    }
}

/// An owned, well-formed table.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Table(Box<[u8]>);

impl Table {
    pub fn view(&self) -> TableRef<'_> {
        TableRef(&self.0)
    }

    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<Field<'_>> {
        self.view().get(name)
    }
}

impl From<TableRef<'_>> for Table {
    fn from(table: TableRef<'_>) -> Self {
        Self(table.0.into())
    }
}

#[derive(Debug, Default)]
pub struct TableBuilder(Vec<u8>);

impl TableBuilder {
    pub fn field(mut self, name: impl AsRef<[u8]>, field: Field<'_>) -> Self {
        put_short(&mut self.0, name.as_ref());
        field.write(&mut self.0);
        self
    }

    pub fn string(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        self.field(name, Field::string(text.as_ref()))
    }

    pub fn bool(self, name: &str, flag: bool) -> Self {
        self.field(name, Field { tag: b't', value: &[flag.into()] })
    }

    pub fn int(self, name: &str, number: i64) -> Self {
        self.field(name, Field { tag: b'l', value: &number.to_be_bytes() })
    }

    pub fn table(self, name: &str, table: &Table) -> Self {
        self.field(name, Field::table(table.view()))
    }

    pub fn array<'a>(self, name: &str, items: impl IntoIterator<Item = Field<'a>>) -> Self {
        let mut value = Vec::new();
        items.into_iter().for_each(|item| item.write(&mut value));
        self.field(name, Field { tag: b'A', value: &value })
    }

    pub fn timestamp(self, name: &str, seconds: u64) -> Self {
        self.field(name, Field { tag: b'T', value: &seconds.to_be_bytes() })
    }

    pub fn view(&self) -> TableRef<'_> {
        TableRef(&self.0)
    }

    pub fn finish(self) -> Table {
        Table(self.0.into())
    }
}

impl<'a> FromIterator<(&'a [u8], Field<'a>)> for TableBuilder {
    fn from_iter<I: IntoIterator<Item = (&'a [u8], Field<'a>)>>(entries: I) -> Self {
        entries.into_iter().fold(Self::default(), |table, (name, field)| table.field(name, field))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn nested(levels: usize) -> Table {
        (1..levels).fold(Table::default(), |inner, _| TableBuilder::default().table("t", &inner).finish())
    }

    #[test]
    fn nesting_is_accepted_up_to_the_limit_and_no_further() {
        assert!(TableRef::parse(&nested(MAX_NESTING).0).is_ok());
        assert_eq!(TableRef::parse(&nested(MAX_NESTING + 1).0), Err(Malformed::TooDeep));
    }

    #[test]
    fn integers_compare_by_value_whatever_their_width() {
        let table = TableRef::parse(b"\x01ab\xff\x01bI\xff\xff\xff\xff\x01cB\xff").unwrap();
        let [a, b, c] = ["a", "b", "c"].map(|name| table.get(name).unwrap());
        assert_eq!([a, b, c].map(Field::as_int), [Some(-1), Some(-1), Some(255)]);
        assert!(a.equivalent(b) && !a.equivalent(c));
    }

    #[test]
    fn a_damaged_table_is_refused_or_encodes_back_to_the_same_bytes() {
        let whole = TableBuilder::default().int("n", 7).string("s", "text").bool("b", true).table("t", &nested(3));
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let mut bytes = whole.0.clone();
            *bytes.choose_mut(&mut random).unwrap() = random.random();
            bytes.truncate(random.random_range(0..2 * bytes.len()));
            if let Ok(table) = TableRef::parse(&bytes) {
                assert_eq!(table.iter().collect::<TableBuilder>().0, bytes);
                assert!(table.iter().all(|(_, field)| field.as_float().is_some() || field.equivalent(field)));
            }
        }
    }
}
