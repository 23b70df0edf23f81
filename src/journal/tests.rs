//! openraft's own suite for log stores and state machines, against RocksDB.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::Stream;
use openraft::StorageError;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use tempfile::TempDir;

use super::log::Log;
use super::state_machine::StateMachine;
use super::{Image, Incoming, Keyspace, LogId, Machine, Proposal, Types, snapshot};
use crate::ids::GroupId;
use crate::storage::{Directory, Op, Storage};

struct Ignoring;

impl Machine for Ignoring {
    fn load(&mut self, _: &Keyspace) {}

    fn apply(&mut self, _: u64, _: Proposal, _: &Keyspace, _: &mut Vec<Op>) -> Bytes {
        Bytes::new()
    }
}

/// The suite hands a snapshot straight to another machine, so this stands in for the network.
struct Receiving(StateMachine, Arc<Keyspace>);

impl RaftStateMachine<Types> for Receiving {
    type SnapshotData = Image;
    type SnapshotBuilder = snapshot::Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        self.0.applied_state().await
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send>(
        &mut self,
        entries: S,
    ) -> io::Result<()> {
        self.0.apply(entries).await
    }

    async fn get_snapshot_builder(&mut self) -> snapshot::Builder {
        self.0.get_snapshot_builder().await
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, image: Image) -> io::Result<()> {
        let (Image::Outgoing(outgoing), mut pages) = (image, Vec::new()) else { panic!("not a leader's snapshot") };
        outgoing.read(|page| {
            pages.push(page);
            true
        });
        let mut incoming = Incoming::begin(self.1.clone()).await?;
        for page in pages {
            incoming.write(page).await;
        }
        self.0.install_snapshot(meta, Image::Incoming(incoming)).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Image>>> {
        self.0.get_current_snapshot().await
    }
}

/// Each case gets a group of its own in one database.
struct Groups(Arc<Storage>);

impl StoreBuilder<Types, Log, Receiving> for Groups {
    async fn build(&self) -> Result<((), Log, Receiving), StorageError<Types>> {
        let keys = Keyspace::open(self.0.clone(), GroupId(rand::random_range(0..1 << 31)));
        Ok(((), Log::open(keys.clone()), Receiving(StateMachine::open(keys.clone(), Box::new(Ignoring)), keys)))
    }
}

#[tokio::test]
async fn the_log_and_the_state_machine_pass_the_suite_of_openraft() {
    let home = TempDir::new().unwrap();
    let storage = Storage::open_offline(Directory::open(home.path()).unwrap()).unwrap();
    Suite::test_all(Groups(storage.clone())).await.unwrap();
    storage.close().await;
}
