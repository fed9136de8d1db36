//! Builds the command line of each service.

use std::ffi::OsString;
use std::process::Command;

use capyard_binary_cache::{Program, ProgramPaths};

use crate::cluster::{CONTROLLER_MANAGER_USER, EmbeddedCluster, MANAGER_USER};
use crate::error::EmbeddedClusterError;
use crate::ports::{LOOPBACK_ADDRESS, Ports};
use crate::service::build_current_exe_command;
use crate::webhook::ADMISSION_CONFIGURATION_FILE;

impl EmbeddedCluster {
    pub(crate) fn build_etcd_command(
        &self,
        programs: &ProgramPaths,
        ports: Ports,
    ) -> Result<Command, EmbeddedClusterError> {
        let build_url = |port: u16| OsString::from(format!("https://{LOOPBACK_ADDRESS}:{port}"));
        let mut flags = vec![
            ("name", "plane".into()),
            ("data-dir", self.data_directory().into()),
            ("listen-client-urls", build_url(ports.etcd)),
            ("advertise-client-urls", build_url(ports.etcd)),
            // etcd requires a peer listener even with a single member. Port 0 selects any free
            // port.
            ("listen-peer-urls", build_url(0)),
            ("log-level", "warn".into()),
        ];
        let certificate = self.runtime_file("etcd.crt");
        let key = self.runtime_file("etcd.key");
        let ca = self.pki_file("etcd-ca.crt");
        for [certificate_flag, key_flag, ca_flag, auth_flag] in [
            [
                "cert-file",
                "key-file",
                "trusted-ca-file",
                "client-cert-auth",
            ],
            [
                "peer-cert-file",
                "peer-key-file",
                "peer-trusted-ca-file",
                "peer-client-cert-auth",
            ],
        ] {
            flags.extend([
                (certificate_flag, (&certificate).into()),
                (key_flag, (&key).into()),
                (ca_flag, (&ca).into()),
                (auth_flag, "true".into()),
            ]);
        }
        build_command(programs, Program::Etcd, flags)
    }

    pub(crate) fn build_api_server_command(
        &self,
        programs: &ProgramPaths,
        ports: Ports,
    ) -> Result<Command, EmbeddedClusterError> {
        let flags = [
            ("bind-address", LOOPBACK_ADDRESS.into()),
            ("secure-port", ports.api.to_string().into()),
            // These two flags stop kube-apiserver from looking up the host's default route.
            ("advertise-address", LOOPBACK_ADDRESS.into()),
            ("endpoint-reconciler-type", "none".into()),
            ("service-cluster-ip-range", "10.0.0.0/24".into()),
            (
                "tls-cert-file",
                self.runtime_file("kube-apiserver.crt").into(),
            ),
            (
                "tls-private-key-file",
                self.runtime_file("kube-apiserver.key").into(),
            ),
            ("client-ca-file", self.pki_file("ca.crt").into()),
            ("anonymous-auth", "false".into()),
            ("authorization-mode", "RBAC".into()),
            (
                "admission-control-config-file",
                self.runtime_file(ADMISSION_CONFIGURATION_FILE).into(),
            ),
            (
                "etcd-servers",
                format!("https://{LOOPBACK_ADDRESS}:{}", ports.etcd).into(),
            ),
            ("etcd-cafile", self.pki_file("etcd-ca.crt").into()),
            ("etcd-certfile", self.runtime_file("etcd.crt").into()),
            ("etcd-keyfile", self.runtime_file("etcd.key").into()),
            (
                "encryption-provider-config",
                self.pki_file("encryption.json").into(),
            ),
            ("service-account-issuer", "https://capyard.invalid".into()),
            (
                "service-account-key-file",
                self.runtime_file("service-account.pub").into(),
            ),
            (
                "service-account-signing-key-file",
                self.pki_file("service-account.key").into(),
            ),
            ("enable-priority-and-fairness", "false".into()),
            ("profiling", "false".into()),
        ];
        build_command(programs, Program::ApiServer, flags)
    }

    /// kube-controller-manager runs only garbage collection, namespace deletion and ClusterRole
    /// aggregation.
    pub(crate) fn build_controller_manager_command(
        &self,
        programs: &ProgramPaths,
    ) -> Result<Command, EmbeddedClusterError> {
        let flags = [
            ("kubeconfig", self.kubeconfig_file(CONTROLLER_MANAGER_USER).into()),
            (
                "controllers",
                "clusterrole-aggregation-controller,garbage-collector-controller,namespace-controller".into(),
            ),
            ("leader-elect", "false".into()),
            ("secure-port", "0".into()),
            ("kube-api-qps", "200".into()),
            ("kube-api-burst", "400".into()),
        ];
        build_command(programs, Program::ControllerManager, flags)
    }

    pub(crate) fn build_manager_command(
        &self,
        arguments: &[OsString],
    ) -> Result<Command, EmbeddedClusterError> {
        let mut command = build_current_exe_command()?;
        command
            .args(arguments)
            .arg("--kubeconfig")
            .arg(self.kubeconfig_file(MANAGER_USER));
        Ok(command)
    }
}

fn build_command(
    programs: &ProgramPaths,
    program: Program,
    flags: impl IntoIterator<Item = (&'static str, OsString)>,
) -> Result<Command, EmbeddedClusterError> {
    let mut command = Command::new(programs.get_required(program)?);
    // Clear the environment: etcd reads `ETCD_*` variables, and every service reads proxy
    // variables.
    command.env_clear().args(
        flags
            .into_iter()
            .map(|(name, value)| OsString::from_iter([format!("--{name}=").into(), value])),
    );
    Ok(command)
}
