//! Frames. Transfers and dispositions are read and written in place; the rest goes through `fe2o3-amqp-types`.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use super::fault::Fault;
use super::fault::{Result, fault};
use crate::message::amqp10::code::*;
use crate::message::amqp10::{Value, write};
use crate::message::{Malformed, Reader};

pub const HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
pub const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
const FRAME_HEADER_BYTES: usize = 8;
/// The types of frames.
pub const AMQP: u8 = 0;
pub const SASL: u8 = 1;

pub const OPEN: u8 = 0x10;
pub const BEGIN: u8 = 0x11;
pub const ATTACH: u8 = 0x12;
pub const FLOW: u8 = 0x13;
pub const TRANSFER: u8 = 0x14;
pub const DISPOSITION: u8 = 0x15;
pub const DETACH: u8 = 0x16;
pub const END: u8 = 0x17;
pub const CLOSE: u8 = 0x18;

pub const RECEIVED: u8 = 0x23;
pub const ACCEPTED: u8 = 0x24;
pub const REJECTED: u8 = 0x25;
pub const RELEASED: u8 = 0x26;
pub const MODIFIED: u8 = 0x27;

const COORDINATOR: u8 = 0x30;

const MAX_DEPTH: usize = 16;

#[derive(Debug, Clone, Copy)]
pub struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    /// Null in a heartbeat.
    pub performative: Value<'a>,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The whole length of the frame that `start` begins, or the least that it takes to tell.
    #[inline]
    pub fn length(start: &[u8]) -> usize {
        start.first_chunk().map_or(4, |size| u32::from_be_bytes(*size) as usize)
    }

    /// Takes the first frame off `input`, if all of it has arrived.
    #[inline]
    pub fn split(input: &mut &'a [u8], frame_max: usize) -> Result<Option<Self>> {
        let size = Self::length(input);
        if input.len() >= 4 && !(FRAME_HEADER_BYTES..=frame_max).contains(&size) {
            return Err(fault!(ConnectionError::FramingError, "a frame of {size} bytes is not from 8 to {frame_max}"));
        }
        let Some(frame @ &[_, _, _, _, offset, kind, high, low, ..]) = input.split_off(..size) else { return Ok(None) };
        let Some(body) = frame.get(usize::from(offset) * 4..).filter(|_| offset >= 2) else {
            return Err(fault!(ConnectionError::FramingError, "the data offset {offset} is not within its frame"));
        };
        let mut reader = Reader(body);
        let performative = if body.is_empty() { Value::NULL } else { Value::read(&mut reader)? };
        Ok(Some(Self { kind, channel: u16::from_be_bytes([high, low]), performative, payload: reader.0 }))
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        let mut plain = Vec::with_capacity(2 * self.performative.bytes.len() + 16);
        simplify(&mut plain, self.performative, 0)?;
        serde_amqp::from_slice(&plain).map_err(|cause| fault!(AmqpError::DecodeError, "cannot decode a frame: {cause}"))
    }
}

/// Encodes a value again, in the forms that `serde_amqp` reads safely. That decoder allocates whatever a size
/// claims, recurses without a limit, and loses its place in arrays that are empty or not of simple values.
fn simplify(out: &mut Vec<u8>, value: Value<'_>, depth: usize) -> std::result::Result<(), Malformed> {
    if depth > MAX_DEPTH {
        return Err(Malformed::Expected("values that nest at most 16 levels deep"));
    }
    // The target of transactions, which we refuse like a missing one.
    if depth == 1 && value.descriptor() == Some(COORDINATOR) {
        out.push(NULL);
        return Ok(());
    }
    if let [_, descriptor @ ..] = value.descriptors {
        let descriptor = Value::read(&mut Reader(descriptor))?;
        if value.is_described_twice() || !matches!(descriptor.kind(), SYMBOL | ULONG0 | ULONG8 | ULONG) {
            return Err(Malformed::Expected("one descriptor, which is a symbol or a ulong"));
        }
        out.extend_from_slice(value.descriptors);
    }
    let kind = value.kind();
    if !matches!(kind, LIST | MAP | ARRAY) {
        Value { descriptors: &[], ..value }.write(out);
        return Ok(());
    }
    let items = value.items()?.collect::<std::result::Result<Vec<_>, _>>()?;
    match items.first() {
        None if kind == ARRAY => out.push(NULL),
        Some(first) if kind == ARRAY && !first.descriptors.is_empty() => {
            return Err(Malformed::Expected("no array of described values"));
        }
        Some(first) if kind == ARRAY && matches!(first.kind(), SYMBOL | STRING) => {
            write::texts(out, first.kind(), items.iter().map(|item| item.bytes));
        }
        _ if kind == MAP && items.len() % 2 != 0 => return Err(Malformed::Expected("a value for each key")),
        _ => {
            let mut result = Ok(());
            write::compound(out, if kind == MAP { MAP } else { LIST }, |out| {
                result = items.iter().try_for_each(|item| simplify(out, *item, depth + 1));
                items.len()
            });
            result?;
        }
    }
    Ok(())
}

/// Begins a frame, whose size [`end_frame`] fills in.
#[inline]
pub fn begin_frame(out: &mut Vec<u8>, kind: u8, channel: u16) -> usize {
    let [high, low] = channel.to_be_bytes();
    out.extend_from_slice(&[0, 0, 0, FRAME_HEADER_BYTES as u8, 2, kind, high, low]);
    out.len() - FRAME_HEADER_BYTES
}

/// `more` bytes are still to follow.
#[inline]
pub fn end_frame(out: &mut [u8], start: usize, more: usize) {
    let size = (out.len() - start + more) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

pub fn put_value(out: &mut Vec<u8>, value: &impl Serialize) {
    out.extend(serde_amqp::to_vec(value).expect("what we decoded or built can be encoded"));
}

pub fn put_frame(out: &mut Vec<u8>, kind: u8, channel: u16, performative: &impl Serialize) {
    let start = begin_frame(out, kind, channel);
    put_value(out, performative);
    end_frame(out, start, 0);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Transfer {
    pub handle: u32,
    pub id: Option<u32>,
    pub format: u32,
    pub settled: bool,
    pub more: bool,
    pub aborted: bool,
}

impl Transfer {
    #[inline]
    pub fn read(performative: Value<'_>) -> std::result::Result<Self, Malformed> {
        let [handle, id, _tag, format, settled, more, _mode, _state, _resume, aborted] = performative.fields()?;
        Ok(Self {
            handle: handle.uint()?.ok_or(Malformed::Expected("a handle"))?,
            id: id.uint()?,
            format: format.uint()?.unwrap_or(0),
            settled: settled.flag()?,
            more: more.flag()?,
            aborted: aborted.flag()?,
        })
    }
}

/// Begins a transfer frame. Its last byte is the flag `more`, which is false. The id also serves as the tag.
#[inline]
pub fn begin_transfer(out: &mut Vec<u8>, channel: u16, handle: u32, id: u32, settled: bool) -> usize {
    let start = begin_frame(out, AMQP, channel);
    write::short_list(out, TRANSFER, 6, |out| {
        write::uint(out, handle);
        let [a, b, c, d] = id.to_be_bytes();
        out.extend_from_slice(&[
            UINT,
            a,
            b,
            c,
            d,
            BINARY,
            4,
            a,
            b,
            c,
            d,
            UINT0,
            if settled { TRUE } else { FALSE },
            FALSE,
        ]);
    });
    start
}

#[derive(Debug, Clone, Copy)]
pub struct Disposition<'a> {
    pub of_receiver: bool,
    pub first: u32,
    pub last: u32,
    pub settled: bool,
    pub state: Value<'a>,
}

impl<'a> Disposition<'a> {
    #[inline]
    pub fn read(performative: Value<'a>) -> std::result::Result<Self, Malformed> {
        let [role, first, last, settled, state] = performative.fields()?;
        let first = first.uint()?.ok_or(Malformed::Expected("a first delivery"))?;
        Ok(Self {
            of_receiver: role.flag()?,
            first,
            last: last.uint()?.unwrap_or(first),
            settled: settled.flag()?,
            state,
        })
    }
}

/// Settles deliveries with an outcome.
pub fn put_disposition(
    out: &mut Vec<u8>,
    channel: u16,
    of_receiver: bool,
    [first, last]: [u32; 2],
    outcome: u8,
    fault: Option<&Fault>,
) {
    let start = begin_frame(out, AMQP, channel);
    write::descriptor(out, DISPOSITION);
    write::compound(out, LIST, |out| {
        write::flag(out, of_receiver);
        write::uint(out, first);
        write::uint(out, last);
        write::flag(out, true);
        write::descriptor(out, outcome);
        match fault {
            None => out.push(LIST0),
            Some(fault) => {
                _ = write::compound(out, LIST, |out| [fault.encodable()].map(|error| put_value(out, &error)).len())
            }
        }
        5
    });
    end_frame(out, start, 0);
}
