//! `capyard pause` and `capyard resume`.

use anyhow::Result;
use capyard_operations::fleet::{ClusterId, Fleet};
use capyard_operations::pause::set_paused;

use crate::home::Home;
use crate::output::print_result;

#[derive(clap::Args)]
pub(crate) struct PauseArgs {
    /// The cluster
    name: String,
    /// Search only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
}

impl PauseArgs {
    pub(super) async fn run(self, home: &Home, is_paused: bool) -> Result<()> {
        let api = home.ensure_management_cluster().await?;
        let fleet = Fleet::read(&api).await?;
        let id = ClusterId::resolve(
            &fleet.list_cluster_ids(),
            &self.name,
            self.namespace.as_deref(),
        )?;
        set_paused(&api, &fleet, &id, is_paused).await?;
        if is_paused {
            let flags = home.remote.format_flags();
            print_result(format_args!(
                "Cluster {id} is paused. It is not reconciled or remediated until `capyard resume {id}{flags}`."
            ));
        } else {
            print_result(format_args!("Cluster {id} is resumed."));
        }
        Ok(())
    }
}
