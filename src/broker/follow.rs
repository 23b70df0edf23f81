//! What changes of the topology mean for the node's open connections.

use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;

use super::client::Happening;
use super::clients::{Churn, Entry};
use super::{Broker, Event};
use crate::error::refusal;
use crate::topology::{Change, Record};

impl Broker {
    pub fn follow(&self, changes: &[Change]) {
        let [mut vhosts, mut users, mut permitted] = [(); 3].map(|()| HashSet::<&str>::default());
        let (mut created, mut deleted) = (0, 0);
        let leads = |shard| u64::from(self.topology.cluster.leader_of(shard) == Some(self.topology.cluster.node));
        for change @ (Change::Put(record) | Change::Remove(record)) in changes {
            match (change, record) {
                (Change::Remove(_), Record::Vhost(vhost)) => _ = vhosts.insert(&vhost.name),
                (Change::Remove(_), Record::User(user)) => _ = users.insert(&user.name),
                (_, Record::Permission(permission)) => _ = permitted.insert(&permission.user),
                (Change::Remove(_), Record::Queue(queue)) => deleted += leads(queue.target.shard),
                (_, Record::Queue(queue))
                    if self.newest_queue.fetch_max(queue.target.queue.0, Relaxed) < queue.target.queue.0 =>
                {
                    created += leads(queue.target.shard);
                }
                _ => {}
            }
        }
        self.count_churn(Churn::QueueCreated, created);
        self.count_churn(Churn::QueueDeleted, deleted);
        users.iter().for_each(|user| self.passwords.forget(user));
        if !(vhosts.is_empty() && users.is_empty() && permitted.is_empty()) {
            self.review(|name| vhosts.contains(name), |name| users.contains(name), |name| permitted.contains(name));
        }
    }

    /// Anything may have changed.
    pub fn follow_load(&self) {
        let topology = self.topology.current();
        self.review(|name| !topology.vhosts.contains_key(name), |name| !topology.users.contains_key(name), |_| true);
    }

    fn review(
        &self,
        lost_vhost: impl Fn(&str) -> bool,
        lost_user: impl Fn(&str) -> bool,
        has_new_rights: impl Fn(&str) -> bool,
    ) {
        let mut clients = self.clients.lock();
        for Entry { vhost, user, is_stored_user, mailbox, .. } in clients.all().map(|entry| &**entry) {
            if lost_vhost(vhost) {
                mailbox.post(Event::close(refusal!(ConnectionForced, "vhost '{vhost}' is deleted")));
            } else if *is_stored_user && lost_user(user) {
                mailbox.post(Event::close(refusal!(ConnectionForced, "user '{user}' is deleted")));
            } else if *is_stored_user && has_new_rights(user) {
                mailbox.post(Event(Happening::RightsChanged));
            }
        }
        // Kept, so that the node's totals never go down.
        let orphans: Vec<_> =
            clients.departed.extract_if(|vhost, _| vhost.as_deref().is_some_and(&lost_vhost)).collect();
        for (_, traffic) in orphans {
            clients.departed.entry(None).or_default().absorb(self.uptime_millis(), traffic);
        }
    }
}
