//! AMQP 1.0 values, read in place. Nothing here recurses or allocates.

use super::super::{Malformed, Reader};

/// Format codes. Where a type has two sizes, the larger one's is 0x10 more.
pub mod code {
    pub const DESCRIBED: u8 = 0x00;
    pub const NULL: u8 = 0x40;
    pub const TRUE: u8 = 0x41;
    pub const FALSE: u8 = 0x42;
    pub const UINT0: u8 = 0x43;
    pub const ULONG0: u8 = 0x44;
    pub const LIST0: u8 = 0x45;
    pub const UBYTE: u8 = 0x50;
    pub const BYTE: u8 = 0x51;
    pub const UINT8: u8 = 0x52;
    pub const ULONG8: u8 = 0x53;
    pub const INT8: u8 = 0x54;
    pub const LONG8: u8 = 0x55;
    pub const BOOL: u8 = 0x56;
    pub const USHORT: u8 = 0x60;
    pub const SHORT: u8 = 0x61;
    pub const UINT: u8 = 0x70;
    pub const INT: u8 = 0x71;
    pub const FLOAT: u8 = 0x72;
    pub const ULONG: u8 = 0x80;
    pub const LONG: u8 = 0x81;
    pub const DOUBLE: u8 = 0x82;
    pub const TIMESTAMP: u8 = 0x83;
    pub const UUID: u8 = 0x98;
    pub const BINARY: u8 = 0xa0;
    pub const STRING: u8 = 0xa1;
    pub const SYMBOL: u8 = 0xa3;
    pub const LIST: u8 = 0xc0;
    pub const MAP: u8 = 0xc1;
    pub const ARRAY: u8 = 0xe0;
    pub const WIDE: u8 = 0x10;
}

use code::*;

/// The names that may stand for the descriptors that we read ourselves, between `amqp:` and the type.
const NAMES: [(&str, u8); 24] = [
    ("open:list", 0x10),
    ("begin:list", 0x11),
    ("attach:list", 0x12),
    ("flow:list", 0x13),
    ("transfer:list", 0x14),
    ("disposition:list", 0x15),
    ("detach:list", 0x16),
    ("end:list", 0x17),
    ("close:list", 0x18),
    ("received:list", 0x23),
    ("accepted:list", 0x24),
    ("rejected:list", 0x25),
    ("released:list", 0x26),
    ("modified:list", 0x27),
    ("coordinator:list", 0x30),
    ("header:list", 0x70),
    ("delivery-annotations:map", 0x71),
    ("message-annotations:map", 0x72),
    ("properties:list", 0x73),
    ("application-properties:map", 0x74),
    ("data:binary", 0x75),
    ("amqp-sequence:list", 0x76),
    ("amqp-value:*", 0x77),
    ("footer:map", 0x78),
];

type Result<T> = std::result::Result<T, Malformed>;

/// One value. What it contains is checked only as it is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Value<'a> {
    /// The encoded descriptors before the format code, if it is described.
    pub descriptors: &'a [u8],
    pub code: u8,
    /// Without the size, for the types that have one.
    pub bytes: &'a [u8],
}

#[inline(always)]
fn payload<'a>(code: u8, reader: &mut Reader<'a>) -> Result<&'a [u8]> {
    match code >> 4 {
        4 => Ok(&[]),
        category @ 5..=9 => reader.take(1 << (category - 5)),
        0xa | 0xc | 0xe => reader.short(),
        0xb | 0xd | 0xf => reader.long(),
        _ => Err(Malformed::FormatCode(code)),
    }
}

#[inline(always)]
fn constructor<'a>(reader: &mut Reader<'a>) -> Result<(&'a [u8], u8)> {
    let (start, mut code) = (reader.0, reader.u8()?);
    while code == DESCRIBED {
        payload(reader.u8()?, reader)?;
        code = reader.u8()?;
    }
    Ok((&start[..start.len() - reader.0.len() - 1], code))
}

impl<'a> Value<'a> {
    pub const NULL: Self = Self { descriptors: &[], code: NULL, bytes: &[] };

    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let (descriptors, code) = constructor(reader)?;
        Ok(Self { descriptors, code, bytes: payload(code, reader)? })
    }

    /// The format code, with both sizes of a type as the smaller.
    #[inline]
    pub fn kind(self) -> u8 {
        match self.code {
            LIST0 => LIST,
            sized @ BINARY.. => sized & !WIDE,
            fixed => fixed,
        }
    }

    /// The number of its outermost descriptor, if that is one of the specification's.
    #[inline]
    pub fn descriptor(self) -> Option<u8> {
        if let [_, ULONG8, number, ..] = self.descriptors {
            return Some(*number);
        }
        let descriptor = Self::read(&mut Reader(self.descriptors.get(1..)?)).ok()?;
        if descriptor.kind() != SYMBOL {
            return descriptor.unsigned()?.try_into().ok();
        }
        let name = descriptor.bytes.strip_prefix(b"amqp:")?;
        NAMES.iter().find_map(|(known, number)| (known.as_bytes() == name).then_some(*number))
    }

    #[inline]
    pub fn is_described_twice(self) -> bool {
        let mut reader = Reader(self.descriptors.get(1..).unwrap_or_default());
        self.descriptors.len() > 3 && Self::read(&mut reader).is_ok() && !reader.0.is_empty()
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.code == NULL
    }

    #[inline]
    pub fn unsigned(self) -> Option<u64> {
        let unsigned = matches!(self.code, UINT0 | ULONG0 | UBYTE | UINT8 | ULONG8 | USHORT | UINT | ULONG);
        unsigned.then(|| self.bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    /// In milliseconds.
    pub fn timestamp(self) -> Option<i64> {
        Some(i64::from_be_bytes(self.bytes.try_into().ok().filter(|_| self.code == TIMESTAMP)?))
    }

    /// For a field that may be null, like the following.
    #[inline]
    pub fn uint(self) -> Result<Option<u32>> {
        match self.unsigned().map(u32::try_from) {
            Some(Ok(number)) => Ok(Some(number)),
            _ if self.is_null() => Ok(None),
            _ => Err(Malformed::Expected("a uint")),
        }
    }

    #[inline]
    pub fn flag(self) -> Result<bool> {
        match self.code {
            TRUE => Ok(true),
            FALSE | NULL => Ok(false),
            BOOL => Ok(self.bytes != [0]),
            _ => Err(Malformed::Expected("a boolean")),
        }
    }

    /// The bytes of a string, a symbol or a binary.
    #[inline]
    pub fn octets(self) -> Result<Option<&'a [u8]>> {
        match self.kind() {
            BINARY | STRING | SYMBOL => Ok(Some(self.bytes)),
            NULL => Ok(None),
            _ => Err(Malformed::Expected("a string")),
        }
    }

    pub fn text(self) -> Result<Option<&'a str>> {
        self.octets()?.map(|bytes| str::from_utf8(bytes).map_err(|_| Malformed::Expected("UTF-8"))).transpose()
    }

    /// The elements of a list or an array, or a map's keys and values in turn. Null has none.
    #[inline]
    pub fn items(self) -> Result<Items<'a>> {
        let mut reader = Reader(self.bytes);
        let left = match self.code {
            NULL | LIST0 => 0,
            LIST | MAP | ARRAY => reader.u8()?.into(),
            _ if matches!(self.kind(), LIST | MAP | ARRAY) => reader.u32()?,
            _ => return Err(Malformed::Expected("a list or a map")),
        };
        // The elements of an array may take no bytes, and their number must not cost more than the bytes do.
        if left as usize > self.bytes.len() {
            return Err(Malformed::Truncated);
        }
        let shared = (self.kind() == ARRAY && left > 0).then(|| constructor(&mut reader)).transpose()?;
        Ok(Items { reader, left, shared })
    }

    /// The first fields of a list. Those that it leaves out are null.
    #[inline]
    pub fn fields<const N: usize>(self) -> Result<[Self; N]> {
        let mut fields = [Self::NULL; N];
        for (field, item) in fields.iter_mut().zip(self.items()?) {
            *field = item?;
        }
        Ok(fields)
    }

    /// The keys and values of a map.
    pub fn entries(self) -> Result<impl Iterator<Item = Result<(Self, Self)>>> {
        let mut items = self.items()?;
        if !matches!(self.kind(), MAP | NULL) || items.left % 2 != 0 {
            return Err(Malformed::Expected("a map"));
        }
        Ok(std::iter::from_fn(move || items.next().map(|key| Ok((key?, items.next().unwrap_or(Ok(Self::NULL))?)))))
    }

    /// Encodes it as it came.
    pub fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.descriptors);
        out.push(self.code);
        match self.code >> 4 {
            0xa | 0xc | 0xe => out.push(self.bytes.len() as u8),
            0xb | 0xd | 0xf => out.extend_from_slice(&(self.bytes.len() as u32).to_be_bytes()),
            _ => {}
        }
        out.extend_from_slice(self.bytes);
    }
}

pub struct Items<'a> {
    reader: Reader<'a>,
    left: u32,
    /// The constructor of an array's elements.
    shared: Option<(&'a [u8], u8)>,
}

impl<'a> Iterator for Items<'a> {
    type Item = Result<Value<'a>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        Some(match self.shared {
            Some((descriptors, code)) => {
                payload(code, &mut self.reader).map(|bytes| Value { descriptors, code, bytes })
            }
            None => Value::read(&mut self.reader),
        })
    }
}
