//! Prometheus metrics, under RabbitMQ's names where the meaning is the same. Each node reports what it does itself.

use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::Started;
use super::login::Monitor;
use super::reply::{Refusal, Result};
use super::statistics::deliveries;
use crate::blocking::aside;
use crate::broker::reports::VhostReport;
use crate::broker::{Broker, Census, Churn, Traffic};
use crate::definitions::RABBITMQ_VERSION;
use crate::ids::{GroupId, ShardId};
use crate::shard::{Figures, Passage};

type Labels<'a> = Vec<(&'static str, std::borrow::Cow<'a, str>)>;
type Figure = fn(&Figures) -> u64;

/// The figures of a queue. The node's own metrics have the sums of the gauges.
const OF_QUEUES: [(&str, MetricType, &str, Figure); 12] = [
    ("rabbitmq_queue_messages", Gauge, "Ready, unacknowledged and backing off", |each| {
        each.status.ready + each.status.unacknowledged + each.status.backing_off
    }),
    ("rabbitmq_queue_messages_ready", Gauge, "Messages ready for consumers", |each| each.status.ready),
    ("rabbitmq_queue_messages_unacked", Gauge, "Messages delivered and not settled", |each| each.status.unacknowledged),
    ("rabbitmq_queue_messages_ready_bytes", Gauge, "Bytes of the bodies that are ready", |each| {
        each.status.ready_bytes
    }),
    ("rabbitmq_queue_consumers", Gauge, "Consumers", |each| each.status.consumers.into()),
    ("leveret_queue_dead_letters_held", Gauge, "Dead letters not yet published on", |each| {
        each.status.dead_letters.held
    }),
    ("leveret_queue_messages_waiting", Gauge, "Messages waiting for room in a queue", |each| {
        each.status.dead_letters.waiting
    }),
    ("leveret_queue_dead_letters_dropped", Counter, "Dead letters that were unroutable or cyclic", |each| {
        each.status.dead_letters.dropped + each.status.dead_letters.cyclic
    }),
    ("rabbitmq_queue_messages_published", Counter, "Messages taken", |each| {
        each.passed[Passage::Publish as usize].total
    }),
    ("rabbitmq_queue_messages_delivered", Counter, "Deliveries", |each| each.passed[Passage::Deliver as usize].total),
    ("rabbitmq_queue_messages_redelivered", Counter, "Redeliveries", |each| {
        each.passed[Passage::Redeliver as usize].total
    }),
    ("rabbitmq_queue_messages_acked", Counter, "Acknowledgements", |each| each.passed[Passage::Ack as usize].total),
];

const OF_TRAFFIC: [(&str, &str, Traffic); 15] = [
    ("global_messages_received", "Messages from publishers", Traffic::Publish),
    ("global_messages_received_confirm", "Publishes that were confirmed or nacked", Traffic::Answered),
    ("global_messages_confirmed", "Publishes that were confirmed", Traffic::Confirm),
    ("global_messages_routed", "Messages routed, once for each queue", Traffic::Routed),
    ("global_messages_unroutable_dropped", "Messages that went nowhere", Traffic::DropUnroutable),
    ("global_messages_unroutable_returned", "Mandatory messages that were returned", Traffic::ReturnUnroutable),
    ("global_messages_delivered_consume_manual_ack", "Deliveries to consumers that acknowledge", Traffic::Deliver),
    ("global_messages_delivered_consume_auto_ack", "Deliveries to no-ack consumers", Traffic::DeliverNoAck),
    ("global_messages_delivered_get_manual_ack", "Gets that acknowledge", Traffic::Get),
    ("global_messages_delivered_get_auto_ack", "No-ack gets", Traffic::GetNoAck),
    ("global_messages_get_empty", "Gets that found nothing", Traffic::GetEmpty),
    ("global_messages_redelivered", "Deliveries flagged as redelivered", Traffic::Redeliver),
    ("global_messages_acknowledged", "Acknowledgements by consumers", Traffic::Ack),
    ("connection_incoming_bytes", "Bytes from clients", Traffic::Received),
    ("connection_outgoing_bytes", "Bytes to clients", Traffic::Sent),
];

const OF_CHURN: [(&str, &str, Churn); Churn::COUNT] = [
    ("connections_opened", "Connections opened", Churn::ConnectionCreated),
    ("connections_closed", "Connections closed", Churn::ConnectionClosed),
    ("channels_opened", "Channels opened", Churn::ChannelCreated),
    ("channels_closed", "Channels closed", Churn::ChannelClosed),
    ("queues_declared", "Declares of queues", Churn::QueueDeclared),
    ("queues_created", "Queues created", Churn::QueueCreated),
    ("queues_deleted", "Queues deleted", Churn::QueueDeleted),
];

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn family<'a>(
        &mut self,
        (name, kind, help): (&str, MetricType, &str),
        series: impl IntoIterator<Item = (Labels<'a>, f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        for (labels, value) in series {
            sample(&mut family.encode_family(&labels)?, kind, value)?;
        }
        Ok(())
    }

    fn one(&mut self, kind: MetricType, name: &str, help: &str, value: f64) -> fmt::Result {
        sample(&mut self.0.encode_descriptor(name, help, None, kind)?, kind, value)
    }
}

/// Whole numbers go without a point, as people and scripts expect of counts.
fn sample(metric: &mut MetricEncoder<'_>, kind: MetricType, value: f64) -> fmt::Result {
    match (kind, value.fract() == 0.0) {
        (Counter, true) => metric.encode_counter::<NoLabelSet, _, u64>(&(value as u64), None),
        (Counter, false) => metric.encode_counter::<NoLabelSet, _, u64>(&value, None),
        _ => metric.encode_gauge(&(value as i64)),
    }
}

struct Scrape {
    broker: Arc<Broker>,
    /// Of the shards that this node leads.
    census: Census,
    per_object: bool,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

fn leads(broker: &Broker, shard: ShardId) -> bool {
    broker.topology.cluster.leader_of(shard) == Some(broker.topology.cluster.node)
}

impl Scrape {
    fn identity(&self, page: &mut Page<'_>) -> fmt::Result {
        let endpoint = if self.per_object { "per-object" } else { "aggregated" };
        let cluster = self.broker.topology.current().cluster_name();
        let labels = vec![
            ("rabbitmq_node", (*self.broker.name).into()),
            ("rabbitmq_cluster", cluster.into()),
            ("rabbitmq_endpoint", endpoint.into()),
        ];
        page.family(("rabbitmq_identity_info", Gauge, "The node and its cluster"), [(labels, 1.0)])?;
        let labels =
            vec![("rabbitmq_version", RABBITMQ_VERSION.into()), ("leveret_version", env!("CARGO_PKG_VERSION").into())];
        page.family(("rabbitmq_build_info", Gauge, "Versions"), [(labels, 1.0)])
    }

    fn queues(&self, page: &mut Page<'_>) -> fmt::Result {
        let topology = self.broker.topology.current();
        let led = topology.queues.values().filter(|queue| self.census.has(queue.target.shard));
        if self.per_object {
            let queues: Vec<_> = led.filter_map(|queue| Some((queue, self.census.of(queue.target)?))).collect();
            return OF_QUEUES.into_iter().try_for_each(|(name, kind, help, read)| {
                let series = queues.iter().map(|(queue, figures)| {
                    (vec![("vhost", (*queue.vhost).into()), ("queue", (*queue.name).into())], read(figures) as f64)
                });
                page.family((name, kind, help), series)
            });
        }
        page.one(Gauge, "rabbitmq_queues", "Queues that this node leads", led.count() as f64)?;
        let (delayed, queued): (Vec<_>, Vec<_>) = self.census.figures.iter().partition(|(id, _)| id.is_delays());
        for (name, kind, help, read) in OF_QUEUES.into_iter().filter(|(_, kind, ..)| matches!(kind, Gauge)) {
            page.one(kind, name, help, queued.iter().map(|(_, figures)| read(figures)).sum::<u64>() as f64)?;
        }
        let delayed = delayed.iter().map(|(_, each)| each.status.ready + each.status.dead_letters.held).sum::<u64>();
        page.one(Gauge, "leveret_messages_delayed", "Messages whose x-delay has not passed", delayed as f64)
    }

    fn node(&self, page: &mut Page<'_>) -> fmt::Result {
        let (broker, report) = (&self.broker, self.broker.report());
        let (clients, machine) = (report.vhosts.values().sum::<VhostReport>(), report.machine);
        for (name, help, value) in [
            ("rabbitmq_erlang_uptime_seconds", "How long the node has served", report.uptime_millis / 1000),
            ("rabbitmq_connections", "Open connections", clients.connections),
            ("rabbitmq_channels", "Open channels", clients.channels),
            ("rabbitmq_consumers", "Consumers", clients.consumers),
            ("rabbitmq_global_consumers", "Consumers", clients.consumers),
            ("rabbitmq_global_publishers", "Open connections that have published", clients.publishers),
            ("rabbitmq_process_resident_memory_bytes", "Resident memory", machine.resident_bytes),
            ("rabbitmq_resident_memory_limit_bytes", "memory_limit", report.memory_limit),
            ("rabbitmq_disk_space_available_bytes", "Free disk", machine.disk_free),
            ("rabbitmq_disk_space_available_limit_bytes", "disk_free_limit", report.disk_free_limit),
            (
                "rabbitmq_alarms_free_disk_space_watermark",
                "Whether low disk blocks publishers",
                report.low_on_disk.into(),
            ),
            ("rabbitmq_process_open_fds", "Open files", machine.open_files),
            ("rabbitmq_process_max_fds", "The limit of open files", machine.max_open_files),
            ("leveret_ready", "Whether /readyz answers 200", broker.readiness().is_ok().into()),
        ] {
            page.one(Gauge, name, help, value as f64)?;
        }
        page.one(Counter, "process_cpu_seconds", "Processor time", machine.cpu_millis as f64 / 1000.0)?;
        let traffic = OF_TRAFFIC.map(|(name, help, counter)| (name, help, clients.traffic[counter as usize]));
        let churn = OF_CHURN.map(|(name, help, counter)| (name, help, report.churn[counter as usize]));
        let delivered = ("global_messages_delivered", "Deliveries and gets", deliveries(&clients.traffic));
        for (name, help, reading) in traffic.into_iter().chain(churn).chain([delivered]) {
            page.one(Counter, &format!("rabbitmq_{name}"), help, reading.total as f64)?;
        }
        let (bytes, buckets) = broker.sizes.read();
        histogram(page, ("rabbitmq_message_size_bytes", "Sizes of bodies"), bytes as f64, buckets, 1.0)
    }

    fn cluster(&self, page: &mut Page<'_>) -> fmt::Result {
        let (broker, topology) = (&self.broker, self.broker.topology.current());
        let (cluster, running) = (&broker.topology.cluster, topology.nodes.values().filter(|node| node.stay.is_some()));
        page.one(Gauge, "leveret_cluster_nodes", "Members of the cluster", topology.nodes.len() as f64)?;
        page.one(Gauge, "leveret_cluster_nodes_running", "Members that hold a lease", running.count() as f64)?;
        page.one(Gauge, "leveret_lease_valid", "Whether this node holds its lease", f64::from(broker.check_lease()))?;
        let ids = [GroupId::TOPOLOGY].into_iter().chain(topology.shards.keys().copied());
        let groups: Vec<_> = ids.filter_map(|id| cluster.group(id).ok()).collect();
        let each = |read: &dyn Fn(&crate::journal::Group) -> u64| {
            groups
                .iter()
                .map(|group| (vec![("group", group.keys.group.0.to_string().into())], read(group) as f64))
                .collect::<Vec<_>>()
        };
        let is_leader = |group: &crate::journal::Group| group.status().current_leader == Some(cluster.node);
        page.family(("leveret_raft_leader", Gauge, "Whether this node leads"), each(&|group| is_leader(group).into()))?;
        page.family(("leveret_raft_term", Gauge, "The term"), each(&|group| group.status().vote.leader_id.term))?;
        let committed = each(&|group| group.committed_index().unwrap_or(0));
        page.family(("leveret_raft_commit_index", Gauge, "The last entry known to be committed"), committed)?;
        page.family(
            ("leveret_raft_applied_index", Gauge, "The last entry applied"),
            each(&|group| group.applied_index()),
        )?;
        let lag = each(&|group| group.progress().values().map(|replica| replica.lag).max().unwrap_or(0));
        page.family(
            ("leveret_raft_replica_lag", Gauge, "At a leader, the entries that its slowest replica lacks"),
            lag,
        )?;
        let silent = each(&|group| group.progress().values().filter(|replica| !replica.answers).count() as u64);
        page.family(("leveret_raft_replicas_silent", Gauge, "At a leader, the replicas that do not answer"), silent)
    }

    fn storage(&self, page: &mut Page<'_>) -> fmt::Result {
        let storage = &self.broker.topology.group.keys.storage;
        let usage = storage.usage();
        page.one(Counter, "leveret_storage_written_bytes", "Bytes written, before compaction", usage.written as f64)?;
        page.one(Gauge, "leveret_storage_file_bytes", "Tables and blob files on disk", usage.files as f64)?;
        page.one(Gauge, "leveret_storage_memtable_bytes", "Write buffers", usage.memtables as f64)?;
        page.one(
            Gauge,
            "leveret_storage_pending_compaction_bytes",
            "Compaction that is due",
            usage.pending_compaction as f64,
        )?;
        let (micros, buckets) = crate::storage::usage::SYNCS.read();
        histogram(page, ("leveret_fsync_seconds", "Group commits, with their fsync"), micros as f64, buckets, 1e6)
    }
}

fn histogram(
    page: &mut Page<'_>,
    (name, help): (&str, &str),
    sum: f64,
    buckets: impl Iterator<Item = (u64, u64)>,
    per_unit: f64,
) -> fmt::Result {
    let bound = |bound| if bound == u64::MAX { f64::INFINITY } else { bound as f64 / per_unit };
    let buckets: Vec<_> = buckets.map(|(limit, count)| (bound(limit), count)).collect();
    let count = buckets.iter().map(|(_, count)| count).sum();
    page.0.encode_descriptor(name, help, None, Histogram)?.encode_histogram::<NoLabelSet>(
        sum / per_unit,
        count,
        &buckets,
        None,
    )
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let parts = [Self::identity, Self::queues, Self::node, Self::cluster, Self::storage];
        let (mut page, count) = (Page(encoder), if self.per_object { 2 } else { parts.len() });
        parts[..count].iter().try_for_each(|part| part(self, &mut page))
    }
}

async fn scrape(broker: Arc<Broker>, per_object: bool) -> Response {
    let census = broker.census_of_shards(|shard| leads(&broker, shard)).await;
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Scrape { broker, census, per_object }));
    aside(usize::MAX, || prometheus_text::encode(&mut text, &registry)).expect("a string takes everything");
    ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response()
}

/// It names no vhost, queue or user, and so needs no login.
pub async fn of_node(State(broker): State<Started>) -> Result<Response> {
    Ok(scrape(broker.get().ok_or_else(Refusal::starting)?.clone(), false).await)
}

pub async fn of_queues(caller: Monitor) -> Response {
    scrape(caller.broker.clone(), true).await
}
