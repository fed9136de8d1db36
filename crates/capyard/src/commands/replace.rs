//! `capyard replace`: deletes one Machine, and waits for its replacement.

use std::time::Duration;

use anyhow::Result;
use capyard_api::Resource;
use capyard_operations::fleet::Fleet;
use capyard_operations::replace::Replacement;
use capyard_operations::wait::{get_default_timeout, parse_timeout};

use super::wait::wait_until;
use crate::home::Home;
use crate::output::{print_result, require_confirmation};
use crate::{builtin, root_helper};

#[derive(clap::Args)]
pub(crate) struct ReplaceArgs {
    /// The Machine, as `capyard status NAME` lists it
    machine: String,
    /// Search only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// How long to wait. Reconciliation continues afterwards [default: 30m, and 4h on bare metal]
    #[arg(long, value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// Do not prompt for confirmation
    #[arg(short, long)]
    yes: bool,
}

impl ReplaceArgs {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        let api = home.ensure_management_cluster().await?;
        let fleet = Fleet::read(&api).await?;
        let builtins = builtin::create_builtins(home, None);
        let replacement =
            Replacement::prepare(&builtins, &fleet, &self.machine, self.namespace.as_deref())?;
        let machine_name = replacement.machine.display_name();
        if !self.yes {
            let question = format!(
                "Drain and delete {machine_name} of cluster {}, with the data on it?",
                replacement.cluster_id
            );
            require_confirmation(&question, "replaced")?;
        }

        let _helper = if replacement.is_local {
            Some(root_helper::ensure_helper_running(false).await?)
        } else {
            None
        };
        replacement.delete_machine(&api).await?;
        let cluster_ids = std::slice::from_ref(&replacement.cluster_id);
        let timeout = self.timeout.unwrap_or_else(|| {
            get_default_timeout(&builtins.build_registry(), &fleet, cluster_ids)
        });
        wait_until(&api, cluster_ids, timeout, |_, trees| {
            trees.iter().all(|tree| replacement.is_complete(tree))
        })
        .await?;
        print_result(format_args!("Replaced {machine_name}."));
        Ok(())
    }
}
