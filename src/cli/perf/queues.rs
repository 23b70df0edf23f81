//! The run's own queues.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;

use super::connection::Connection;
use super::run::Run;
use crate::frontend::amqp091::codec::Method;
use crate::message::{TableBuilder, TableRef};

/// Returns the number of messages in the queue.
async fn declare_one(connection: &mut Connection, queue: &str, passive: bool, arguments: TableRef<'_>) -> Result<u32> {
    connection.send(&Method::QueueDeclare {
        reserved: 0,
        queue,
        passive,
        durable: true,
        exclusive: false,
        auto_delete: false,
        no_wait: false,
        arguments,
    });
    connection
        .reply(|method| if let Method::QueueDeclareOk { messages, .. } = method { Some(messages) } else { None })
        .await
}

/// `attempted` counts the queues that may exist, should this fail or be cancelled.
pub async fn declare(
    connection: &mut Connection,
    queues: &[String],
    kind: Option<&str>,
    attempted: &mut usize,
) -> Result<()> {
    let arguments = kind.map(|kind| TableBuilder::default().string("x-queue-type", kind)).unwrap_or_default().finish();
    for queue in queues {
        *attempted += 1;
        declare_one(connection, queue, false, arguments.view()).await?;
    }
    Ok(())
}

pub async fn delete(connection: &mut Connection, queues: &[String]) -> Result<()> {
    for queue in queues {
        connection
            .call(&Method::QueueDelete { reserved: 0, queue, if_unused: false, if_empty: false, no_wait: false })
            .await?;
    }
    Ok(())
}

/// Keeps the control connection alive. With no consumers, it counts what the queues hold once all is published.
pub async fn count(run: &Run<'_>, connection: &mut Connection) -> Result<Infallible> {
    loop {
        if let Ok(outcome) = tokio::time::timeout(Duration::from_millis(50), connection.transfer()).await {
            outcome?;
            connection.drain(|_, _| Ok(()))?;
        }
        if run.options.consumers == 0 && !run.is_publishing() {
            let mut stored = 0;
            for queue in run.queues {
                stored += u64::from(declare_one(connection, queue, true, TableRef::default()).await?);
            }
            if run.stored.replace(stored) != stored {
                run.last_arrival.set(run.now());
            }
        }
    }
}
