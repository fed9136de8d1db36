//! The real kubectl, for one cluster.

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::{CommandOutput, wait_until};

/// Runs kubectl with one kubeconfig.
pub struct Kubectl {
    pub(crate) program: PathBuf,
    pub(crate) kubeconfig: PathBuf,
    pub(crate) cache: PathBuf,
}

impl Kubectl {
    /// Builds a kubectl command. `arguments` are split at whitespace.
    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.program);
        command
            .env_clear()
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", &self.cache);
        command.args(arguments.split_whitespace());
        command
    }

    /// Runs kubectl with `arguments` and captures its output.
    pub fn run(&self, arguments: &str) -> CommandOutput {
        CommandOutput::capture(&mut self.build_command(arguments))
    }

    /// Returns a kubeconfig for the same cluster that authenticates with `token`.
    pub fn build_token_kubeconfig(&self, token: &str) -> String {
        let mut config = self.run("config view --raw --minify -o json").parse_json();
        config["users"][0]["user"] = serde_json::json!({ "token": token.trim() });
        config.to_string()
    }

    /// Applies `manifest` server-side, forcing conflicts.
    pub fn apply(&self, manifest: impl std::fmt::Display) -> CommandOutput {
        let mut file = tempfile::tempfile().unwrap();
        write!(file, "{manifest}")
            .and_then(|()| file.rewind())
            .unwrap();
        CommandOutput::capture(
            self.build_command("apply --server-side --force-conflicts -f -")
                .stdin(file),
        )
    }

    /// Applies a JSON merge patch to `object`.
    #[track_caller]
    pub fn patch(&self, object: &str, patch: &Value) -> CommandOutput {
        CommandOutput::capture(
            self.build_command(&format!("patch {object} --type=merge -p"))
                .arg(patch.to_string()),
        )
    }

    /// Returns `object`, such as `machine/a`, as JSON.
    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        self.run(&format!("get {object} -o json")).parse_json()
    }

    /// Returns the objects that `kubectl get` lists for `query`.
    #[track_caller]
    pub fn list(&self, query: &str) -> Vec<Value> {
        serde_json::from_value(self.get(query)["items"].take()).unwrap()
    }

    /// Returns `metadata[field]` of each object that matches `query`, sorted.
    #[track_caller]
    pub fn list_metadata_values(&self, query: &str, field: &str) -> Vec<String> {
        let mut values: Vec<_> = self
            .list(query)
            .iter()
            .map(|object| object["metadata"][field].as_str().unwrap().into())
            .collect();
        values.sort();
        values
    }

    /// Returns the names of the objects that match `query`, sorted.
    #[track_caller]
    pub fn list_names(&self, query: &str) -> Vec<String> {
        self.list_metadata_values(query, "name")
    }

    /// Returns the condition of type `name` of `object`, or null if it has none.
    pub fn get_condition(&self, object: &str, name: &str) -> Value {
        find_condition(&self.get(object), name).clone()
    }

    /// Waits until every CRD is established. `kubectl wait` fails on a CRD without conditions.
    #[track_caller]
    pub fn wait_for_crds(&self) {
        let is_established = |crd: &Value| find_condition(crd, "Established")["status"] == "True";
        wait_until("each CRD is established", || {
            self.list("crds").iter().all(is_established)
        });
    }

    /// Counts the Ready objects that match `query`. Returns 0 if the cluster is unreachable.
    pub fn count_ready(&self, query: &str) -> usize {
        let listed = serde_json::from_str::<Value>(
            &self
                .run(&format!("get {query} -o json --request-timeout=10s"))
                .stdout,
        );
        let items = listed
            .ok()
            .and_then(|list| list["items"].as_array().cloned())
            .unwrap_or_default();
        items
            .iter()
            .filter(|item| find_condition(item, "Ready")["status"] == "True")
            .count()
    }
}

fn find_condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions
        .find(|condition| condition["type"] == name)
        .unwrap_or(&Value::Null)
}
