//! Looking at stored messages through the API.

use serde_json::Value;

use super::*;

impl Endpoint {
    /// Every page of a path that has a query already.
    #[track_caller]
    pub fn all_pages(&self, path: &str) -> Vec<Value> {
        let (mut all, mut cursor) = (Vec::new(), String::new());
        loop {
            let (status, page) = self.http("GET", &format!("{path}{cursor}"));
            assert_eq!(status, 200, "{page}");
            all.extend(page["items"].as_array().unwrap().clone());
            let Some(next) = page["cursor"].as_str() else { return all };
            cursor = format!("&cursor={next}");
        }
    }

    #[track_caller]
    pub fn browse(&self, queue: &str, query: &str) -> Vec<Value> {
        self.all_pages(&format!("{}/messages?{query}", self.path_of("queues", queue)))
    }

    #[track_caller]
    pub fn delayed(&self) -> Vec<Value> {
        self.all_pages(&format!("{}?count=7", self.path_of("delayed-messages", "").trim_end_matches('/')))
    }

    /// Runs a command, and returns its exit status with what it printed to either stream.
    pub fn run(&self, arguments: &[&str]) -> (i32, String) {
        let output = leveret().args(arguments).args(["--url", &self.http_url()]).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }
}

pub fn payloads(messages: &[Value]) -> Vec<&str> {
    messages.iter().map(|message| message["payload"].as_str().unwrap()).collect()
}
