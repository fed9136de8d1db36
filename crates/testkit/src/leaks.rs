//! Secret leak detection: searches all of capyard's output in a test for every secret that the test
//! used.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::Resource;
use capyard_api::builtin::{Event, Secret};
use capyard_api::json::as_str_or_empty;
use capyard_kube_client::{KubeClient, ListParams};
use parking_lot::Mutex;
use regex::Regex;
use serde_json::Value;

/// Minimum secret length in bytes. A shorter value would match output by chance.
const MIN_SECRET_LENGTH: usize = 7;

#[derive(Default)]
pub(crate) struct LeakDetectorState {
    /// Maps each secret value to a description of its source.
    secrets: BTreeMap<String, String>,
    /// Pairs of output text and the location where it appeared.
    outputs: BTreeSet<(String, String)>,
}

#[derive(Clone, Default)]
pub(crate) struct LeakDetector(Arc<Mutex<LeakDetectorState>>);

impl LeakDetector {
    /// Registers the secrets in `value`. `key` is its Secret data key or environment variable name.
    pub(crate) fn register_secret(&self, source: &str, key: &str, value: &str) {
        static SECRET_KEY_PATTERN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("(?i)token|pass|key|secret|hcloud$|value").unwrap());
        static EMBEDDED_SECRET_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
            let field = r#"(?i:token|secret|password|key|key-data)"?[:=] *["']?([\w./+=-]{16,})"#;
            Regex::new(&format!(
                r"PRIVATE KEY-----\s+\S+\s+([\w/+]{{32,}})|{field}"
            ))
            .unwrap()
        });
        let mut secrets = Vec::from_iter(
            EMBEDDED_SECRET_PATTERN
                .captures_iter(value)
                .map(|captures| captures.extract::<1>().1[0].to_owned()),
        );
        // Exclude non-secrets such as taint keys and file paths.
        secrets.retain(|secret| !secret.starts_with('/') && !secret.contains(".io/"));
        if SECRET_KEY_PATTERN.is_match(key)
            && !value.trim().contains('\n')
            && value.len() >= MIN_SECRET_LENGTH
        {
            secrets.extend([value.trim().into(), BASE64_STANDARD.encode(value)]);
        }
        self.0.lock().secrets.extend(
            secrets
                .into_iter()
                .map(|secret| (secret, format!("{key} of {source}"))),
        );
    }

    pub(crate) fn record_output(&self, location: impl Into<String>, text: impl Into<String>) {
        self.0.lock().outputs.insert((text.into(), location.into()));
    }

    pub(crate) fn record_file(&self, path: &Path) {
        self.record_output(
            path.display().to_string(),
            String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()),
        );
    }

    /// Scans the cluster repeatedly. It polls because an open watch would delay the API server's
    /// shutdown.
    pub(crate) async fn poll_cluster<F: Future<Output = Option<KubeClient>>>(
        self,
        connect: impl Fn() -> F,
    ) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let Some(api) = connect().await else { continue };
            while self.scan_cluster(&api).await.is_some() {
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        }
    }

    /// Registers all Secrets and records Events, Clusters and Machines. The status of the last two
    /// mirrors that of their provider objects. Returns `None` if a request fails.
    pub(crate) async fn scan_cluster(&self, api: &KubeClient) -> Option<()> {
        for secret in api
            .list_as::<Secret>(&ListParams::all(Secret::KIND))
            .await
            .ok()?
        {
            for key in secret.data.keys() {
                self.register_secret(
                    &secret.display_name(),
                    key,
                    secret.get_str(key).unwrap_or_default(),
                );
            }
        }
        for kind in [
            Event::KIND,
            capyard_api::Cluster::KIND,
            capyard_api::Machine::KIND,
        ] {
            for object in &api.list(&ListParams::all(kind)).await.ok()?.items {
                self.record_object(object);
            }
        }
        Some(())
    }

    pub(crate) fn record_object(&self, object: &Value) {
        let metadata = &object["metadata"];
        let name = as_str_or_empty(&metadata["name"]);
        let fields = [
            &object["message"],
            &object["status"],
            &metadata["annotations"]["capyard.io/blocked"],
        ];
        for field in fields {
            self.record_output(
                format!("{} {name}", as_str_or_empty(&object["kind"])),
                field.to_string(),
            );
        }
    }

    pub(crate) fn find_leaks(&self) -> BTreeSet<String> {
        let LeakDetectorState { secrets, outputs } = &*self.0.lock();
        let find_occurrences = |(secret, source): (&String, &String)| {
            let matches = outputs.iter().filter(|(text, _)| text.contains(secret));
            Vec::from_iter(
                matches
                    .map(|(_, location)| format!("{location} has {secret}, which is in {source}")),
            )
        };
        secrets.iter().flat_map(find_occurrences).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_detector() -> LeakDetector {
        let leaks = LeakDetector::default();
        leaks.register_secret("a", "password", "hunter22");
        leaks.register_secret(
            "b",
            "value",
            "#cloud-config\n  token: abcdef.0123456789abcdef\n",
        );
        leaks.register_secret(
            "c",
            "tls.key",
            &format!("-----BEGIN PRIVATE KEY-----\nfirst\n{}\n", "b".repeat(64)),
        );
        leaks.register_secret("d", "format", "cloud-config");
        leaks
    }

    #[test]
    fn ignores_non_secret_values() {
        let leaks = create_detector();
        leaks.record_output("log", "cloud-config first");
        assert_eq!(leaks.find_leaks(), BTreeSet::new());
    }

    #[test]
    fn detects_encoded_and_embedded_secrets() {
        let leaks = create_detector();
        leaks.record_output(
            "log",
            format!("aHVudGVyMjI= abcdef.0123456789abcdef {}", "b".repeat(64)),
        );
        assert_eq!(leaks.find_leaks().len(), 3);
    }
}
