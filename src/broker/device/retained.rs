//! Finding retained messages. They are stored by the publish itself, as if for one more queue.

use crate::broker::client::Happening;
use crate::broker::{Client, Event, Output};
use crate::error::Result;
use crate::ids::Name;
use crate::message::Chunk;
use crate::shard::shelf::{RETAINED, ShelfCall, ShelfKey, shelf_key};

#[derive(Debug)]
pub struct RetainedPage {
    /// There may be none, even if more follow.
    pub messages: Chunk,
    pub next: Option<ShelfKey>,
}

impl Client {
    /// Reads a page of the retained messages that match a filter. It ends with [`Output::Retained`].
    pub fn find_retained(&mut self, filter: Name, from: Option<ShelfKey>) -> Result<()> {
        let vhost = self.broker().topology.current().vhost(&self.shared.vhost)?.def.id;
        // `a/#` matches `a` too. No topic has the byte 0 or 255.
        let (start, beyond) = match filter.split_once(['+', '#']) {
            Some((start, _)) => {
                (start.strip_suffix('/').filter(|_| filter[start.len()..] == *"#").unwrap_or(start), 255)
            }
            None => (&*filter, 0),
        };
        let start = shelf_key(RETAINED, &[vhost.0], start.as_bytes());
        let to = [&start[..], &[beyond]].concat();
        // Behind what the client has published itself.
        self.shared.flush();
        let page = self.broker().use_shelf(ShelfCall::Read { from: from.unwrap_or(start), to, filter: Some(filter) });
        let mailbox = self.shared.outbox.mailbox.clone();
        tokio::spawn(async move {
            let page = page.await.map(Option::unwrap_or_default).map(|page| {
                let messages = page.values.iter().flat_map(|(_, value)| value.all()).collect();
                Output::Retained(RetainedPage { messages, next: page.next })
            });
            mailbox.post(Event(Happening::Told(page.unwrap_or_else(Output::Close))));
        });
        Ok(())
    }
}
