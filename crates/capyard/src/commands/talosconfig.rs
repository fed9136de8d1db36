//! `capyard talosconfig`: prints the talosconfig of a Talos cluster.

use anyhow::Result;
use capyard_api::builtin::Secret;
use capyard_operations::fleet::{ClusterId, Fleet};
use capyard_operations::user_error;
use capyard_talos::{TALOSCONFIG_KEY, format_talosconfig_secret_name};

use crate::home::Home;
use crate::output::print_result;

#[derive(clap::Args)]
pub(crate) struct TalosconfigArgs {
    /// The cluster
    name: String,
    /// Search only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
}

impl TalosconfigArgs {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        let api = home.connect_management_cluster().await?;
        let id = ClusterId::resolve(
            &Fleet::read(&api).await?.list_cluster_ids(),
            &self.name,
            self.namespace.as_deref(),
        )?;
        let secret = api
            .get_as::<Secret>(&id.namespace, &format_talosconfig_secret_name(&id.name))
            .await?;
        print_result(secret.as_ref().and_then(|secret| secret.get_str(TALOSCONFIG_KEY)).ok_or_else(|| {
            let fix = format!("only a cluster that runs Talos has a talosconfig; `capyard status {id}` shows what the cluster is waiting for");
            user_error(format!("cluster {id} has no talosconfig"), fix)
        })?);
        Ok(())
    }
}
