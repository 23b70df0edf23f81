//! The bar of a command that takes a while.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A unit for [`progress_bar`].
pub const MESSAGES: &str = "{human_pos}/{human_len} messages";

pub fn progress_bar(verb: &'static str, length: u64, unit: &str) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template(&format!("{verb} {{bar:40}} {unit}, {{eta}} left"))?;
    Ok(ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear))
}
