//! `capyard kubeconfig`: prints the kubeconfig of a workload cluster.

use anyhow::Result;
use capyard_kube_client::{ApiError, KubeClient};
use capyard_operations::kubeconfig::{read_kubeconfig, read_saved_kubeconfig};

use crate::home::Home;
use crate::output::{print_message, print_result};

#[derive(clap::Args)]
pub(crate) struct KubeconfigArgs {
    /// The cluster
    name: String,
    /// Search only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Use the address of a control-plane machine, if the endpoint's DNS name does not resolve. TLS
    /// still verifies that name
    #[arg(long)]
    by_address: bool,
}

impl KubeconfigArgs {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        let needs_api = self.by_address || home.remote.is_set();
        let result = match home.connect_management_cluster().await {
            Ok(api) => Some(self.read_from_secret(&api).await),
            Err(error) if !home.embedded_cluster.exists() || needs_api => return Err(error),
            Err(_) => None,
        };
        match result {
            Some(Err(error)) if !error.is::<ApiError>() || needs_api => return Err(error),
            Some(Ok(text)) => print_result(text),
            Some(Err(_)) | None => print_result(self.read_saved_copy(home)?),
        }
        Ok(())
    }

    async fn read_from_secret(&self, api: &KubeClient) -> Result<String> {
        let kubeconfig =
            read_kubeconfig(api, &self.name, self.namespace.as_deref(), self.by_address).await?;
        if let Some(address) = kubeconfig.machine_address {
            print_message(format_args!(
                "This kubeconfig uses the machine at {address}, so it works until that machine is replaced."
            ));
        }
        Ok(kubeconfig.text)
    }

    fn read_saved_copy(&self, home: &Home) -> Result<String> {
        print_message(
            "The management cluster is down, so this is the last saved copy of the kubeconfig.",
        );
        read_saved_kubeconfig(
            &home.embedded_cluster,
            &self.name,
            self.namespace.as_deref(),
        )
    }
}
