//! Users, and their permissions in vhosts.

use std::sync::Arc;

use super::records::{Draft, Record};
use super::{Topology, Vhost};
use crate::auth::{Permission, TopicPermission, User};
use crate::error::{Result, refusal, refuse};
use crate::ids::Name;

impl Topology {
    pub fn user(&self, name: &str) -> Result<&Arc<User>> {
        self.users.get(name).ok_or_else(|| refusal!(NotFound, "no user '{name}'"))
    }
}

impl Vhost {
    pub fn topic_permissions_of(&self, user: &Name) -> impl Iterator<Item = &Arc<TopicPermission>> {
        let from_user = self.topic_permissions.range((user.clone(), Name::default())..);
        from_user.map(|(_, permission)| permission).take_while(move |permission| permission.user == *user)
    }
}

impl Draft {
    /// The user's limits stay as they are.
    pub(super) fn put_user(&mut self, user: User) {
        let current = self.users.get(&user.name);
        let user = User { limits: current.map_or(user.limits, |current| current.limits), ..user };
        if current.is_none_or(|current| **current != user) {
            if current.is_some_and(|current| current.password != user.password) {
                self.close_logins_of(&user.name);
            }
            self.put(Record::User(user.into()));
        }
    }

    pub(super) fn delete_user(&mut self, name: &Name) -> Result<()> {
        let user = self.user(name)?.clone();
        for vhost in self.vhosts.clone().values() {
            let topics = vhost.topic_permissions_of(name).cloned().map(Record::TopicPermission);
            let records = vhost.permissions.get(name).cloned().map(Record::Permission).into_iter().chain(topics);
            records.for_each(|record| self.remove(record));
        }
        self.close_logins_of(name);
        self.remove(Record::User(user));
        Ok(())
    }

    fn vhost_for(&self, vhost: &str, user: &str) -> Result<&Vhost> {
        if !self.users.contains_key(user) {
            refuse!(PreconditionFailed, "vhost_or_user_not_found: there is no user '{user}'");
        }
        self.vhost(vhost)
            .map_err(|_| refusal!(PreconditionFailed, "vhost_or_user_not_found: there is no vhost '{vhost}'"))
    }

    pub(super) fn put_permission(&mut self, new: Arc<Permission>) -> Result<()> {
        if self.vhost_for(&new.vhost, &new.user)?.permissions.get(&new.user) != Some(&new) {
            self.put(Record::Permission(new));
        }
        Ok(())
    }

    pub(super) fn delete_permission(&mut self, vhost: &str, user: &str) -> Result<()> {
        let permission = self.vhost(vhost)?.permissions.get(user).cloned();
        self.remove(Record::Permission(permission.ok_or_else(|| refusal!(NotFound, "no such permission"))?));
        Ok(())
    }

    pub(super) fn put_topic_permission(&mut self, new: Arc<TopicPermission>) -> Result<()> {
        let key = (new.user.clone(), new.exchange.clone());
        if self.vhost_for(&new.vhost, &new.user)?.topic_permissions.get(&key) != Some(&new) {
            self.put(Record::TopicPermission(new));
        }
        Ok(())
    }

    /// Those for one exchange, or for all.
    pub(super) fn delete_topic_permissions(&mut self, vhost: &str, user: &Name, exchange: Option<Name>) -> Result<()> {
        let own = self.vhost(vhost)?.topic_permissions_of(user);
        let chosen: Vec<_> = own.filter(|each| exchange.iter().all(|name| *name == each.exchange)).cloned().collect();
        if chosen.is_empty() {
            refuse!(NotFound, "no such topic permission");
        }
        chosen.into_iter().for_each(|permission| self.remove(Record::TopicPermission(permission)));
        Ok(())
    }
}
