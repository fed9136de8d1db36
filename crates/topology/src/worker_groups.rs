//! One view of the MachineDeployment and MachinePool entries of a class or a topology.

use capyard_api::names::label;
use capyard_api::{
    ClassNaming, ClusterClass, FieldPath, Kind, MachineDeployment, MachinePool, Resource,
    TemplateMeta, TemplateSource, Topology, Variable,
};
use capyard_manifest::find_closest_match;
use capyard_runtime::codes::REFERENCE_MISSING;
use serde_json::{Value, json};

use crate::error::{FieldLocation, TopologyError};
use crate::patch::TemplateRole;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WorkerKind {
    Deployment,
    Pool,
}

/// One MachineDeployment or MachinePool class in a ClusterClass.
pub(crate) struct WorkerClass<'a> {
    pub path: FieldPath,
    pub name: &'a str,
    pub naming: &'a ClassNaming,
    pub bootstrap: TemplateSource<'a>,
    pub infrastructure: TemplateSource<'a>,
    pub settings: Value,
}

/// Maps each entry of `$list` with its path. This is a macro because the deployment and pool types
/// have common fields but no common trait.
macro_rules! map_entries {
    ($list:expr, $path:expr, |$entry:ident, $entry_path:ident| $view:expr) => {
        Vec::from_iter($list.iter().enumerate().map(|(index, $entry)| {
            let $entry_path = $path.index(index);
            $view
        }))
    };
}

impl WorkerKind {
    pub(crate) const ALL: [Self; 2] = [Self::Deployment, Self::Pool];

    fn select<T>(self, deployment: T, pool: T) -> T {
        if self == Self::Deployment {
            deployment
        } else {
            pool
        }
    }

    pub(crate) fn kind(self) -> Kind {
        self.select(MachineDeployment::KIND, MachinePool::KIND)
    }

    /// Returns the key below `builtin`, which naming templates also use.
    pub(crate) fn variable_name(self) -> &'static str {
        self.select("machineDeployment", "machinePool")
    }

    /// Returns the label whose value is the worker group's name in the topology.
    pub(crate) fn name_label(self) -> &'static str {
        self.select(label::TOPOLOGY_DEPLOYMENT, label::TOPOLOGY_POOL)
    }

    pub(crate) fn to_role(self, class: &str) -> TemplateRole<'_> {
        self.select(TemplateRole::Deployment(class), TemplateRole::Pool(class))
    }

    pub(crate) fn list_classes(self, class: &ClusterClass) -> Vec<WorkerClass<'_>> {
        let (workers, path) = (
            &class.spec.workers,
            FieldPath::from("spec.workers").key(&format!("{}s", self.variable_name())),
        );
        macro_rules! convert_entries {
            ($list:expr) => {
                map_entries!($list, path, |entry, path| WorkerClass {
                    name: &entry.class,
                    naming: &entry.naming,
                    bootstrap: entry.bootstrap.to_source(path.key("bootstrap")),
                    infrastructure: entry.infrastructure.to_source(path.key("infrastructure")),
                    path,
                    settings: json!(entry),
                })
            };
        }
        if self == Self::Deployment {
            convert_entries!(workers.machine_deployments)
        } else {
            convert_entries!(workers.machine_pools)
        }
    }
}

/// One MachineDeployment or MachinePool entry in `spec.topology.workers`.
pub(crate) struct WorkerGroup<'a> {
    pub kind: WorkerKind,
    pub path: FieldPath,
    pub name: &'a str,
    pub class: &'a str,
    /// The version that overrides `spec.topology.version`.
    pub pinned_version: Option<&'a str>,
    pub metadata: &'a TemplateMeta,
    pub overrides: &'a [Variable],
    pub settings: Value,
}

impl<'a> WorkerGroup<'a> {
    /// Lists the MachineDeployments of `topology`, and then its MachinePools.
    pub(crate) fn list(topology: &'a Topology) -> Vec<Self> {
        macro_rules! convert_entries {
            ($kind:expr, $list:expr) => {
                map_entries!(
                    $list,
                    FieldPath::from("spec.topology.workers")
                        .key(&format!("{}s", $kind.variable_name())),
                    |entry, path| Self {
                        kind: $kind,
                        path,
                        name: &entry.name,
                        class: &entry.class,
                        pinned_version: entry.version.as_deref(),
                        metadata: &entry.metadata,
                        overrides: &entry.variables.overrides,
                        settings: json!(entry),
                    }
                )
            };
        }
        let deployments =
            convert_entries!(WorkerKind::Deployment, topology.workers.machine_deployments);
        deployments
            .into_iter()
            .chain(convert_entries!(
                WorkerKind::Pool,
                topology.workers.machine_pools
            ))
            .collect()
    }

    /// Returns the location of the field that determines the group's version.
    pub(crate) fn locate_version(&self) -> FieldLocation {
        FieldLocation::Cluster(match self.pinned_version {
            Some(_) => self.path.key("version"),
            None => "spec.topology.version".into(),
        })
    }

    pub(crate) fn find_class<'c>(
        &self,
        class: &'c ClusterClass,
    ) -> Result<WorkerClass<'c>, TopologyError> {
        let classes = self.kind.list_classes(class);
        let names = Vec::from_iter(classes.iter().map(|worker_class| worker_class.name));
        classes
            .into_iter()
            .find(|worker_class| worker_class.name == self.class)
            .ok_or_else(|| {
                let fix = match find_closest_match(self.class, names.iter().copied()) {
                    Some(suggestion) => format!("did you mean {suggestion}?"),
                    None if names.is_empty() => "add the worker class to the ClusterClass".into(),
                    None => format!("use one of {}", names.join(", ")),
                };
                let cause = format!(
                    "{} has no {} class {}",
                    class.display_name(),
                    self.kind.kind(),
                    self.class
                );
                TopologyError::new(
                    REFERENCE_MISSING,
                    FieldLocation::Cluster(self.path.key("class")),
                    cause,
                    fix,
                )
            })
    }
}
