//! Global parameters: JSON values that the cluster keeps under a name.

use serde::{Deserialize, Serialize};

use super::Topology;
use super::records::{Draft, Record};
use crate::error::{Result, refusal};
use crate::ids::Name;

pub const CLUSTER_NAME: &str = "cluster_name";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    pub name: Name,
    json: Name,
}

impl Parameter {
    pub fn new(name: Name, value: &serde_json::Value) -> Self {
        Self { name, json: value.to_string().into() }
    }

    pub fn value(&self) -> serde_json::Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

impl Topology {
    pub fn parameter(&self, name: &str) -> Result<&Parameter> {
        self.parameters.get(name).ok_or_else(|| refusal!(NotFound, "no global parameter '{name}'"))
    }

    pub fn cluster_name(&self) -> String {
        let given = self.parameters.get(CLUSTER_NAME).map(Parameter::value);
        given.as_ref().and_then(|name| name.as_str()).unwrap_or("leveret").into()
    }
}

impl Draft {
    pub(super) fn put_parameter(&mut self, parameter: Parameter) {
        if self.parameters.get(&parameter.name) != Some(&parameter) {
            self.put(Record::Parameter(parameter));
        }
    }
}
