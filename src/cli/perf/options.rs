//! What to measure.

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::value_parser;

use super::stamp::Stamp;

#[derive(clap::Args)]
pub struct Options {
    /// The broker, as amqp://user:password@host:port/vhost, or amqps:// for TLS
    #[arg(long, env = "LEVERET_AMQP_URL", hide_env_values = true, default_value = "amqp://guest:guest@127.0.0.1:5672")]
    pub url: String,
    /// A PEM file of the authorities to trust for amqps [default: the public ones]
    #[arg(long, env = "LEVERET_CA", value_name = "FILE")]
    pub ca: Option<std::path::PathBuf>,
    /// Publishing connections
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub producers: u16,
    /// Consuming connections; 0 only fills the queues
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    pub consumers: u16,
    /// Queues, shared out among the producers and among the consumers
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub queues: u16,
    /// Body size, such as 100 or 4KiB
    #[arg(short, long, value_name = "BYTES", default_value = "1KiB", value_parser = body_size)]
    pub size: usize,
    /// How long to publish [default: 10, unless --count is given]
    #[arg(short, long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..))]
    pub duration: Option<u32>,
    /// Messages to publish, over all producers
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Messages per second, over all producers [default: as fast as possible]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// Unconfirmed messages per producer; 0 turns confirms off
    #[arg(long, value_name = "N", default_value_t = 1000)]
    pub confirm: usize,
    /// Unacknowledged messages per consumer and queue; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 1000)]
    pub prefetch: u16,
    /// Acknowledge this many messages at once [default: a tenth of the prefetch]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    ack_every: Option<u16>,
    /// Consume without acknowledgements
    #[arg(long, conflicts_with_all = ["ack_every", "prefetch"])]
    pub auto_ack: bool,
    /// Publish transient messages instead of persistent ones
    #[arg(long)]
    pub transient: bool,
    /// The x-queue-type of the queues [default: the broker's]
    #[arg(long, value_name = "TYPE", value_parser = ["classic", "quorum"])]
    pub queue_type: Option<String>,
    /// Give up when the broker makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = value_parser!(u32).range(2..))]
    pub timeout: u32,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

fn body_size(text: &str) -> Result<usize, String> {
    match text.parse() {
        Ok(ByteSize(size)) if (Stamp::SIZE as u64..=512 << 20).contains(&size) => Ok(size as usize),
        _ => Err(format!("a body takes from {} bytes to 512MiB", Stamp::SIZE)),
    }
}

impl Options {
    pub fn check(&self) -> Result<()> {
        let can_ack = self.prefetch == 0 || self.ack_every() <= self.prefetch;
        ensure!(can_ack, "--ack-every must not exceed --prefetch, or the consumers would never acknowledge");
        Ok(())
    }

    pub fn ack_every(&self) -> u16 {
        self.ack_every.unwrap_or(if self.prefetch == 0 { 100 } else { self.prefetch.div_ceil(10) })
    }

    pub fn seconds(&self) -> Option<u32> {
        self.duration.or(self.count.is_none().then_some(10))
    }
}
