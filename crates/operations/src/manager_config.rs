//! Selects the controllers of one manager and the objects that they watch.

use anyhow::Result;
use capyard_runtime::{Registry, WatchScope};

use crate::builtins::Builtins;
use crate::error::usage_error;

/// The values of `--controllers`, `--namespace` and `--watch-filter`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ManagerConfig {
    /// The components to run. An empty list selects the default.
    pub controllers: Vec<String>,
    /// The namespace to watch, or `None` for all namespaces.
    pub namespace: Option<String>,
    /// The required value of the label `cluster.x-k8s.io/watch-filter`.
    pub watch_filter: Option<String>,
}

impl ManagerConfig {
    /// Returns the namespace and the watch filter.
    pub fn to_watch_scope(&self) -> WatchScope {
        WatchScope {
            namespace: self.namespace.clone().unwrap_or_default(),
            watch_filter: self.watch_filter.clone().unwrap_or_default(),
        }
    }

    /// Removes the components that are not in `controllers` from `registry`. An empty list keeps
    /// all.
    pub fn filter_registry(&self, mut registry: Registry) -> Result<Registry> {
        let components = registry.list_components();
        if let Some(unknown) = self
            .controllers
            .iter()
            .find(|name| !components.contains(&name.as_str()))
        {
            return Err(usage_error(
                format!("unknown controllers: {unknown}"),
                format!("set --controllers to a subset of {}", components.join(", ")),
            ));
        }
        if !self.controllers.is_empty() {
            registry.retain_components(&self.controllers);
        }
        Ok(registry)
    }

    /// Validates and defaults `controllers` for a manager that runs in a pod.
    ///
    /// The local provider is rejected, because it needs the host. The cluster source is not in the
    /// default, because it may drain the management cluster's own Nodes.
    pub fn resolve_for_pod(mut self, builtins: &Builtins) -> Result<Self> {
        let local_component = builtins.local_provider.component;
        if self.controllers.iter().any(|name| name == local_component) {
            return Err(usage_error(
                "local machines need the embedded management cluster",
                format!("remove `{local_component}` from --controllers"),
            ));
        }
        if self.controllers.is_empty() {
            let excluded_components = [local_component, builtins.cluster_source.component];
            let components = builtins.build_registry().list_components().into_iter();
            self.controllers = components
                .filter(|name| !excluded_components.contains(name))
                .map(Into::into)
                .collect();
        }
        Ok(self)
    }

    /// Returns the arguments of `capyard manager` that select this configuration.
    pub(crate) fn to_arguments(&self) -> Vec<String> {
        let mut arguments = vec![format!("--controllers={}", self.controllers.join(","))];
        arguments.extend(
            self.namespace
                .iter()
                .map(|namespace| format!("--namespace={namespace}")),
        );
        arguments.extend(
            self.watch_filter
                .iter()
                .map(|filter| format!("--watch-filter={filter}")),
        );
        arguments
    }

    /// Parses the output of [`Self::to_arguments`], and ignores other arguments.
    pub(crate) fn from_arguments(arguments: &[&str]) -> Self {
        let find_value = |flag: &str| {
            arguments
                .iter()
                .find_map(|argument| argument.strip_prefix(flag))
                .map(String::from)
        };
        let controllers =
            find_value("--controllers=").map(|list| list.split(',').map(Into::into).collect());
        Self {
            controllers: controllers.unwrap_or_default(),
            namespace: find_value("--namespace="),
            watch_filter: find_value("--watch-filter="),
        }
    }
}
