//! The fake `snap` and `k8s` commands that bootstrap data calls.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::Resource;
use capyard_api::builtin::ConfigMap;
use capyard_binary_cache::Program;
use capyard_testkit::node;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::config::{self, Role, load_authority, to_strings};
use super::version_check::SKIP_ANNOTATION;
use super::{Cluster, FakeSnaps, Machine, Membership, Records};

impl FakeSnaps {
    /// Returns the Kubernetes version that `channel` installs.
    pub(super) fn resolve_channel_version(&self, channel: &str) -> Result<String, String> {
        let minor = channel
            .strip_prefix("1.")
            .and_then(|suffix| suffix.strip_suffix("-classic/stable"))
            .filter(|minor| ("32"..="38").contains(minor));
        minor
            .map(|minor| format!("v1.{minor}.{}", self.channel_patch_version.lock()))
            .ok_or(format!("snap \"k8s\" is not available on {channel}"))
    }

    pub(super) async fn run_command(
        self: &Arc<Self>,
        machine: &Arc<Machine>,
        arguments: &[&str],
    ) -> Result<(), String> {
        let is_installed = machine.state.lock().version.is_some();
        match arguments {
            ["snap", "install", "--classic", "k8s", "--channel", channel] => {
                machine.state.lock().version = Some(self.resolve_channel_version(channel)?)
            }
            ["k8s", ..] if !is_installed => return Err("k8s: command not found".into()),
            [
                "k8s",
                "bootstrap",
                "--name",
                name,
                "--address",
                address,
                "--file",
                file,
            ] => {
                let text = machine.read_file(file).await?;
                let replaced = self.replaced_config.lock().clone();
                let config = config::parse(&replaced.unwrap_or(text), Role::Bootstrap)?;
                let cluster = Arc::new(self.create_cluster(machine, config.clone())?);
                self.join_cluster(
                    machine,
                    Membership {
                        cluster,
                        node: machine.resolve_node_name(name),
                        is_worker: false,
                    },
                    address,
                    &config,
                )
                .await?;
                let marker =
                    json!({ "metadata": { "namespace": "kube-system", "name": "k8sd-config" } });
                // A new API server accepts a Node before it has created the namespace
                // `kube-system`.
                while let Err(error) = node::create_if_absent(
                    &self.create_admin_client(machine).await?,
                    ConfigMap::KIND,
                    &marker,
                )
                .await
                {
                    if !error.is_namespace_missing() {
                        return Err(error.to_string());
                    }
                    node::sleep_poll_interval().await;
                }
            }
            [
                "k8s",
                "join-cluster",
                token,
                "--name",
                name,
                "--address",
                address,
                "--file",
                file,
            ] => {
                let (membership, config) = self.consume_join_token(
                    token,
                    machine.resolve_node_name(name),
                    &machine.read_file(file).await?,
                )?;
                // k8sd checks the version after it has consumed the token.
                if !membership.is_worker {
                    self.check_join_version(machine, &membership.cluster)?;
                }
                self.join_cluster(machine, membership, address, &config)
                    .await?;
            }
            ["k8s", "set", setting]
                if *setting == format!("annotations={SKIP_ANNOTATION}=true") =>
            {
                machine
                    .get_membership()?
                    .cluster
                    .records
                    .lock()
                    .skips_version_check = true
            }
            ["k8s", "kubectl", "get", "--raw", path] => drop(
                self.create_admin_client(machine)
                    .await?
                    .get_path(path)
                    .await
                    .map_err(|error| error.to_string())?,
            ),
            ["k8s", "x-capi", "set-auth-token", token] => {
                machine.get_membership()?.cluster.records.lock().auth_token = token.to_string()
            }
            ["k8s", "x-capi", "set-node-token", token] => {
                machine.state.lock().node_token = token.to_string()
            }
            _ => return Err(format!("the fake has no command {arguments:?}")),
        }
        Ok(())
    }

    fn create_cluster(&self, first: &Machine, config: Value) -> Result<Cluster, String> {
        let url = |base: u16| {
            format!(
                "http://{}:{}",
                self.command_address.ip(),
                base + u16::from(first.guest.address.octets()[3])
            )
        };
        let etcd_url = url(23000);
        let peer_url = url(24000);
        let data = first.disk.join("etcd").display().to_string();
        let flags = [
            ("data-dir", data.as_str()),
            ("listen-client-urls", &etcd_url),
            ("advertise-client-urls", &etcd_url),
            ("listen-peer-urls", &peer_url),
        ];
        let ca = load_authority(&config, "ca")?;
        let client_ca = load_authority(&config, "client-ca")?;
        let _etcd = node::spawn_program(&self.tools, &first.disk, Program::Etcd, &flags);
        let records = Records {
            skips_version_check: !config["cluster-config"]["annotations"][SKIP_ANNOTATION]
                .is_null(),
            ..Records::default()
        };
        Ok(Cluster {
            config,
            ca,
            client_ca,
            etcd_url,
            created_at: Timestamp::now(),
            records: records.into(),
            _etcd,
        })
    }

    /// Validates and consumes a single-use join token. For a control plane node, the token's name
    /// must be `node` or one of its `extra-sans`.
    fn consume_join_token(
        &self,
        token: &str,
        node: String,
        file: &str,
    ) -> Result<(Membership, Value), String> {
        let token: Value = BASE64_STANDARD
            .decode(token)
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .ok_or("the token is malformed")?;
        let hosts = to_strings(&token["join_addresses"])
            .into_iter()
            .filter_map(|address| address.split(':').next()?.parse().ok());
        let cluster = hosts
            .into_iter()
            .find_map(|host| self.machines.lock().get(&host)?.get_membership().ok())
            .ok_or("no member in join_addresses is reachable")?
            .cluster;
        let join_token = cluster
            .records
            .lock()
            .join_tokens
            .remove(token["secret"].as_str().unwrap_or_default());
        let (name, is_worker, expires_at) = join_token.ok_or("CoreTokenRecord not found")?;
        if expires_at <= Timestamp::now() {
            return Err("Token expired".into());
        }
        let config = config::parse(
            file,
            if is_worker {
                Role::Worker
            } else {
                Role::ControlPlane
            },
        )?;
        if cluster.records.lock().members.contains_key(&node) {
            return Err(format!("a member named {node} exists already"));
        } else if name != node
            && if is_worker {
                !name.is_empty()
            } else {
                !to_strings(&config["extra-sans"]).contains(&name)
            }
        {
            return Err(format!(
                "the token is for {name}, which is not a name of this node"
            ));
        }
        Ok((
            Membership {
                cluster,
                node,
                is_worker,
            },
            config,
        ))
    }
}

impl Machine {
    async fn read_file(&self, path: &str) -> Result<String, String> {
        std::fs::read_to_string(self.get_proc_directory().await?.join(format!("root{path}")))
            .map_err(|error| format!("{path}: {error}"))
    }

    fn resolve_node_name(&self, requested_name: &str) -> String {
        if requested_name.is_empty() {
            self.guest.name.clone()
        } else {
            requested_name.into()
        }
    }
}
