//! A real kube-apiserver, and the behaviour of the kubelet and the node controller that capyard can
//! observe.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::builtin::{Node, Pod, Secret};
use capyard_api::{Kind, ObjectMeta, Resource};
use capyard_binary_cache::Program;
use capyard_control_plane::pods;
use capyard_kube_client::{
    ApiError, KubeClient, KubeconfigSource, ListParams, ObjectRef, to_request_json,
};
use capyard_pki::{Credential, Endpoint, Subject, build_kubeconfig};
use capyard_testkit::node::{build_node_conditions, create_if_absent};
use serde_json::json;

use super::{
    Machine, create_one_year_validity, generate_key, issue_server_certificate, sleep_poll_interval,
};

const KUBELET_GROUP: &str = "system:bootstrappers:nodes";

impl Machine {
    fn get_cluster_endpoint(&self) -> Endpoint {
        Endpoint::parse(
            self.config
                .get_endpoint_url()
                .trim_start_matches("https://"),
            443,
        )
        .unwrap()
    }

    fn get_local_endpoint(&self) -> Endpoint {
        Endpoint::new(&self.address.to_string(), 6443).unwrap()
    }

    pub(super) async fn run_api_server(&self) {
        while !self
            .get_etcd_status()
            .await
            .is_ok_and(|status| status["isLearner"] != true)
        {
            sleep_poll_interval().await;
        }
        let authority = self.config.load_kubernetes_authority();
        let names = self
            .build_serving_names(self.config.list_api_server_sans())
            .with_names([self.get_cluster_endpoint().host().to_string()]);
        let Credential { certificate, key } = issue_server_certificate(&authority, &names);
        let [etcd_ca, etcd_certificate, etcd_key] = self.write_etcd_credentials("api");
        let encryption = self.config.build_encryption_config();
        let address = self.address.to_string();
        let signing_key = self.write_file(
            "service-account.key",
            &self.config.get_service_account_key(),
        );
        let flags = [
            ("bind-address", address.as_str()),
            ("advertise-address", &address),
            ("endpoint-reconciler-type", "none"),
            ("service-cluster-ip-range", self.config.get_service_subnet()),
            (
                "tls-cert-file",
                &self.write_file("api.crt", certificate.pem()),
            ),
            (
                "tls-private-key-file",
                &self.write_file("api.key", &key.to_pem()),
            ),
            (
                "client-ca-file",
                &self.write_file("ca.crt", authority.certificate().pem()),
            ),
            (
                "requestheader-client-ca-file",
                &self.write_file(
                    "aggregator.crt",
                    self.config.load_aggregator_authority().certificate().pem(),
                ),
            ),
            ("anonymous-auth", "false"),
            ("authorization-mode", "RBAC"),
            ("enable-bootstrap-token-auth", "true"),
            ("etcd-servers", &format!("https://{address}:2379")),
            ("etcd-cafile", &etcd_ca),
            ("etcd-certfile", &etcd_certificate),
            ("etcd-keyfile", &etcd_key),
            (
                "encryption-provider-config",
                &self.write_file("encryption.json", &encryption.to_string()),
            ),
            (
                "service-account-issuer",
                self.config.get_service_account_issuer(),
            ),
            ("service-account-key-file", &signing_key),
            ("service-account-signing-key-file", &signing_key),
        ];
        let mut process = self.spawn_program(Program::ApiServer, &flags);

        let admin = authority
            .issue_client_certificate(
                Subject {
                    user: "talos",
                    group: Some("system:masters"),
                },
                generate_key(),
                create_one_year_validity(),
            )
            .unwrap();
        let api = KubeClient::from_kubeconfig(
            &build_kubeconfig(
                "own",
                &self.get_local_endpoint(),
                authority.certificate(),
                "talos",
                &admin,
            ),
            KubeconfigSource::User,
        )
        .await
        .unwrap();
        while self.authorize_kubelets(&api).await.is_err()
            || self.create_manifest_objects(&api).await.is_err()
        {
            sleep_poll_interval().await;
        }
        while process.try_wait().unwrap().is_none() {
            let _ = self.mark_unreachable_nodes(&api).await;
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        }
    }

    /// Creates and authorizes the bootstrap token. No controller signs kubelet certificates, so
    /// kubelets keep using the token.
    async fn authorize_kubelets(&self, api: &KubeClient) -> Result<(), ApiError> {
        let (id, secret) = self
            .config
            .get_main_text("/cluster/token")
            .split_once('.')
            .unwrap();
        let token = Secret {
            metadata: ObjectMeta::new("kube-system", &format!("bootstrap-token-{id}")),
            type_: "bootstrap.kubernetes.io/token".into(),
            ..Secret::default()
        };
        let token = token
            .with_data("token-id", id)
            .with_data("token-secret", secret)
            .with_data("usage-bootstrap-authentication", "true")
            .with_data("auth-extra-groups", KUBELET_GROUP);
        create_if_absent(api, Secret::KIND, &to_request_json(&token)).await?;

        let kind = Kind::new(
            "rbac.authorization.k8s.io",
            "v1",
            "ClusterRoleBinding",
            "clusterrolebindings",
        );
        let role = json!({ "kind": "ClusterRole", "name": "cluster-admin" });
        let group = json!({ "kind": "Group", "name": KUBELET_GROUP });
        create_if_absent(
            api,
            kind,
            &json!({ "metadata": { "name": "kubelets" }, "roleRef": role, "subjects": [group] }),
        )
        .await
    }

    async fn mark_unreachable_nodes(&self, api: &KubeClient) -> Result<(), ApiError> {
        for node in api
            .list_as::<Node>(&ListParams::all(Node::KIND))
            .await?
            .iter()
            .filter(|node| pods::is_node_reporting(node))
        {
            if self
                .list_peers()
                .iter()
                .all(|peer| peer.hostname != node.name())
            {
                api.merge_patch(&ObjectRef::from_object(node), "/status", &json!({ "status": { "conditions": build_node_conditions("Unknown", "Kubelet stopped posting node status.") } })).await?;
            }
        }
        Ok(())
    }

    /// Registers the Node. A control plane machine uses its local API server, as it would through
    /// KubePrism.
    pub(super) async fn run_fake_kubelet(&self) {
        if self.is_in_maintenance_mode() {
            return;
        }
        let server = if self.is_control_plane() {
            self.get_local_endpoint()
        } else {
            self.get_cluster_endpoint()
        };
        let config = json!({
            "current-context": "own",
            "contexts": [{ "name": "own", "context": { "cluster": "own", "user": "own" } }],
            "clusters": [{ "name": "own", "cluster": { "server": server.url(), "certificate-authority-data": BASE64_STANDARD.encode(self.config.build_kubernetes_ca_bundle()) } }],
            "users": [{ "name": "own", "user": { "token": self.config.get_main_text("/cluster/token") } }],
        });
        let api = KubeClient::from_kubeconfig(&config.to_string(), KubeconfigSource::User)
            .await
            .unwrap();
        while self.register_node(&api).await.is_err() {
            sleep_poll_interval().await;
        }
    }

    async fn register_node(&self, api: &KubeClient) -> Result<(), ApiError> {
        let is_external = *self
            .config
            .get_main_value("/cluster/externalCloudProvider/enabled")
            == true;
        let taint = json!({ "key": "node.cloudprovider.kubernetes.io/uninitialized", "value": "true", "effect": "NoSchedule" });
        let mut labels = self.config.get_node_labels();
        // From the contract v1.14 on, KubeNodeConfig has the role label.
        if self.is_control_plane() && !self.config.has_kubernetes_documents() {
            labels.insert(
                capyard_api::names::label::NODE_CONTROL_PLANE.into(),
                "".into(),
            );
        }
        let node = json!({ "metadata": { "name": self.hostname, "labels": labels }, "spec": { "taints": Vec::from_iter(is_external.then_some(taint)) } });
        create_if_absent(api, Node::KIND, &node).await?;

        // With an external cloud provider, the cloud controller manager sets the IP addresses.
        let mut addresses = vec![json!({ "type": "Hostname", "address": self.hostname })];
        addresses.extend(
            (!is_external).then(|| json!({ "type": "InternalIP", "address": self.address })),
        );
        // From the contract v1.14 on, a worker's config does not name the CNI plugin.
        let has_cni = if self.config.has_kubernetes_documents() {
            self.list_peers()
                .iter()
                .any(|peer| peer.is_control_plane() && peer.config.has_cni())
        } else {
            self.config.has_cni()
        };
        let conditions = if has_cni {
            build_node_conditions("True", "kubelet is posting ready status")
        } else {
            build_node_conditions(
                "False",
                "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady",
            )
        };
        let os_image = format!("Talos ({})", self.config.get_talos_version());
        let info = json!({ "kubeletVersion": self.config.get_kubelet_image().rsplit(':').next(), "osImage": os_image });
        let status = json!({ "status": { "addresses": addresses, "conditions": conditions, "nodeInfo": info } });
        api.merge_patch(
            &ObjectRef::new(Node::KIND, "", &self.hostname),
            "/status",
            &status,
        )
        .await?;

        for component in pods::KUBERNETES_COMPONENTS
            .into_iter()
            .filter(|_| self.is_control_plane())
        {
            let mut pod = pods::build_mirror_pod(component, &self.hostname);
            pod["spec"]["containers"] = json!([{ "name": component.1, "image": component.1 }]);
            create_if_absent(api, Pod::KIND, &pod).await?;
            let target = ObjectRef::new(
                Pod::KIND,
                "kube-system",
                pod["metadata"]["name"].as_str().unwrap(),
            );
            api.merge_patch(&target, "/status", &json!({ "status": pod["status"] }))
                .await?;
        }
        Ok(())
    }
}
