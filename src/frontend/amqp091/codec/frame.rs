//! Framing, and the frames that carry content.

use bytes::BufMut;

use super::Method;
use crate::error::{Result, refuse};
use crate::message::{Malformed, Reader};

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
pub const FRAME_END: u8 = 0xCE;
/// The bytes of a frame around its payload.
pub const FRAME_OVERHEAD: usize = 8;
pub const BASIC_CLASS: u16 = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes the first frame off `input`, if all of it has arrived.
    ///
    /// As in RabbitMQ, the payload may be as large as `frame_max`: some clients forget the overhead.
    #[inline]
    pub fn split(input: &mut &'a [u8], frame_max: usize) -> Result<Option<Self>> {
        let Some((&[kind, c0, c1, s0, s1, s2, s3], rest)) = input.split_first_chunk() else { return Ok(None) };
        let (channel, size) = (u16::from_be_bytes([c0, c1]), u32::from_be_bytes([s0, s1, s2, s3]) as usize);
        if size > frame_max {
            let limit = frame_max - FRAME_OVERHEAD;
            refuse!(FrameError, "type {kind}, all octets = <<>>: {{frame_too_large,{size},{limit}}}");
        }
        let Some((payload, [end, rest @ ..])) = rest.split_at_checked(size) else { return Ok(None) };
        if *end != FRAME_END {
            refuse!(FrameError, "type {kind}, {size} octets: {{invalid_frame_end_marker,{end}}}");
        }
        *input = rest;
        Ok(Some(Self { kind, channel, payload }))
    }

    /// The whole length of the frame that `start` begins, or the least that it takes to tell.
    pub fn length(start: &[u8]) -> usize {
        match start.first_chunk() {
            Some(&[_, _, _, s0, s1, s2, s3]) => u32::from_be_bytes([s0, s1, s2, s3]) as usize + FRAME_OVERHEAD,
            None => FRAME_OVERHEAD - 1,
        }
    }

    #[inline]
    pub fn write(&self, out: &mut impl BufMut) {
        out.put_slice(&frame_start(self.kind, self.channel, self.payload.len()));
        out.put_slice(self.payload);
        out.put_u8(FRAME_END);
    }
}

/// The bytes before a payload.
#[inline]
pub fn frame_start(kind: u8, channel: u16, size: usize) -> [u8; 7] {
    let ([c0, c1], [s0, s1, s2, s3]) = (channel.to_be_bytes(), (size as u32).to_be_bytes());
    [kind, c0, c1, s0, s1, s2, s3]
}

#[inline]
pub fn put_method(out: &mut Vec<u8>, channel: u16, method: &Method<'_>) {
    let start = out.len();
    out.extend_from_slice(&[0; 7]);
    method.encode(out);
    let head = frame_start(METHOD, channel, out.len() - start - 7);
    out[start..start + 7].copy_from_slice(&head);
    out.push(FRAME_END);
}

/// The payload of a content header frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_size: u64,
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(payload);
        let (class, _weight, body_size) = (reader.u16()?, reader.u16()?, reader.u64()?);
        Ok(Self { class, body_size, properties: reader.0 })
    }
}

#[inline]
pub fn put_content_header(out: &mut Vec<u8>, channel: u16, properties: &[u8], body_size: usize) {
    let mut head = [0; 19];
    let mut rest = &mut head[..];
    rest.put_slice(&frame_start(HEADER, channel, 12 + properties.len()));
    rest.put_u32(u32::from(BASIC_CLASS) << 16);
    rest.put_u64(body_size as u64);
    out.extend_from_slice(&head);
    out.extend_from_slice(properties);
    out.push(FRAME_END);
}

/// Appends the header and body frames that follow a publish, a delivery or a return.
#[inline]
pub fn put_content(out: &mut Vec<u8>, channel: u16, properties: &[u8], body: &[u8], frame_max: usize) {
    put_content_header(out, channel, properties, body.len());
    for payload in body.chunks(frame_max - FRAME_OVERHEAD) {
        Frame { kind: BODY, channel, payload }.write(out);
    }
}
