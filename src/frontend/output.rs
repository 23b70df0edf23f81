//! The bytes that wait for a socket. Small things are copied together; large bodies go out from where they lie.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use smallvec::SmallVec;
use tokio::io::AsyncWrite;

/// From this size on, a body is not worth copying.
pub const SPLICE_BYTES: usize = 8 << 10;
const MAX_SPARE_BYTES: usize = 4 << 20;
const MAX_SLICES: usize = 128;

thread_local! {
    /// Most writes are taken whole by the kernel, so one buffer serves all of a thread's connections.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[derive(Default)]
pub struct OutputBuffer {
    buffer: Vec<u8>,
    /// Shared bytes, each with the place in `buffer` before which it goes out.
    splices: VecDeque<(usize, Bytes)>,
    /// How much of `buffer` has been written.
    written: usize,
    spliced: usize,
}

impl OutputBuffer {
    /// The buffer to append to.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        if self.buffer.capacity() == 0 {
            self.buffer = SPARE.take();
        }
        &mut self.buffer
    }

    pub fn splice(&mut self, bytes: Bytes) {
        self.spliced += bytes.len();
        self.splices.push_back((self.buffer.len(), bytes));
    }

    /// The bytes that were added since it was last empty.
    pub fn added(&self) -> usize {
        self.buffer.len() + self.spliced
    }

    pub fn is_empty(&self) -> bool {
        self.written == self.buffer.len() && self.splices.is_empty()
    }

    pub fn clear(&mut self) {
        let mut buffer = std::mem::take(self).buffer;
        if (1..=MAX_SPARE_BYTES).contains(&buffer.capacity()) {
            buffer.clear();
            SPARE.set(buffer);
        }
    }

    /// Writes once, and returns how much.
    pub fn poll_write(
        &mut self,
        socket: &mut (impl AsyncWrite + Unpin),
        context: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let (mut slices, mut from) = (SmallVec::<[_; 8]>::new(), self.written);
        for (place, bytes) in self.splices.iter().take(MAX_SLICES / 2) {
            slices.extend([
                IoSlice::new(&self.buffer[std::mem::replace(&mut from, *place)..*place]),
                IoSlice::new(bytes),
            ]);
        }
        let rest = &self.buffer[from..self.splices.get(MAX_SLICES / 2).map_or(self.buffer.len(), |next| next.0)];
        let count = match slices.is_empty() {
            true => ready!(Pin::new(socket).poll_write(context, rest))?,
            false => {
                slices.push(IoSlice::new(rest));
                ready!(Pin::new(socket).poll_write_vectored(context, &slices))?
            }
        };
        drop(slices);
        self.advance(count);
        Poll::Ready(if count == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(count) })
    }

    fn advance(&mut self, mut count: usize) {
        while let Some((place, bytes)) = self.splices.front_mut().filter(|(place, _)| self.written + count > *place) {
            count -= *place - std::mem::replace(&mut self.written, *place);
            let taken = count.min(bytes.len());
            bytes.advance(taken);
            count -= taken;
            self.splices.pop_front_if(|(_, bytes)| bytes.is_empty());
        }
        self.written += count;
        if self.is_empty() {
            self.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn copied_and_spliced_bytes_leave_in_order_through_a_narrow_pipe() {
        let mut random = StdRng::seed_from_u64(8);
        for _ in 0..50 {
            let (mut output, mut expected) = (OutputBuffer::default(), Vec::<u8>::new());
            for _ in 0..random.random_range(1..300) {
                let piece: Vec<u8> = (0..random.random_range(1..40)).map(|_| random.random()).collect();
                expected.extend(&piece);
                if random.random() { output.tail().extend(piece) } else { output.splice(piece.into()) }
            }
            let ((mut near, mut far), mut found) = (tokio::io::duplex(random.random_range(1..5000)), Vec::<u8>::new());
            let write = async move {
                while !output.is_empty() {
                    std::future::poll_fn(|context| output.poll_write(&mut near, context)).await.unwrap();
                }
            };
            tokio::join!(write, far.read_to_end(&mut found)).1.unwrap();
            assert_eq!(found, expected);
        }
    }
}
