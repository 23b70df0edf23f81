//! Consumer groups: cursors that have a name, and are stored.

use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::cursor::{Cursor, END};
use super::{BASE, Declined, GroupNumber, Key, Stream, StreamRecord, id_of, offset_of};
use crate::ids::Name;
use crate::message::{Chunk, TableRef};
use crate::queue::consumers::Claim;
use crate::queue::lane::{Lane, LaneRecord};
use crate::queue::{Admission, Context, Filter, Manner, MessageId, Queue, Start, Terms};

pub const MAX_GROUPS: usize = 10_000;

#[derive(Debug)]
pub(super) struct Group {
    name: Name,
    pub manner: Manner,
    /// It has never read anything before this.
    pub start: MessageId,
    /// What a restart would deliver: all that is not acknowledged, or not committed.
    pub unsettled: RangeSet<MessageId>,
    /// Only for its mark.
    pub lane: Lane,
    /// Messages that retention removed before the group had them.
    pub missed: u64,
}

/// Backups hold it, so a change needs a new format of theirs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GroupRecord {
    name: Name,
    filter: Filter,
    manner: Manner,
    start: MessageId,
    unsettled: Vec<Range<MessageId>>,
    mark: MessageId,
    missed: u64,
    claims: Vec<Claim>,
}

impl GroupRecord {
    /// For a cluster that does not have the nodes of its members.
    pub fn without_members(self) -> Self {
        Self { claims: Vec::new(), ..self }
    }
}

/// What a backup keeps of a stream beside its messages.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Positions {
    next: u64,
    groups: Vec<GroupRecord>,
}

/// A stream as operators see it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub first_offset: u64,
    pub next_offset: u64,
    pub groups: Vec<GroupView>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GroupView {
    pub id: String,
    pub selector: Option<String>,
    /// Where it would resume.
    pub offset: u64,
    pub lag: u64,
    pub unacknowledged: u64,
    pub missed: u64,
    pub consumers: u32,
    pub auto_commit: bool,
    pub single_active: bool,
}

/// What a message to `$queue/<name>/$commit` says: that a group is done with everything before an offset.
pub struct Commit<'a> {
    group: &'a str,
    offset: u64,
}

impl<'a> Commit<'a> {
    pub fn read(headers: TableRef<'a>) -> Option<Self> {
        let (group, offset) = (headers.get("x-group-id")?.as_str()?, headers.get("x-offset")?);
        let offset = offset.as_int().or_else(|| offset.as_str()?.parse().ok())?;
        Some(Self { group, offset: offset.try_into().ok()? })
    }
}

impl Cursor {
    /// After a repair or a restore the stream may end before the record's ids, and new messages must not be skipped.
    fn load(record: GroupRecord, next: MessageId) -> Self {
        let GroupRecord { name, filter, manner, start, unsettled, mark, missed, claims } = record;
        let known = unsettled.into_iter().map(|ids| ids.start.max(BASE)..ids.end).filter(|ids| !ids.is_empty());
        let unsettled: RangeSet<_> = known.chain(std::iter::once(next..END)).collect();
        let lane = Lane::load(&LaneRecord { head: BASE, next: END, mark: mark.clamp(BASE, next) });
        let mut cursor = Self { filter, ready: unsettled.clone(), ..Self::default() };
        for claim in claims {
            cursor.consumers.subscribe(claim, manner.single_active).expect("the claims stood together before");
        }
        Self { group: Some(Group { name, manner, start: start.min(next), unsettled, lane, missed }.into()), ..cursor }
    }

    fn record(&self, group: &Group, mark: MessageId) -> GroupRecord {
        let &Group { ref name, manner, start, ref unsettled, missed, .. } = group;
        let claimed = manner.single_active || self.consumers.has_exclusive();
        let claims = if claimed { self.consumers.claims().collect() } else { Vec::new() };
        let (name, filter, unsettled) = (name.clone(), self.filter.clone(), unsettled.iter().cloned().collect());
        GroupRecord { name, filter, manner, start, unsettled, mark, missed, claims }
    }

    pub(super) fn save(&mut self) -> Option<(GroupRecord, LaneRecord)> {
        let lane = self.group.as_mut()?.lane.save(BASE);
        Some((self.record(self.group.as_ref()?, lane.mark), lane))
    }
}

impl Group {
    pub fn position(&self) -> MessageId {
        self.unsettled.first().expect("it reaches to the end").start
    }

    /// As in FluxMQ, each filter makes another group of a name.
    fn id(&self, number: GroupNumber, filter: &Filter) -> String {
        let key = filter.key.iter().map(|key| format!("@{key}"));
        let rest = filter.reads_properties().then(|| format!("~{number}"));
        std::iter::once(self.name.to_string()).chain(key).chain(rest).collect()
    }
}

impl Stream {
    pub(super) fn groups(&self) -> impl Iterator<Item = (GroupNumber, &Cursor, &Group)> {
        self.cursors.iter().map_while(|(key, cursor)| match key {
            Key::Group(number) => Some((*number, cursor, cursor.group.as_deref()?)),
            Key::Reader(_) => None,
        })
    }

    pub(super) fn groups_mut(&mut self) -> impl Iterator<Item = (GroupNumber, &mut Cursor)> {
        self.cursors
            .iter_mut()
            .map_while(|(key, it)| if let Key::Group(number) = key { Some((*number, it)) } else { None })
    }

    pub(super) fn touch(&mut self, key: Key) {
        if let Key::Group(number) = key {
            self.changed.insert(number);
        }
    }

    fn find(&self, name: &str, filter: &Filter) -> Option<GroupNumber> {
        self.groups().find(|(_, cursor, group)| *group.name == *name && cursor.filter == *filter).map(|found| found.0)
    }

    /// By its id, or by a name that only one group has.
    fn named(&self, id: &str) -> Option<Key> {
        let mut namesakes = self.groups().filter(|(.., group)| *group.name == *id);
        let exact = self
            .groups()
            .find(|(number, cursor, group)| id.starts_with(&*group.name) && group.id(*number, &cursor.filter) == id);
        let found = exact.or_else(|| namesakes.next().filter(|_| namesakes.next().is_none()));
        found.map(|(number, ..)| Key::Group(number))
    }

    fn found(&mut self, record: GroupRecord, next: MessageId) -> Result<GroupNumber, Declined> {
        if self.groups().count() >= MAX_GROUPS {
            return Err(Declined::TooManyGroups);
        }
        self.record.last_group += 1;
        self.cursors.insert(Key::Group(self.record.last_group), Cursor::load(record, next));
        self.changed.insert(self.record.last_group);
        Ok(self.record.last_group)
    }

    /// Its consumers must have left.
    pub fn delete_groups(&mut self) {
        let numbers = Vec::from_iter(self.groups().map(|(number, ..)| number));
        self.changed.extend(numbers);
        self.cursors.clear();
    }
}

impl Queue {
    /// Makes the queue a stream, with the groups that it has stored.
    pub(in crate::queue) fn load_stream(&mut self, record: StreamRecord, context: &Context) {
        let mut stream = Stream { record, ..Stream::default() };
        for (number, record) in context.disk.groups(self.id) {
            let cursor = Cursor::load(record, self.span().end);
            stream.members.extend(cursor.consumers.ids().map(|consumer| (consumer, Key::Group(number))));
            stream.cursors.insert(Key::Group(number), cursor);
            stream.record.last_group = stream.record.last_group.max(number);
        }
        self.stream = Some(stream.into());
    }

    pub(super) fn find_or_found(
        &self,
        stream: &mut Stream,
        name: &str,
        Terms { filter, start, manner, .. }: &Terms,
        context: &Context,
    ) -> Result<GroupNumber, Declined> {
        if let Some(number) = stream.find(name, filter) {
            return Ok(number);
        }
        let start = self.seek(start.unwrap_or(Start::First), context);
        let (name, filter, unsettled) = (name.into(), filter.clone(), Vec::from_iter(std::iter::once(start..END)));
        let record =
            GroupRecord { name, filter, manner: *manner, start, unsettled, mark: start, missed: 0, claims: Vec::new() };
        stream.found(record, self.span().end)
    }

    /// Refuses the commits that name no group, or an offset that the stream has not reached.
    pub(in crate::queue) fn commit(&mut self, commits: &Chunk, context: &Context) -> Admission {
        let mut admission = Admission { for_disk: true, refused: RangeSet::new() };
        for (index, message) in (0..).zip(commits.all()) {
            let done = self.with_stream(|queue, stream| {
                let Commit { group, offset } = Commit::read(message.read_properties().headers)?;
                let (key, id) = (stream.named(group)?, Some(id_of(offset)).filter(|id| *id <= queue.span().end)?);
                let cursor = stream.wake(key)?;
                let group = cursor.group.as_mut()?;
                if group.manner.manual_commit {
                    group.unsettled.insert(id..END);
                }
                group.unsettled.remove(0..id);
                cursor.ready.remove(0..id);
                cursor.rewind_if_deserted();
                stream.touch(key);
                queue.note_progress(stream, context);
                Some(())
            });
            admission.refused.extend(done.flatten().is_none().then_some(index..index + 1));
        }
        admission
    }

    pub fn delete_group(&mut self, id: &str, context: &Context) -> Result<(), Declined> {
        let deleted = self.with_stream(|queue, stream| {
            let key = stream.named(id).ok_or(Declined::NoGroup)?;
            if stream.cursors[&key].consumers.ids().next().is_some() {
                return Err(Declined::InUse);
            }
            stream.cursors.remove(&key);
            stream.touch(key);
            queue.note_progress(stream, context);
            Ok(())
        });
        deleted.unwrap_or(Err(Declined::NoGroup))
    }

    pub fn outline(&self) -> Option<Outline> {
        let span = self.span();
        let groups = self.stream.as_ref()?.groups().map(|(number, cursor, group)| GroupView {
            id: group.id(number, &cursor.filter),
            selector: cursor.filter.selector.clone().map(String::from),
            offset: offset_of(group.position().max(span.start)),
            lag: cursor.backlog(&span),
            unacknowledged: cursor.held,
            missed: group.missed + cursor.backlog(&(0..span.start)),
            consumers: cursor.consumers.count(),
            auto_commit: !group.manner.manual_commit,
            single_active: group.manner.single_active,
        });
        Some(Outline {
            first_offset: offset_of(span.start),
            next_offset: offset_of(span.end),
            groups: groups.collect(),
        })
    }

    pub fn positions(&self) -> Option<Positions> {
        let groups =
            self.stream.as_ref()?.groups().map(|(_, cursor, group)| cursor.record(group, group.lane.delivered));
        Some(Positions { next: offset_of(self.span().end), groups: groups.map(GroupRecord::without_members).collect() })
    }

    /// Comes after the stream's messages. Groups that it has already stay as they are.
    pub fn restore_positions(&mut self, Positions { next, groups }: Positions) {
        self.with_stream(|queue, stream| {
            queue.skip_to(next);
            for record in groups {
                if stream.find(&record.name, &record.filter).is_none() {
                    _ = stream.found(record.without_members(), queue.span().end);
                }
            }
        });
    }

    /// Gives the next message this offset, unless the stream is past it.
    pub(in crate::queue) fn skip_to(&mut self, offset: u64) {
        let lane = self.lane_for(0);
        lane.next = lane.next.max(id_of(offset));
        self.unsaved.start_journalling();
    }
}
