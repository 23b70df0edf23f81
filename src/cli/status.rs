//! `leveret status`.

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde_json::{Value, json};

use super::api::{Api, ApiOptions};
use super::table::{items, table, text};

#[derive(clap::Args)]
#[command(after_help = "It ends with status 1 if a node is down or has an alarm.")]
pub struct Options {
    #[command(flatten)]
    api: ApiOptions,
}

fn state(node: &Value) -> &'static str {
    match (node["running"] == true, node["disk_free_alarm"] == true, node["being_drained"] == true) {
        (false, ..) => "down",
        (_, true, _) => "low on disk",
        (.., true) => "draining",
        _ => "running",
    }
}

fn describe(overview: &Value, nodes: &Value) -> String {
    let at = |pointer| text(overview.pointer(pointer).unwrap_or_default());
    let size = |bytes: &Value| bytes.as_u64().map_or("-".into(), |bytes| ByteSize(bytes).to_string());
    let uptime = |millis: &Value| {
        let minutes = millis.as_u64().map(|millis| millis / 60_000);
        minutes
            .map_or("-".into(), |minutes| format!("{}d {:02}:{:02}", minutes / 1440, minutes / 60 % 24, minutes % 60))
    };
    let rows = items(nodes).map(|node| {
        let (memory, disk) = (size(&node["mem_used"]), size(&node["disk_free"]));
        vec![
            text(&node["name"]),
            state(node).into(),
            uptime(&node["uptime"]),
            text(&node["sockets_used"]),
            memory,
            disk,
        ]
    });
    [
        format!("Cluster   {}, {} {}", at("/cluster_name"), at("/product_name"), at("/product_version")),
        format!(
            "Clients   {} connections, {} channels, {} consumers",
            at("/object_totals/connections"),
            at("/object_totals/channels"),
            at("/object_totals/consumers")
        ),
        format!(
            "Queues    {}, with {} messages ready and {} unacknowledged",
            at("/object_totals/queues"),
            at("/queue_totals/messages_ready"),
            at("/queue_totals/messages_unacknowledged")
        ),
        format!(
            "Rates     {} published and {} delivered a second\n",
            at("/message_stats/publish_details/rate"),
            at("/message_stats/deliver_get_details/rate")
        ),
        table(rows, &["NODE", "STATE", "UPTIME", "CONNECTIONS", "MEMORY", "DISK FREE"]),
    ]
    .join("\n")
}

pub fn run(options: Options) -> Result<()> {
    let api = Api::new(&options.api)?;
    let get = |path| api.get(&[path]).context("cannot get the status");
    let (overview, nodes) = (get("overview")?, get("nodes")?);
    options.api.report(&describe(&overview, &nodes), &json!({ "overview": overview, "nodes": nodes }))?;
    let troubled = items(&nodes).filter(|node| !["running", "draining"].contains(&state(node)));
    let troubles: Vec<_> = troubled.map(|node| format!("{} is {}", text(&node["name"]), state(node))).collect();
    ensure!(troubles.is_empty(), "{}", troubles.join(", "));
    Ok(())
}
