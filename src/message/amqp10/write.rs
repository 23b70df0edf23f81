//! Encodes AMQP 1.0 values straight into a buffer.

use super::code::*;
use crate::message::put_long;

#[inline]
pub fn descriptor(out: &mut Vec<u8>, number: u8) {
    out.extend_from_slice(&[DESCRIBED, ULONG8, number]);
}

#[inline]
pub fn flag(out: &mut Vec<u8>, flag: bool) {
    out.push(if flag { TRUE } else { FALSE });
}

#[inline]
pub fn fixed(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    out.push(code);
    out.extend_from_slice(bytes);
}

#[inline]
pub fn uint(out: &mut Vec<u8>, number: u32) {
    match number {
        0 => out.push(UINT0),
        1..=255 => out.extend_from_slice(&[UINT8, number as u8]),
        _ => fixed(out, UINT, &number.to_be_bytes()),
    }
}

/// What goes before a binary, a string or a symbol of this length.
#[inline]
pub fn size(out: &mut Vec<u8>, code: u8, length: usize) {
    match u8::try_from(length) {
        Ok(length) => out.extend_from_slice(&[code, length]),
        Err(_) => fixed(out, code | WIDE, &(length as u32).to_be_bytes()),
    }
}

#[inline]
pub fn sized(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    size(out, code, bytes.len());
    out.extend_from_slice(bytes);
}

/// AMQP 0-9-1 takes any bytes for a name, and a string must be UTF-8.
#[inline]
pub fn string(out: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    match text.as_ref() {
        ascii if ascii.is_ascii() => sized(out, STRING, ascii),
        other => sized(out, STRING, String::from_utf8_lossy(other).as_bytes()),
    }
}

/// A symbol must be ASCII.
#[inline]
pub fn symbol(out: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    match text.as_ref() {
        ascii if ascii.is_ascii() => sized(out, SYMBOL, ascii),
        other => sized(out, SYMBOL, other.escape_ascii().to_string().as_bytes()),
    }
}

/// An array of strings or of symbols.
pub fn texts<'a>(out: &mut Vec<u8>, code: u8, texts: impl IntoIterator<Item = &'a [u8]>) {
    compound(out, ARRAY, |out| {
        out.push(code | WIDE);
        texts.into_iter().map(|text| put_long(out, text)).count()
    });
}

/// A list, a map or an array. `items` writes them and returns their number, in which keys count too.
#[inline]
pub fn compound(out: &mut Vec<u8>, code: u8, items: impl FnOnce(&mut Vec<u8>) -> usize) -> usize {
    out.push(code | WIDE);
    element(out, items)
}

/// Like [`compound`], in an array of such.
#[inline]
pub fn element(out: &mut Vec<u8>, items: impl FnOnce(&mut Vec<u8>) -> usize) -> usize {
    let start = out.len();
    out.extend_from_slice(&[0; 8]);
    let count = items(out);
    let head = ((out.len() - start - 4) as u64) << 32 | count as u64;
    out[start..start + 8].copy_from_slice(&head.to_be_bytes());
    count
}

/// A described list whose fields take less than 255 bytes.
#[inline]
pub fn short_list(out: &mut Vec<u8>, number: u8, count: u8, fields: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[DESCRIBED, ULONG8, number, LIST, 0, count]);
    let start = out.len();
    fields(out);
    out[start - 2] = (out.len() - start + 1) as u8;
}
