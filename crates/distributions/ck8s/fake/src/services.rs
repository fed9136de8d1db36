//! The services of a machine that has joined a cluster: its API server, k8sd and Node status.

use std::net::TcpListener;
use std::sync::Arc;

use capyard_api::Resource;
use capyard_api::builtin::Node;
use capyard_api::names::label::NODE_CONTROL_PLANE;
use capyard_binary_cache::Program;
use capyard_kube_client::{KubeClient, KubeconfigSource, ObjectRef};
use capyard_pki::{Credential, Endpoint, ServingNames, Subject, Validity, build_kubeconfig};
use capyard_testkit::TaskGuard;
use capyard_testkit::node::{
    self, build_node_conditions, create_one_year_validity, generate_key, sleep_poll_interval,
};
use ipnet::IpNet;
use nix::sched::{CloneFlags, setns};
use serde_json::{Value, json};

use super::config::to_strings;
use super::{Cluster, FakeSnaps, Machine, Membership};

const API_SERVER_DNS_NAMES: [&str; 5] = [
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster",
    "kubernetes.default.svc.cluster.local",
];

impl Cluster {
    fn get_service_cidr(&self) -> &str {
        self.config["service-cidr"]
            .as_str()
            .unwrap_or("10.152.183.0/24")
    }

    fn get_secure_port(&self) -> i64 {
        self.config["secure-port"].as_i64().unwrap_or(6443)
    }
}

impl FakeSnaps {
    pub(super) async fn join_cluster(
        self: &Arc<Self>,
        machine: &Arc<Machine>,
        membership: Membership,
        address: &str,
        config: &Value,
    ) -> Result<(), String> {
        let port: u16 = address
            .rsplit_once(':')
            .and_then(|(_, port)| port.parse().ok())
            .ok_or("--address has no port")?;
        let Membership {
            cluster,
            node,
            is_worker,
        } = membership.clone();
        let namespace =
            std::fs::File::open(machine.get_proc_directory().await?.join("ns/net")).unwrap();
        let runtime = tokio::runtime::Handle::current();
        // Sockets and processes inherit the network namespace of the thread that creates them.
        let start = || {
            let _entered = runtime.enter();
            setns(namespace, CloneFlags::CLONE_NEWNET).unwrap();
            (
                TcpListener::bind((machine.guest.address, port)),
                (!is_worker).then(|| self.start_api_server(machine, &cluster, config)),
            )
        };
        let (listener, api_server) = std::thread::scope(|scope| scope.spawn(start).join().unwrap());
        let k8sd = TaskGuard::spawn(self.clone().serve_k8sd(
            machine.clone(),
            listener.map_err(|error| error.to_string())?,
        ));
        {
            let mut state = machine.state.lock();
            state.services.extend(api_server.into_iter().chain([k8sd]));
            state.membership = Some(membership);
            cluster
                .records
                .lock()
                .members
                .extend((!is_worker).then_some((node, machine.guest.address)));
        }
        while self.report_node_status(machine).await.is_err() {
            machine.get_membership()?;
            sleep_poll_interval().await;
        }
        Ok(())
    }

    fn start_api_server(&self, machine: &Machine, cluster: &Cluster, config: &Value) -> TaskGuard {
        let [certificate, key] = machine.write_serving_certificate(
            cluster,
            &to_strings(&config["extra-sans"]),
            create_one_year_validity(),
        );
        let save = |name, content: &str| node::write_file(&machine.disk, name, content);
        let address = machine.guest.address.to_string();
        let port = cluster.get_secure_port().to_string();
        let signing_key = save(
            "service-account.key",
            &generate_key().to_traditional_pem().unwrap(),
        );
        let client_ca = save("client-ca.crt", cluster.client_ca.certificate().pem());
        let mut flags = vec![
            ("advertise-address", address.as_str()),
            ("secure-port", &port),
            ("endpoint-reconciler-type", "none"),
            ("service-cluster-ip-range", cluster.get_service_cidr()),
            ("tls-cert-file", &certificate),
            ("tls-private-key-file", &key),
            ("client-ca-file", &client_ca),
            ("authorization-mode", "RBAC"),
            ("kubelet-preferred-address-types", "InternalIP"),
            ("etcd-servers", &cluster.etcd_url),
            ("service-account-issuer", "https://kubernetes.default.svc"),
            ("service-account-key-file", &signing_key),
            ("service-account-signing-key-file", &signing_key),
        ];
        let extra = config["extra-node-kube-apiserver-args"]
            .as_object()
            .into_iter()
            .flatten();
        flags.extend(
            extra.filter_map(|(name, value)| Some((name.trim_start_matches('-'), value.as_str()?))),
        );
        let mut process =
            node::spawn_program(&self.tools, &machine.disk, Program::ApiServer, &flags);
        TaskGuard::spawn(async move { drop(process.wait().await) })
    }

    /// Returns an admin client for the machine's API server, or for any running one if it is a
    /// worker.
    pub(super) async fn create_admin_client(
        &self,
        machine: &Machine,
    ) -> Result<KubeClient, String> {
        let Membership {
            cluster, is_worker, ..
        } = machine.get_membership()?;
        let members = Vec::from_iter(cluster.records.lock().members.values().copied());
        let running = members
            .into_iter()
            .find(|address| self.machines.lock().contains_key(address));
        let address = running
            .filter(|_| is_worker)
            .unwrap_or(machine.guest.address);
        let credential = cluster
            .client_ca
            .issue_client_certificate(
                Subject {
                    user: "k8sd",
                    group: Some("system:masters"),
                },
                generate_key(),
                create_one_year_validity(),
            )
            .unwrap();
        let endpoint = Endpoint::new(&address.to_string(), cluster.get_secure_port()).unwrap();
        Ok(KubeClient::from_kubeconfig(
            &build_kubeconfig(
                "own",
                &endpoint,
                cluster.ca.certificate(),
                "k8sd",
                &credential,
            ),
            KubeconfigSource::User,
        )
        .await
        .unwrap())
    }

    /// Creates the Node and updates its status, as the kubelet does.
    pub(super) async fn report_node_status(&self, machine: &Machine) -> Result<(), String> {
        let Membership {
            cluster,
            node,
            is_worker,
        } = machine.get_membership()?;
        let api = self.create_admin_client(machine).await?;
        let labels = if is_worker {
            json!({})
        } else {
            json!({ NODE_CONTROL_PLANE: "" })
        };
        let conditions = match cluster.config["cluster-config"]["network"]["enabled"].as_bool() {
            Some(true) => build_node_conditions("True", "kubelet is posting ready status"),
            _ => build_node_conditions(
                "False",
                "container runtime network not ready: reason:NetworkPluginNotReady",
            ),
        };
        let addresses = json!([{ "type": "InternalIP", "address": machine.guest.address }]);
        let version = machine.state.lock().version.clone();
        let status = json!({ "status": { "addresses": addresses, "conditions": conditions, "nodeInfo": { "kubeletVersion": version } } });
        let reported = async {
            node::create_if_absent(
                &api,
                Node::KIND,
                &json!({ "metadata": { "name": node, "labels": labels } }),
            )
            .await?;
            api.merge_patch(&ObjectRef::new(Node::KIND, "", &node), "/status", &status)
                .await
        };
        reported.await.map(drop).map_err(|error| error.to_string())
    }
}

impl Machine {
    /// Writes the API server's certificate and key, which it reloads on change. Returns their
    /// paths.
    pub(super) fn write_serving_certificate(
        &self,
        cluster: &Cluster,
        extra: &[String],
        validity: Validity,
    ) -> [String; 2] {
        let first_service = cluster
            .get_service_cidr()
            .split(',')
            .next()
            .and_then(|cidr| cidr.parse::<IpNet>().ok()?.hosts().next());
        let address_names = ServingNames::from_endpoint(
            &Endpoint::new(&self.guest.address.to_string(), 1).unwrap(),
        );
        let names = address_names
            .with_names(API_SERVER_DNS_NAMES)
            .with_names(first_service.map(|address| address.to_string()))
            .with_names(extra);
        let Credential { certificate, key } = cluster
            .ca
            .issue_server_certificate("kube-apiserver", &names, generate_key(), validity)
            .unwrap();
        [
            node::write_file(&self.disk, "api.crt", certificate.pem()),
            node::write_file(&self.disk, "api.key", &key.to_pem()),
        ]
    }
}
