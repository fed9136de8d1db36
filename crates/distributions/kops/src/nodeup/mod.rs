//! Renders a worker's bootstrap script. The script holds no secret, because nodeup authenticates to
//! kops-controller with the instance's identity.

mod release;
#[cfg(test)]
mod script_tests;

use capyard_api::Resource;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_manifest::to_yaml;
use capyard_pki::{Endpoint, Host};
use capyard_runtime::ReconcileError;
use serde_json::{Value, json};

use self::release::Download;
pub(crate) use self::release::Release;
use crate::api::external_types::{Cluster, HttpProxy};

const KOPS_CONTROLLER_PORT: u16 = 3988;

pub(crate) struct BootstrapScript<'a> {
    pub cluster: &'a Cluster,
    /// Empty if workers resolve the API server through DNS.
    pub api_addresses: Vec<Host>,
    pub ca: String,
    pub downloads: Vec<Download>,
}

impl BootstrapScript<'_> {
    pub(crate) fn render(&self) -> Result<String, ReconcileError> {
        let (proxy, no_proxy) = self.build_proxy_settings()?;
        let mut variables = vec![
            ("KUBE_ENV".into(), to_yaml(&self.build_kube_env()?)),
            ("PROXY".into(), proxy),
            ("DIRECT".into(), no_proxy),
        ];
        for Download {
            architecture,
            artifact,
            mirrors,
            sha256,
        } in &self.downloads
        {
            let suffix = architecture.to_uppercase();
            let urls: Vec<&str> = mirrors.iter().map(|mirror| mirror.as_str()).collect();
            variables.extend([
                (
                    format!("FILE_{suffix}"),
                    format!("nodeup{}", artifact.get_extension()),
                ),
                (format!("URLS_{suffix}"), urls.join(" ")),
                (format!("HASH_{suffix}"), sha256.clone()),
            ]);
        }
        let format_assignment =
            |(name, value): &(String, String)| Ok(format!("{name}={}\n", shlex::try_quote(value)?));
        let assignments = variables
            .iter()
            .map(format_assignment)
            .collect::<Result<String, shlex::QuoteError>>();
        let assignments = assignments.map_err(|error| {
            build_invalid_value_error(format!(
                "cannot quote a value in the bootstrap script: {error}"
            ))
        })?;
        Ok(include_str!("nodeup.sh").replacen("# Variables\n", &assignments, 1))
    }

    /// Builds `kube_env.yaml`, which tells nodeup how to reach kops-controller. kops-controller
    /// serves the rest of the node's configuration.
    fn build_kube_env(&self) -> Result<Value, ReconcileError> {
        let name = format!("kops-controller.internal.{}", self.cluster.name());
        let addresses = Vec::from_iter(self.api_addresses.iter().map(ToString::to_string));
        let hosts = if addresses.is_empty() {
            std::slice::from_ref(&name)
        } else {
            &addresses
        };
        let build_server_url = |host: &String| {
            Endpoint::new(host, KOPS_CONTROLLER_PORT).map(|endpoint| endpoint.url() + "/")
        };
        let servers = hosts
            .iter()
            .map(build_server_url)
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| build_invalid_value_error(error.to_string()))?;
        let mut config = json!({
            "CloudProvider": "gce",
            "ClusterName": self.cluster.name(),
            "ConfigBase": "file:///etc/kubernetes/kops/config",
            "ConfigServer": { "CACertificates": self.ca, "servers": servers },
            // kops-controller ignores this name and uses the Machine.
            "InstanceGroupName": "placeholder-ig-name",
            "InstanceGroupRole": "Node",
            "NodeupConfigHash": "",
        });
        if !addresses.is_empty() {
            config["APIServerIPs"] = json!(addresses);
            config["ConfigServer"]["tlsServerName"] = json!(name);
        }
        Ok(config)
    }

    /// Returns the proxy URL and the `no_proxy` list. Special characters are rejected, because the
    /// script writes both values to files with different quoting rules.
    fn build_proxy_settings(&self) -> Result<(String, String), ReconcileError> {
        let egress = &self.cluster.spec.egress_proxy;
        let HttpProxy { host, port } = &egress.http_proxy;
        if host.is_empty() {
            return Ok(Default::default());
        }
        let port = if *port == 0 {
            String::new()
        } else {
            format!(":{port}")
        };
        let url = format!("http://{}{port}", host.trim_start_matches("http://"));
        let local_hosts = ["127.0.0.1", "localhost", self.cluster.name()].map(String::from);
        let excluded_hosts = egress
            .excludes
            .split(',')
            .map(str::trim)
            .filter(|host| !host.is_empty())
            .map(String::from);
        let no_proxy = Vec::from_iter(
            excluded_hosts
                .chain(local_hosts)
                .chain(self.api_addresses.iter().map(ToString::to_string)),
        )
        .join(",");
        let is_allowed =
            |character: char| character.is_ascii_alphanumeric() || ".,:/-_*[]".contains(character);
        match url
            .chars()
            .chain(no_proxy.chars())
            .find(|character| !is_allowed(*character))
        {
            Some(character) => Err(build_invalid_value_error(format!(
                "spec.egressProxy contains {character:?}, which is not valid in a host name or CIDR"
            ))),
            None => Ok((url, no_proxy)),
        }
    }
}

fn build_invalid_value_error(cause: String) -> ReconcileError {
    ReconcileError::blocked(INVALID_VALUE, cause, "correct the kOps Cluster")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_cluster(spec: Value) -> Cluster {
        serde_json::from_value(
            json!({ "metadata": { "name": "minimal-gce.example.com" }, "spec": spec }),
        )
        .unwrap()
    }

    fn build_script<'a>(cluster: &'a Cluster, addresses: &[&str]) -> BootstrapScript<'a> {
        let api_addresses = addresses
            .iter()
            .map(|address| address.parse().unwrap())
            .collect();
        BootstrapScript {
            cluster,
            api_addresses,
            ca: "CA\n".into(),
            downloads: Vec::new(),
        }
    }

    #[test]
    fn uses_addresses_with_tls_server_name_when_cluster_has_no_dns() {
        let config = build_script(&build_cluster(json!({})), &["10.0.16.2", "fd00::2"])
            .build_kube_env()
            .unwrap();
        assert_eq!(config["APIServerIPs"], json!(["10.0.16.2", "fd00::2"]));
        assert_eq!(
            config["ConfigServer"]["servers"],
            json!(["https://10.0.16.2:3988/", "https://[fd00::2]:3988/"])
        );
        assert_eq!(
            config["ConfigServer"]["tlsServerName"],
            "kops-controller.internal.minimal-gce.example.com"
        );
    }

    fn build_proxy_settings(host: &str) -> Result<(String, String), ReconcileError> {
        let spec = json!({ "egressProxy": { "httpProxy": { "host": host, "port": 3128 }, "excludes": "a.test, b.test" } });
        build_script(&build_cluster(spec), &["10.0.16.2"]).build_proxy_settings()
    }

    #[test]
    fn bypasses_proxy_for_cluster_addresses() {
        let no_proxy = "a.test,b.test,127.0.0.1,localhost,minimal-gce.example.com,10.0.16.2";
        assert_eq!(
            build_proxy_settings("proxy.test"),
            Ok(("http://proxy.test:3128".into(), no_proxy.into()))
        );
    }

    #[test]
    fn rejects_shell_metacharacters_in_proxy_host() {
        for host in ["a\"; b", "$(a)", "a\nb"] {
            assert!(build_proxy_settings(host).is_err(), "{host}");
        }
    }
}
