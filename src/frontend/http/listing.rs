//! The query parameters of a list: name filters, sorting, pages and `columns`.

use std::cmp::Ordering;
use std::ops::Range;
use std::time::{Duration, Instant};

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::reply::{Refusal, Result, json_bytes};
use crate::blocking::aside;
use crate::pattern::Pattern;

const MAX_PAGE_SIZE: usize = 500;
const MAX_COLUMNS: usize = 200;
/// A pattern's steps are bounded for one name, but not for all of them together.
const FILTER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    page: Option<String>,
    page_size: Option<String>,
    name: String,
    use_regex: String,
    sort: String,
    sort_reverse: String,
    columns: String,
    disable_stats: String,
    enable_queue_totals: String,
    lengths_age: String,
    msg_rates_age: String,
    data_rates_age: String,
}

pub struct Listing {
    /// Its number, from 1, and its size. Without it the answer is a bare list.
    page: Option<(usize, usize)>,
    name: Option<Pattern>,
    /// A field, or a path of fields with dots.
    pub sort: Option<String>,
    reverse: bool,
    columns: Vec<String>,
    pub wants_statistics: bool,
    wants_samples: bool,
}

impl<S: Sync> FromRequestParts<S> for Listing {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let given = Query::<Parameters>::try_from_uri(&parts.uri)?.0;
        let is_on = |flag: &str| flag.eq_ignore_ascii_case("true");
        let number = |text: &str, most| text.parse().ok().filter(|number| (1..=most).contains(number));
        let size = given.page_size.as_deref().unwrap_or("100");
        let page = given.page.map(|page| {
            number(&page, u32::MAX as usize).zip(number(size, MAX_PAGE_SIZE)).ok_or_else(|| Refusal {
                error: "invalid_pagination_parameters",
                ..Refusal::bad_request(format!("Invalid pagination parameters: page number {page}, page size {size}"))
            })
        });
        let name = if is_on(&given.use_regex) { given.name.as_str().into() } else { fancy_regex::escape(&given.name) };
        let name = (!name.is_empty()).then(|| Pattern::new(&format!("(?i){name}"))).transpose();
        let columns: Vec<_> = given.columns.split(',').filter(|each| !each.is_empty()).map(String::from).collect();
        if columns.len() > MAX_COLUMNS {
            return Err(Refusal::bad_request(format!("at most {MAX_COLUMNS} columns can be asked for")));
        }
        Ok(Self {
            page: page.transpose()?,
            name: name.map_err(|why| Refusal::bad_request(format!("name is not a valid regular expression: {why}")))?,
            sort: Some(given.sort).filter(|sort| !sort.is_empty()),
            reverse: is_on(&given.sort_reverse),
            columns,
            wants_statistics: !is_on(&given.disable_stats) || is_on(&given.enable_queue_totals),
            wants_samples: [given.lengths_age, given.msg_rates_age, given.data_rates_age] != [""; 3],
        })
    }
}

pub fn field<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').try_fold(object, |value, key| value.get(key)).unwrap_or_default()
}

/// What is missing comes first, then numbers, then text.
pub fn compare(a: &Value, b: &Value) -> Ordering {
    let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
    a.as_str().cmp(&b.as_str()).then(number(a).partial_cmp(&number(b)).unwrap_or(Ordering::Equal))
}

/// The counts that a page is sent with.
#[derive(Clone, Copy)]
pub struct Counts {
    total: usize,
    filtered: usize,
}

impl Listing {
    pub fn filter<T>(&self, rows: &mut Vec<T>, name: impl Fn(&T) -> &str) -> Result<Counts> {
        let (total, began, mut gave_up) = (rows.len(), Instant::now(), false);
        if let Some(pattern) = &self.name {
            let picks = |row: &T| {
                let verdict = (!gave_up && began.elapsed() < FILTER_PATIENCE).then(|| pattern.decide(name(row)));
                gave_up = verdict.flatten().is_none();
                verdict == Some(Some(true))
            };
            aside(usize::MAX, || rows.retain(picks));
        }
        match gave_up {
            true => Err(Refusal::bad_request("the regular expression in name takes too much work")),
            false => Ok(Counts { total, filtered: rows.len() }),
        }
    }

    fn window(&self, rows: usize) -> Result<Range<usize>> {
        match self.page {
            None => Ok(0..rows),
            Some((page, size)) if page > 1 && (page - 1) * size >= rows => Err(Refusal {
                error: "page_out_of_range",
                ..Refusal::bad_request(format!("Page out of range, page: {page} page size: {size}, len: {rows}"))
            }),
            Some((page, size)) => Ok((page - 1) * size..rows.min(page * size)),
        }
    }

    /// Leaves the rows of the page, in order. Only those are sorted.
    pub fn narrow<T>(&self, rows: &mut Vec<T>, order: impl Fn(&T, &T) -> Ordering) -> Result<()> {
        let (window, order) =
            (self.window(rows.len())?, |a: &T, b: &T| if self.reverse { order(b, a) } else { order(a, b) });
        if window.end < rows.len() {
            rows.select_nth_unstable_by(window.end, order);
            rows.truncate(window.end);
        }
        if window.start > 0 {
            rows.select_nth_unstable_by(window.start, order);
            rows.drain(..window.start);
        }
        rows.sort_unstable_by(order);
        Ok(())
    }

    /// The object with the samples, and only the `columns`, that were asked for.
    pub fn columns_of(&self, mut object: Value) -> Value {
        if self.wants_samples {
            super::statistics::add_samples(&mut object, crate::shard::wall_clock());
        }
        if self.columns.is_empty() {
            return object;
        }
        let mut chosen = json!({});
        for (path, value) in self.columns.iter().map(|path| (path, field(&object, path))) {
            if !value.is_null() || object.get(path).is_some() {
                *path.split('.').fold(&mut chosen, |place, key| &mut place[key]) = value.clone();
            }
        }
        chosen
    }

    pub fn respond<D: Serialize>(&self, counts: Counts, items: impl ExactSizeIterator<Item = D>) -> Response {
        let (mut body, count) = (Vec::new(), items.len());
        if let Some((page, size)) = self.page {
            let Counts { total, filtered } = counts;
            let pages = filtered.div_ceil(size);
            body.extend(
                format!(r#"{{"total_count":{total},"filtered_count":{filtered},"item_count":{count},"#).bytes(),
            );
            body.extend(format!(r#""page":{page},"page_size":{size},"page_count":{pages},"items":"#).bytes());
        }
        let mut json = serde_json::Serializer::new(&mut body);
        let written = aside(count << 12, || match self.columns.is_empty() && !self.wants_samples {
            true => serde::Serializer::collect_seq(&mut json, items),
            false => serde::Serializer::collect_seq(&mut json, items.map(|item| self.columns_of(json!(item)))),
        });
        written.expect("every key is a string");
        body.extend(self.page.map(|_| b'}'));
        json_bytes(body)
    }

    /// Answers with rows that are in their usual order. Only those that have to be are described.
    pub fn answer<T>(
        &self,
        mut rows: Vec<T>,
        name: impl Fn(&T) -> &str,
        describe: impl Fn(&T) -> Value,
    ) -> Result<Response> {
        aside(rows.len() << 12, || {
            let counts = self.filter(&mut rows, name)?;
            let key = |row: &T| self.sort.as_ref().map_or(Value::Null, |path| field(&describe(row), path).clone());
            let mut keyed: Vec<_> = rows.iter().enumerate().map(|(place, row)| (key(row), place)).collect();
            self.narrow(&mut keyed, |a, b| compare(&a.0, &b.0).then(a.1.cmp(&b.1)))?;
            Ok(self.respond(counts, keyed.iter().map(|(_, place)| describe(&rows[*place]))))
        })
    }

    /// For short lists.
    pub fn answer_with(&self, rows: impl IntoIterator<Item = Value>) -> Result<Response> {
        self.answer(rows.into_iter().collect(), |row| row["name"].as_str().unwrap_or_default(), Value::clone)
    }
}
