//! The frames of a publish. A message that arrived in one piece is taken straight from the read buffer.

use super::codec::{BASIC_CLASS, BODY, ContentHeader, Frame, HEADER};
use super::connection::{Connection, Fault};
use crate::blocking::aside;
use crate::error::{Result, refusal, refuse};
use crate::message::{Malformed, Message, Properties};

const PUBLISH: (u16, u16) = (60, 40);

/// A message that is still arriving.
pub struct Content {
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    mandatory: bool,
    /// With the size of the body, once the header has come.
    properties: Option<(Vec<u8>, usize)>,
    body: Vec<u8>,
}

impl Content {
    /// What its header announced.
    pub fn size(&self) -> usize {
        self.properties.as_ref().map_or(0, |(properties, size)| properties.len() + size)
    }
}

impl Connection {
    #[inline]
    pub fn publish(
        &mut self,
        channel: u16,
        exchange: &[u8],
        routing_key: &[u8],
        mandatory: bool,
        rest: &mut &[u8],
    ) -> Result<()> {
        if let Some((properties, body, after)) = self.whole_content(channel, rest) {
            *rest = after;
            return self
                .line
                .client
                .session(channel)
                .publish(Message { exchange, routing_key, properties, body }, mandatory);
        }
        let (exchange, routing_key) = (exchange.to_vec(), routing_key.to_vec());
        let content = Content { exchange, routing_key, mandatory, properties: None, body: Vec::new() };
        self.channels.entry(channel).or_default().content = Some(content.into());
        Ok(())
    }

    /// Anything but the usual case, faults included, is left for [`Self::more_content`].
    #[inline]
    fn whole_content<'a>(&self, channel: u16, mut input: &'a [u8]) -> Option<(&'a [u8], &'a [u8], &'a [u8])> {
        let mut next = |kind| {
            let frame = Frame::split(&mut input, self.terms.frame_max).ok()??;
            (frame.kind == kind && frame.channel == channel).then_some(frame.payload)
        };
        let (properties, size) = self.header(next(HEADER)?).ok()?;
        let body = if size == 0 { &[] } else { next(BODY)? };
        (body.len() == size).then_some((properties, body, input))
    }

    #[inline]
    fn header<'a>(&self, payload: &'a [u8]) -> Result<(&'a [u8], usize)> {
        let header = ContentHeader::decode(payload)
            .map_err(|cause| refusal!(FrameError, "cannot decode a content header: {cause}"))?;
        let (ContentHeader { class, body_size, properties }, max) =
            (header, self.line.client.broker().settings.max_message_size.0);
        if class != BASIC_CLASS {
            refuse!(UnexpectedFrame, "expected content header for class 60, got one for class {class} instead");
        }
        // Only another front end may write an original.
        if Properties::split(properties).1.len() < properties.len() {
            refuse!(FrameError, "cannot decode the properties of a message: {}", Malformed::PropertyFlags);
        }
        if body_size > max {
            refuse!(PreconditionFailed, "message size {body_size} is larger than configured max size {max}");
        }
        Ok((properties, body_size as usize))
    }

    pub fn more_content(&mut self, mut content: Box<Content>, frame: Frame<'_>) -> Result<(), Fault> {
        let added = self.add_frame(&mut content, frame);
        let outcome = match (added, &content.properties) {
            (Ok(()), Some((properties, size))) if content.body.len() == *size => {
                let Content { exchange, routing_key, body, mandatory, .. } = &*content;
                let message = Message { exchange, routing_key, properties, body };
                aside(body.len(), || self.line.client.session(frame.channel).publish(message, *mandatory))
            }
            (Ok(()), _) => {
                self.channels.entry(frame.channel).or_default().content = Some(content);
                return Ok(());
            }
            (failed, _) => failed,
        };
        self.line.uploads.finish(content.size());
        outcome.map_err(|error| Fault { error, method: PUBLISH })
    }

    fn add_frame(&mut self, content: &mut Content, frame: Frame<'_>) -> Result<()> {
        self.line.uploads.progressed = true;
        match content.properties {
            None if frame.kind == HEADER => {
                let (properties, size) = self.header(frame.payload)?;
                content.properties = Some((properties.to_vec(), size));
                self.line.uploads.add(self.line.client.broker(), content.size(), 0)
            }
            None => {
                refuse!(UnexpectedFrame, "expected content header for class 60, got non content header frame instead")
            }
            Some((_, size)) if frame.kind == BODY && content.body.len() + frame.payload.len() <= size => {
                content.body.reserve_exact(size - content.body.len());
                content.body.extend_from_slice(frame.payload);
                Ok(())
            }
            Some(_) => refuse!(UnexpectedFrame, "expected content body, got non content body frame instead"),
        }
    }
}
