//! A real etcd, bootstrapped and joined as Talos does it. The fake calls its JSON gateway on the
//! plaintext port 2378.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use capyard_binary_cache::Program;
use capyard_pki::Credential;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::apid::{ALREADY_EXISTS, ErrorResponse, NOT_FOUND, UNKNOWN, parse_id};
use super::{Machine, issue_server_certificate, sleep_poll_interval};

#[derive(Default)]
pub(super) struct State {
    is_bootstrap_requested: AtomicBool,
    member_removed: Notify,
}

impl Machine {
    pub(super) fn has_etcd_data(&self) -> bool {
        self.disk.join("etcd/member").exists()
    }

    /// Requests a new etcd cluster. Like Talos, it does not check whether another machine has one.
    pub(super) fn bootstrap_etcd(&self) -> Result<(), ErrorResponse> {
        if self.has_etcd_data() {
            return Err((ALREADY_EXISTS, "etcd data directory is not empty".into()));
        }
        self.lan.bootstrapped.lock().push(self.hostname.clone());
        self.etcd
            .is_bootstrap_requested
            .store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Writes the CA, and a certificate and key for server, peer and client use. Returns their
    /// three paths.
    pub(super) fn write_etcd_credentials(&self, user: &str) -> [String; 3] {
        let authority = self.config.load_etcd_authority();
        let Credential { certificate, key } =
            issue_server_certificate(&authority, &self.build_serving_names(["127.0.0.1"]));
        [
            ("ca", authority.certificate().pem()),
            ("crt", certificate.pem()),
            ("key", &key.to_pem()),
        ]
        .map(|(extension, pem)| self.write_file(&format!("{user}-etcd.{extension}"), pem))
    }

    pub(super) async fn run_etcd(&self) {
        let peer_url = format!("https://{}:2380", self.address);
        let client_url = format!("https://{}:2379", self.address);
        let local_member = format!("{}={peer_url}", self.hostname);
        let (members, state, mut learner) = loop {
            if self.has_etcd_data()
                || self.etcd.is_bootstrap_requested.load(Ordering::Relaxed)
                || self.config.get_main_text("/machine/type") == "init"
            {
                break (local_member, "new", None);
            } else if let Ok(added) = self
                .call_peer_etcd(
                    "cluster/member/add",
                    json!({ "peerURLs": [peer_url], "isLearner": true }),
                )
                .await
            {
                let others = added["members"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter_map(|member| {
                        Some(format!(
                            "{}={}",
                            member["name"].as_str()?,
                            member["peerURLs"][0].as_str()?
                        ))
                    });
                break (
                    Vec::from_iter(others.chain([local_member])).join(","),
                    "existing",
                    Some(added["member"]["ID"].clone()),
                );
            }
            sleep_poll_interval().await;
        };

        let [ca, certificate, key] = self.write_etcd_credentials("own");
        let flags = [
            ("name", self.hostname.as_str()),
            ("data-dir", &self.disk.join("etcd").display().to_string()),
            ("listen-peer-urls", &peer_url),
            ("initial-advertise-peer-urls", &peer_url),
            (
                "listen-client-urls",
                &format!("{client_url},http://{}:2378", self.address),
            ),
            ("advertise-client-urls", &client_url),
            ("initial-cluster", &members),
            ("initial-cluster-state", state),
            ("client-cert-auth", "true"),
            ("trusted-ca-file", &ca),
            ("cert-file", &certificate),
            ("key-file", &key),
            ("peer-client-cert-auth", "true"),
            ("peer-trusted-ca-file", &ca),
            ("peer-cert-file", &certificate),
            ("peer-key-file", &key),
        ];
        let mut process = self.spawn_program(Program::Etcd, &flags);
        while let Some(member) = &learner {
            sleep_poll_interval().await;
            if self
                .call_peer_etcd("cluster/member/promote", json!({ "ID": member }))
                .await
                .is_ok()
            {
                learner = None;
            }
        }
        self.etcd.member_removed.notified().await;
        let _ = process.kill().await;
        std::fs::remove_dir_all(self.disk.join("etcd")).unwrap();
    }

    async fn call_etcd(&self, path: &str, body: &Value) -> Result<Value, ErrorResponse> {
        static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
            reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .timeout(Duration::from_secs(3))
                .pool_max_idle_per_host(0)
                .build()
                .unwrap()
        });
        let reply = async {
            CLIENT
                .post(format!("http://{}:2378/v3/{path}", self.address))
                .body(body.to_string())
                .send()
                .await?
                .bytes()
                .await
        };
        let reply: Value = serde_json::from_slice(
            &reply
                .await
                .map_err(|_| (UNKNOWN, "etcd is not running".into()))?,
        )
        .unwrap_or_default();
        match reply["message"].as_str() {
            Some(message) => Err((
                if message.contains("not found") {
                    NOT_FOUND
                } else {
                    UNKNOWN
                },
                message.into(),
            )),
            None => Ok(reply),
        }
    }

    async fn call_peer_etcd(&self, path: &str, body: Value) -> Result<Value, ()> {
        for peer in self
            .list_peers()
            .iter()
            .filter(|peer| peer.address != self.address && peer.has_etcd_data())
        {
            if let Ok(reply) = peer.call_etcd(path, &body).await {
                return Ok(reply);
            }
        }
        Err(())
    }

    pub(super) async fn get_etcd_status(&self) -> Result<Value, ErrorResponse> {
        self.call_etcd("maintenance/status", &json!({})).await
    }

    pub(super) async fn list_members(&self) -> Result<Vec<Value>, ErrorResponse> {
        Ok(self
            .call_etcd("cluster/member/list", &json!({ "linearizable": true }))
            .await?["members"]
            .as_array()
            .cloned()
            .unwrap_or_default())
    }

    pub(super) async fn list_alarms(&self) -> Result<Vec<Value>, ErrorResponse> {
        let reply = self
            .call_etcd("maintenance/alarm", &json!({ "action": "GET" }))
            .await?;
        Ok(reply["alarms"].as_array().cloned().unwrap_or_default())
    }

    /// Returns the alarms that were active.
    pub(super) async fn disarm_alarms(&self) -> Result<Vec<Value>, ErrorResponse> {
        let alarms = self.list_alarms().await?;
        for mut request in alarms.clone() {
            request["action"] = "DEACTIVATE".into();
            self.call_etcd("maintenance/alarm", &request).await?;
        }
        Ok(alarms)
    }

    /// Transfers leadership and returns the new leader's name, or an empty string if this member is
    /// not the leader.
    pub(super) async fn forfeit_leadership(&self) -> Result<String, ErrorResponse> {
        let status = self.get_etcd_status().await?;
        let members = self.list_members().await?;
        let mut others = members.iter().filter(|member| {
            member["ID"] != status["header"]["member_id"] && member["isLearner"] != true
        });
        let new_leader = others
            .next()
            .ok_or((UNKNOWN, "cannot forfeit leadership, only one member".into()))?;
        if status["leader"] != status["header"]["member_id"] {
            return Ok(String::new());
        }
        self.call_etcd(
            "maintenance/transfer-leadership",
            &json!({ "targetID": new_leader["ID"] }),
        )
        .await?;
        Ok(new_leader["name"].as_str().unwrap_or_default().into())
    }

    pub(super) async fn remove_member(&self, member: u64) -> Result<(), ErrorResponse> {
        self.call_etcd(
            "cluster/member/remove",
            &json!({ "ID": member.to_string() }),
        )
        .await
        .map(drop)
    }

    pub(super) async fn leave_etcd_cluster(&self) -> Result<(), ErrorResponse> {
        self.remove_member(parse_id(
            &self.get_etcd_status().await?["header"]["member_id"],
        ))
        .await?;
        self.etcd.member_removed.notify_one();
        Ok(())
    }
}
