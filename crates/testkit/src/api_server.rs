//! An external Kubernetes cluster: real etcd and kube-apiserver, without controllers or Nodes.

use std::path::PathBuf;

use capyard_binary_cache::Program;
use capyard_kube_client::{KubeClient, KubeconfigSource};
use capyard_pki::{CertificateAuthority, Endpoint, ServingNames, Subject, build_kubeconfig};
use tokio::process::Child;

use crate::node::{
    create_one_year_validity, generate_key, issue_server_certificate, spawn_program, write_file,
};
use crate::{CommandOutput, Kubectl, Sandbox, wait_until};

const SERVICE_CIDR: &str = "203.0.113.0/24";

/// A running kube-apiserver and its etcd. Both are killed on drop.
pub struct ApiServer {
    /// Authenticates as an administrator, with the kubeconfig in the sandbox's file `admin`.
    pub kubectl: Kubectl,
    /// The cluster CA.
    pub authority: CertificateAuthority,
    data_directory: PathBuf,
    process: Option<Child>,
    _etcd: Child,
}

impl ApiServer {
    /// The API server's IP address. It is published as the endpoint of the Service `kubernetes`, so
    /// it cannot be a loopback address.
    pub const ADDRESS: &str = "198.51.100.1";

    /// Starts etcd and kube-apiserver in `sandbox`, and waits until the API server is ready.
    pub fn new(sandbox: &Sandbox) -> Self {
        for range in [&format!("{}/32", Self::ADDRESS), SERVICE_CIDR] {
            CommandOutput::capture(
                &mut sandbox.build_busybox_command(&format!("ip address add {range} dev lo")),
            )
            .assert_success();
        }
        let data_directory = sandbox.get_path("cluster");
        let _runtime = sandbox.runtime().enter();
        std::fs::create_dir(&data_directory).unwrap();
        let authority =
            CertificateAuthority::new("kubernetes", generate_key(), create_one_year_validity())
                .unwrap();
        let admin = Subject {
            user: "admin",
            group: Some("system:masters"),
        };
        let admin = authority
            .issue_client_certificate(admin, generate_key(), create_one_year_validity())
            .unwrap();
        let admin = build_kubeconfig(
            "prod",
            &Self::get_endpoint(),
            authority.certificate(),
            "admin",
            &admin,
        );
        let api = sandbox
            .block_on(KubeClient::from_kubeconfig(&admin, KubeconfigSource::User))
            .ok();
        sandbox.runtime().spawn(
            sandbox
                .leaks
                .clone()
                .poll_cluster(move || std::future::ready(api.clone())),
        );
        let mut server = Self {
            kubectl: sandbox.create_kubectl(&sandbox.write_file("admin", admin)),
            _etcd: spawn_program(
                &sandbox.tools,
                &data_directory,
                Program::Etcd,
                &[("data-dir", data_directory.join("etcd").to_str().unwrap())],
            ),
            process: None,
            authority,
            data_directory,
        };
        server.start(sandbox);
        server
    }

    fn get_endpoint() -> Endpoint {
        Endpoint::new(Self::ADDRESS, 6443).unwrap()
    }

    /// Starts kube-apiserver, also after `kill`, and waits until it is ready.
    pub fn start(&mut self, sandbox: &Sandbox) {
        let credential = issue_server_certificate(
            &self.authority,
            &ServingNames::from_endpoint(&Self::get_endpoint()),
        );
        let _runtime = sandbox.runtime().enter();
        let signing_key = write_file(
            &self.data_directory,
            "service-account.key",
            &self.authority.key().to_pem(),
        );
        let flags = [
            ("bind-address", Self::ADDRESS),
            ("advertise-address", Self::ADDRESS),
            ("service-cluster-ip-range", SERVICE_CIDR),
            (
                "tls-cert-file",
                &write_file(
                    &self.data_directory,
                    "api.crt",
                    credential.certificate.pem(),
                ),
            ),
            (
                "tls-private-key-file",
                &write_file(&self.data_directory, "api.key", &credential.key.to_pem()),
            ),
            (
                "client-ca-file",
                &write_file(&self.data_directory, "ca.crt", self.get_ca_pem()),
            ),
            ("authorization-mode", "RBAC"),
            (
                "enable-admission-plugins",
                "OwnerReferencesPermissionEnforcement",
            ),
            ("etcd-servers", "http://127.0.0.1:2379"),
            ("service-account-issuer", "https://kubernetes.default.svc"),
            (
                "service-account-key-file",
                &write_file(
                    &self.data_directory,
                    "service-account.pub",
                    &self.authority.key().to_public_pem(),
                ),
            ),
            ("service-account-signing-key-file", &signing_key),
        ];
        self.process = Some(spawn_program(
            &sandbox.tools,
            &self.data_directory,
            Program::ApiServer,
            &flags,
        ));
        wait_until("the API server is ready", || {
            self.kubectl.run("get --raw /readyz").status == 0
        });
    }

    /// Kills kube-apiserver. etcd keeps running.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Returns the CA certificate in PEM form.
    pub fn get_ca_pem(&self) -> &str {
        self.authority.certificate().pem()
    }
}
