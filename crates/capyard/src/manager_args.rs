//! The flags that select the controllers and the watch scope of a manager.

use capyard_api::syntax::is_label_value;
use capyard_operations::ManagerConfig;

#[derive(clap::Args)]
pub(crate) struct ManagerArgs {
    /// Run only these controllers, such as core,kubeadm
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    controllers: Vec<String>,
    /// Reconcile only this namespace
    #[arg(long, value_parser = parse_label_value)]
    namespace: Option<String>,
    /// Reconcile only the clusters whose label cluster.x-k8s.io/watch-filter has this value
    #[arg(long, value_name = "VALUE", value_parser = parse_label_value)]
    watch_filter: Option<String>,
}

impl ManagerArgs {
    pub(crate) fn to_config(&self) -> ManagerConfig {
        ManagerConfig {
            controllers: self.controllers.clone(),
            namespace: self.namespace.clone(),
            watch_filter: self.watch_filter.clone(),
        }
    }
}

fn parse_label_value(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || !is_label_value(text) {
        return Err("use at most 63 letters, digits, `-`, `_` and `.`");
    }
    Ok(text.into())
}
