//! The format of a backup.
//!
//! ```text
//! backup  = "leveret backup\n" version:u8 frame*
//! frame   = length:u32 checksum:u32 record                     (big-endian)
//! message = exchange:short routing_key:short properties:long body:long
//! ```
//!
//! A record is postcard. A checksum is the CRC-32C of all records so far, so none can be lost or moved unnoticed.

use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::ids::Name;
use crate::message::{self, Chunk, ChunkBuilder, Malformed, Message, Properties, put_long, put_short};
use crate::queue::{Label, Millis, Positions};

const MAGIC: &[u8] = b"leveret backup\n";
pub const VERSION: u8 = 1;
/// Room for the largest message or the largest definitions, and for what shares their record.
pub const MAX_RECORD_BYTES: usize = 640 << 20;

/// They come in this order, with any number of `Messages`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Begin(Summary),
    /// As `GET /api/definitions` gives them.
    Definitions(Bytes),
    Messages(Bundle),
    End,
    /// In place of the rest: why the broker could not go on.
    Failed(String),
}

impl Record {
    /// About as many bytes as it takes.
    pub fn size(&self) -> usize {
        match self {
            Self::Definitions(json) => json.len(),
            Self::Messages(bundle) => bundle.size(),
            _ => 0,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub leveret_version: String,
    pub taken_at: Millis,
    pub messages: u64,
    /// What could not be reached, and was left out on request.
    pub missing: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Place {
    Queue(Name),
    /// Dead letters and delayed messages that wait for room in this queue.
    Waiting(Name),
    /// Dead letters from this queue that have not been published on.
    Held(Name),
    /// Delayed messages that are due, and the dead letters of deleted queues.
    Due,
    Delayed,
    /// MQTT's retained messages.
    Retained,
}

/// Messages of one place, in order.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub vhost: Name,
    pub place: Place,
    pub parts: Vec<Part>,
    /// With the last messages of a stream.
    pub positions: Option<Positions>,
}

impl Bundle {
    /// About as many bytes as it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.parts.iter().map(|part| size_of::<Part>() + part.messages.len()).sum::<usize>()
    }

    /// Those that [`Summary`] counts. Retained messages are read last and as they are then, so their number is not known.
    pub fn messages(&self) -> u64 {
        self.parts.iter().filter(|_| self.place != Place::Retained).map(|part| u64::from(part.count)).sum()
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub label: Label,
    count: u32,
    messages: Bytes,
}

impl Part {
    pub fn new(label: Label, chunk: &Chunk) -> Self {
        let mut out = Vec::with_capacity(chunk.size());
        for message in chunk.all() {
            put_short(&mut out, message.exchange);
            put_short(&mut out, message.routing_key);
            put_long(&mut out, message.properties);
            put_long(&mut out, message.body);
        }
        Self { label, count: chunk.count(), messages: out.into() }
    }

    /// Checks each message as a publish would. There is at least one.
    pub fn to_chunk(&self) -> Result<Chunk, Malformed> {
        let (mut reader, mut chunk) =
            (message::Reader(&self.messages), ChunkBuilder::with_capacity(self.messages.len()));
        for _ in 0..self.count.max(1) {
            let (exchange, routing_key, properties) = (reader.short()?, reader.short()?, reader.long()?);
            Properties::parse(properties)?;
            chunk.push(&Message { exchange, routing_key, properties, body: reader.long()? });
        }
        reader.finish().map(|()| chunk.finish())
    }
}

#[derive(Default)]
pub struct Writer {
    checksum: Option<u32>,
}

impl Writer {
    /// The next bytes of the backup.
    pub fn encode(&mut self, record: &Record) -> Bytes {
        let mut out = if self.checksum.is_none() { [MAGIC, &[VERSION]].concat() } else { Vec::new() };
        let start = out.len();
        out.reserve(record.size());
        out.extend([0; 8]);
        let mut out = postcard::to_io(record, out).expect("records have no field that fails to encode");
        let (frame, encoded) = out[start..].split_at_mut(8);
        let checksum = *self.checksum.insert(crc32c::crc32c_append(self.checksum.unwrap_or(0), encoded));
        frame.copy_from_slice([encoded.len() as u32, checksum].map(u32::to_be_bytes).as_flattened());
        out.into()
    }
}

/// Returns nothing that it has not checked.
pub struct Reader<R> {
    source: R,
    checksum: u32,
    buffer: Vec<u8>,
    position: u64,
    unread: u64,
    pub summary: Summary,
    pub definitions: Bytes,
}

/// The broker gave up on a backup that may succeed another time.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Interrupted(String);

impl<R: Read> Reader<R> {
    pub fn open(source: R) -> Result<Self> {
        let (buffer, summary, definitions) = Default::default();
        let mut reader = Self { source, checksum: 0, buffer, position: 0, unread: 0, summary, definitions };
        reader.fill(MAGIC.len() + 1)?;
        let Some(&[version]) = reader.buffer.strip_prefix(MAGIC) else { bail!("it is not a backup of Leveret") };
        ensure!(version == VERSION, "it has format {version}, and this release reads format {VERSION}");
        let (Record::Begin(summary), Record::Definitions(definitions)) = (reader.record()?, reader.record()?) else {
            bail!("it is damaged: it does not begin with definitions");
        };
        Ok(Self { unread: summary.messages, summary, definitions, ..reader })
    }

    /// `None` once the backup has proved to be whole.
    pub fn next_bundle(&mut self) -> Result<Option<Bundle>> {
        match self.record()? {
            Record::Messages(bundle) if bundle.messages() <= self.unread => {
                self.unread -= bundle.messages();
                Ok(Some(bundle))
            }
            Record::End if self.unread == 0 => {
                ensure!(self.fill(1)? == 0, "it is damaged: there are bytes after its end");
                Ok(None)
            }
            _ => bail!("it is damaged: it does not hold the {} messages that it announces", self.summary.messages),
        }
    }

    pub fn bytes_read(&self) -> u64 {
        self.position
    }

    /// The buffer grows only as bytes come, whatever a damaged length says.
    fn fill(&mut self, length: usize) -> io::Result<usize> {
        self.buffer.clear();
        let read = (&mut self.source).take(length as u64).read_to_end(&mut self.buffer)?;
        self.position += read as u64;
        Ok(read)
    }

    fn record(&mut self) -> Result<Record> {
        let at = self.position;
        ensure!(self.fill(8)? == 8, "it is cut short after {} bytes", self.position);
        let mut frame = message::Reader(&self.buffer);
        let (length, checksum) = (frame.u32()? as usize, frame.u32()?);
        ensure!(length <= MAX_RECORD_BYTES, "it is damaged at byte {at}");
        ensure!(self.fill(length)? == length, "it is cut short after {} bytes", self.position);
        self.checksum = crc32c::crc32c_append(self.checksum, &self.buffer);
        ensure!(self.checksum == checksum, "it is damaged between bytes {at} and {}", self.position);
        match postcard::from_bytes(&self.buffer).with_context(|| format!("it is damaged at byte {at}"))? {
            Record::Failed(why) => Err(Interrupted(why).into()),
            record => Ok(record),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::Sender;

    fn bundle() -> Bundle {
        let sender = Sender::DeadLetter { rekeyed: true };
        let label = Label { priority: 3, sender, durable: true, deadline: Some(9), returns: 2, ..Label::default() };
        let message = Message { exchange: b"x", routing_key: b"k", properties: b"\0\0", body: b"body" };
        Bundle {
            vhost: "/".into(),
            place: Place::Held("q".into()),
            parts: vec![Part::new(label, &Chunk::from_iter([message]))],
            positions: None,
        }
    }

    fn read(bytes: &[u8]) -> Result<Vec<Bundle>> {
        let mut reader = Reader::open(bytes)?;
        std::iter::from_fn(|| reader.next_bundle().transpose()).collect()
    }

    #[test]
    fn the_encoding_of_this_version_stays_as_it_is() {
        let expected =
            b"\x02\x01/\x02\x01q\x01\x03\x02\x01\x01\0\0\x01\x09\x02\0\0\0\x01\x12\x01x\x01k\0\0\0\x02\0\0\0\0\0\x04body\0";
        assert_eq!((VERSION, postcard::to_stdvec(&Record::Messages(bundle())).unwrap()), (1, expected.into()));
    }

    #[test]
    fn every_truncation_and_every_flipped_bit_is_noticed() {
        let begin = Record::Begin(Summary { messages: 1, ..Summary::default() });
        let (records, mut writer) =
            ([begin, Record::Definitions("{}".into()), Record::Messages(bundle()), Record::End], Writer::default());
        let whole = records.map(|record| writer.encode(&record)).concat();
        assert_eq!(read(&whole).unwrap(), [bundle()]);
        assert!(read(&whole.repeat(2)).is_err());
        for bit in 0..whole.len() * 8 {
            let mut damaged = whole.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(read(&damaged).is_err() && read(&whole[..bit / 8]).is_err(), "{bit}");
        }
    }
}
