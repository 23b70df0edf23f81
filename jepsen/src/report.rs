//! What a run leaves: the verdict on the terminal, the history as JSON lines, and a page with plots.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::checker::{Finding, Verdict};
use crate::cluster::NodeId;
use crate::history::{Action, Micros, Op, Outcome, SECOND, seconds};

/// Of each checker's complaints, this many are shown.
const EXAMPLES: usize = 5;
const BUCKET: Micros = SECOND / 2;

pub fn write(folder: &Path, title: &str, ops: &[Op], findings: &[Finding]) -> Result<Verdict> {
    let mut history = BufWriter::new(File::create(folder.join("history.jsonl"))?);
    for op in ops {
        writeln!(history, "{}", serde_json::to_string(op)?)?;
    }
    history.flush()?;

    let verdict = findings.iter().map(Finding::verdict).max().unwrap_or(Verdict::Unknown);
    let (summary, page) = (summary(findings), folder.join("report.html"));
    let confirms = confirms(ops);
    let rate = plot("Confirms per second", ops, &confirms, |latencies| latencies.len() as f64 / seconds(BUCKET))?;
    let latency = plot("Slowest confirm, in seconds", ops, &confirms, |all| all.iter().copied().fold(0.0, f64::max))?;
    let section = |heading, text: &str| format!("<h2>{heading}</h2><pre>{}</pre>", escape(text));
    let sections = [section("Faults", &faults(ops)), section("Errors that clients saw", &errors(ops))].concat();
    let html = format!(
        "<!doctype html><meta charset=utf-8><title>{title}</title>\
         <style>body {{ font-family: sans-serif; max-width: 1000px; margin: auto }} pre {{ white-space: pre-wrap }}</style>\
         <h1>Leveret, {title}: {verdict}</h1>{}{rate}{latency}{sections}",
        section("Promises", &summary)
    );
    fs::write(&page, html)?;
    println!("\n{summary}\n{title}: {verdict}. See {}\n", page.display());
    Ok(verdict)
}

fn summary(findings: &[Finding]) -> String {
    let mut text = String::new();
    for finding @ Finding { promise, checked, violations, doubts } in findings {
        text += &format!("{:8} {promise} ({checked} checked)\n", finding.verdict());
        text.extend(violations.iter().chain(doubts).take(EXAMPLES).map(|example| format!("{:11}{example}\n", "")));
        if let more @ 1.. = (violations.len() + doubts.len()).saturating_sub(EXAMPLES) {
            text += &format!("{:11}and {more} more\n", "");
        }
    }
    text
}

fn faults(ops: &[Op]) -> String {
    let line = |op: &Op| match &op.action {
        Action::Fault { fault, detail } => {
            let (start, end, effects) = (seconds(op.start), seconds(op.end), effects(op, ops));
            Some(format!("{start:6.1} to {end:6.1} s  {fault} {detail}\n{:20}{effects}\n", ""))
        }
        _ => None,
    };
    ops.iter().filter_map(line).collect()
}

/// What the clients of each node noticed of a fault.
fn effects(fault: &Op, ops: &[Op]) -> String {
    let mut nodes: BTreeMap<NodeId, (Micros, usize)> = BTreeMap::new();
    for op in ops.iter().filter(|op| op.start <= fault.end && fault.start <= op.end) {
        match op.action {
            Action::Publish { .. } if op.is_ok() => {
                let (slowest, _) = nodes.entry(op.process.node).or_default();
                *slowest = (op.end - op.start).max(*slowest);
            }
            Action::Disconnect => nodes.entry(op.process.node).or_default().1 += 1,
            _ => {}
        }
    }
    let effect =
        |(node, (slowest, errors))| format!("{node}: confirms within {:.2} s, {errors} errors", seconds(slowest));
    nodes.into_iter().map(effect).collect::<Vec<_>>().join("; ")
}

fn errors(ops: &[Op]) -> String {
    let mut counts = BTreeMap::new();
    for op in ops {
        if let (Action::Disconnect, Outcome::Unknown(error)) = (&op.action, &op.outcome) {
            *counts.entry((op.process.node, error)).or_insert(0) += 1;
        }
    }
    counts.into_iter().map(|((node, error), count)| format!("{node} {count:5} × {error}\n")).collect()
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

/// For each node and each bucket of time, the latencies of the confirms that came in it.
type Confirms = BTreeMap<NodeId, Vec<Vec<f64>>>;

fn end_of(ops: &[Op]) -> Micros {
    ops.iter().map(|op| op.end).max().unwrap_or(0) + BUCKET
}

fn confirms(ops: &[Op]) -> Confirms {
    let (mut nodes, buckets) = (Confirms::new(), (end_of(ops) / BUCKET) as usize);
    for op in ops.iter().filter(|op| op.is_ok() && matches!(op.action, Action::Publish { .. })) {
        let node = nodes.entry(op.process.node).or_insert_with(|| vec![Vec::new(); buckets]);
        node[(op.end / BUCKET) as usize].push(seconds(op.end - op.start));
    }
    nodes
}

/// A line for each node, over a band for each fault.
fn plot(caption: &str, ops: &[Op], confirms: &Confirms, measure: impl Fn(&[f64]) -> f64) -> Result<String> {
    let top = confirms.values().flatten().map(|bucket| measure(bucket)).fold(0.001, f64::max) * 1.25;
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (1000, 320)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .caption(caption, ("sans-serif", 20))
            .margin(10)
            .x_label_area_size(35)
            .y_label_area_size(50)
            .build_cartesian_2d(0.0..seconds(end_of(ops)) * 1.08, 0.0..top)?;
        chart.configure_mesh().disable_mesh().x_desc("seconds").draw()?;
        let faults = ops.iter().filter_map(|op| match op.action {
            Action::Fault { fault, .. } => Some((fault, seconds(op.start), seconds(op.end))),
            _ => None,
        });
        for (index, (fault, start, end)) in faults.enumerate() {
            chart.draw_series([Rectangle::new([(start, 0.0), (end, top)], BLACK.mix(0.08).filled())])?;
            let height = top * (0.99 - 0.06 * (index % 3) as f64);
            chart.draw_series([Text::new(fault.to_string(), (start, height), ("sans-serif", 13))])?;
        }
        for (node, buckets) in confirms {
            let colour = Palette9999::pick(node.0.into()).to_rgba();
            let points = buckets.iter().zip(0..).map(|(bucket, index)| (seconds(index * BUCKET), measure(bucket)));
            let line = chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?.label(node.to_string());
            line.legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], colour.stroke_width(2)));
        }
        chart.configure_series_labels().position(SeriesLabelPosition::MiddleRight).background_style(WHITE).draw()?;
    }
    Ok(svg)
}
