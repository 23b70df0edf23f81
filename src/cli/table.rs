//! The API's JSON, as text for people.

use serde_json::Value;

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => printable(text),
        Value::Null => "-".into(),
        other => printable(&other.to_string()),
    }
}

/// Clients choose most names, so what would steer a terminal is written out.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|char| if char.is_control() { char.escape_default().collect() } else { char.to_string() })
        .collect()
}

pub fn table(rows: impl Iterator<Item = Vec<String>>, heading: &[&str]) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(heading).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// A row for each object. A column is its heading and a JSON pointer.
pub fn table_of<'a>(objects: impl Iterator<Item = &'a Value>, columns: &[(&str, &str)]) -> String {
    let cell = |object: &Value, pointer| text(object.pointer(pointer).unwrap_or_default());
    let rows = objects.map(|object| columns.iter().map(|(_, pointer)| cell(object, pointer)).collect());
    table(rows, &columns.iter().map(|(heading, _)| *heading).collect::<Vec<_>>())
}
