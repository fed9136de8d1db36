//! Reads the current objects and versions of a Cluster's topology.

use std::sync::Arc;

use capyard_api::contract::ContractObject;
use capyard_api::names::{annotation, label};
use capyard_api::{
    Cluster, ClusterClass, DeploymentStrategyKind, FieldPath, KubernetesVersion, Machine,
    MachineDeployment, MachinePool, MachineSpec, ProviderRef, Resource, TemplateSource, Topology,
};
use capyard_controller_util::codes::{NAME_TAKEN, VERSION_INVALID};
use capyard_manifest::codes::INVALID_VALUE;
use capyard_runtime::codes::REFERENCE_MISSING;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::blueprint::{resolve_kind, strip_template_suffix};
use crate::codes::CLASS_INCOMPATIBLE;
use crate::desired_state::{CurrentComponent, get_machine_template_ref};
use crate::error::{FieldLocation, TopologyError};
use crate::pinning::{check_pinned_downgrade, parse_pinned_version};
use crate::upgrade::{self, UpgradePlan, UpgradePlanner};
use crate::worker_groups::{WorkerClass, WorkerGroup, WorkerKind};

pub(super) struct CurrentState {
    pub planner: UpgradePlanner,
    /// The control plane and then the worker groups, each with its current version.
    components: Vec<CurrentComponent>,
}

impl CurrentState {
    pub(super) fn load(
        cluster: &Cluster,
        topology: &Topology,
        class: &ClusterClass,
        cx: &mut ReconcileContext,
    ) -> Result<Self, ReconcileError> {
        let mut reader = StateReader { cluster, cx };
        reader.get_cluster_component(
            cluster.spec.infrastructure_ref.as_ref(),
            &class.get_infrastructure_template(),
        )?;
        let object = reader.get_cluster_component(
            cluster.spec.control_plane_ref.as_ref(),
            &class.get_control_plane_template(),
        )?;
        let mut control_plane_component = CurrentComponent {
            name: cluster
                .spec
                .control_plane_ref
                .as_ref()
                .map(|reference| reference.name.clone()),
            ..CurrentComponent::default()
        };
        let mut control_plane = None;
        if let Some(object) = object {
            control_plane_component.version = object.version().unwrap_or_default().into();
            let running = object.running_version().and_then(parse_running_version);
            control_plane = Some(upgrade::ControlPlaneState {
                version: parse_version(&control_plane_component.version, &object.display_name())?,
                running_version: running,
            });
            if let Some((reference, template)) =
                get_machine_template_ref(&object, &reader.cx.scheme())
                    .zip(class.get_control_plane_machine_template())
            {
                control_plane_component.infrastructure =
                    reader.get_provider_object(&reference, &template)?;
            }
        }

        let annotations = &cluster.metadata.annotations;
        let is_forced = annotations.contains_key(annotation::SKIP_VERSION_CHECK);
        let target_version = parse_version(&topology.version, "spec.topology")?;
        let (mut components, mut workers, mut held_kind) =
            (vec![control_plane_component], Vec::new(), None);
        for group in WorkerGroup::list(topology) {
            let has_annotation = |key| group.metadata.annotations.contains_key(key);
            held_kind = if has_annotation(annotation::HOLD_UPGRADE) {
                Some(group.kind)
            } else {
                held_kind.filter(|kind| *kind == group.kind)
            };
            let is_deferred = held_kind.is_some() || has_annotation(annotation::DEFER_UPGRADE);
            let (component, state) = reader.read_worker_group(&group, &group.find_class(class)?)?;
            components.push(component);
            let state = upgrade::WorkerGroupState {
                is_deferred,
                pinned_version: parse_pinned_version(&group, &target_version)?,
                ..state
            };
            if !is_forced {
                check_pinned_downgrade(&group, &state)?;
            }
            workers.push(state);
        }

        let planner = UpgradePlanner {
            target_version,
            class_versions: parse_class_versions(class),
            control_plane,
            workers,
            concurrency: parse_upgrade_concurrency(cluster)?,
            hooks: annotations
                .keys()
                .filter(|key| key.starts_with(annotation::BEFORE_UPGRADE_HOOK))
                .cloned()
                .collect(),
            is_forced,
        };
        Ok(Self {
            planner,
            components,
        })
    }

    /// Returns the components, each with the version that `plan` assigns to it.
    pub(super) fn into_components(self, plan: &UpgradePlan) -> Vec<CurrentComponent> {
        let versions = std::iter::once(&plan.control_plane).chain(&plan.workers);
        let apply_version =
            |(component, next): (CurrentComponent, &Option<KubernetesVersion>)| match next {
                Some(next) => CurrentComponent {
                    version: next.to_string(),
                    ..component
                },
                None if component.version.is_empty() => CurrentComponent {
                    version: self.planner.target_version.to_string(),
                    ..component
                },
                None => component,
            };
        self.components
            .into_iter()
            .zip(versions)
            .map(apply_version)
            .collect()
    }
}

struct StateReader<'a, 'cx> {
    cluster: &'a Cluster,
    cx: &'a mut ReconcileContext<'cx>,
}

impl StateReader<'_, '_> {
    /// Gets the object `reference`. Blocks if its kind does not match the class's `template`.
    fn get_provider_object(
        &mut self,
        reference: &ProviderRef,
        template: &TemplateSource,
    ) -> Result<Option<Arc<ContractObject>>, ReconcileError> {
        if !matches_template_kind(reference, template) {
            let cause = format!(
                "the cluster has {reference}, and its class now has a {}",
                template.kind
            );
            return Err(ReconcileError::blocked(
                CLASS_INCOMPATIBLE,
                cause,
                "restore the previous kind in the class, or create a new cluster",
            ));
        }
        let kind = resolve_kind(template, &reference.kind, self.cx)?;
        self.cx
            .get_provider_object_as(&kind, self.cluster.namespace(), &reference.name)
    }

    /// Gets the infrastructure cluster or the control plane. Blocks if it has been deleted, because
    /// recreating it would create a different cluster.
    fn get_cluster_component(
        &mut self,
        reference: Option<&ProviderRef>,
        template: &TemplateSource,
    ) -> Result<Option<Arc<ContractObject>>, ReconcileError> {
        let Some(reference) = reference else {
            return Ok(None);
        };
        match self.get_provider_object(reference, template)? {
            None if self.cluster.metadata.label(label::TOPOLOGY_OWNED).is_some() => {
                let cause = format!(
                    "{reference} does not exist, and recreating it would create a different cluster"
                );
                Err(ReconcileError::blocked(
                    REFERENCE_MISSING,
                    cause,
                    "restore the object, or delete the cluster",
                ))
            }
            found => Ok(found),
        }
    }

    fn read_worker_group(
        &mut self,
        group: &WorkerGroup,
        class: &WorkerClass,
    ) -> Result<(CurrentComponent, upgrade::WorkerGroupState), ReconcileError> {
        let mut state = upgrade::WorkerGroupState {
            name: group.name.into(),
            is_pool: group.kind == WorkerKind::Pool,
            ..Default::default()
        };
        let worker_object = match group.kind {
            WorkerKind::Deployment => self.read_deployment(group, &mut state)?,
            WorkerKind::Pool => self.read_pool(group, &mut state)?,
        };
        let Some((name, spec)) = worker_object else {
            let component = CurrentComponent {
                version: group.pinned_version.unwrap_or_default().into(),
                ..CurrentComponent::default()
            };
            return Ok((component, state));
        };
        let version = spec.version.unwrap_or_default();
        state.version = Some(parse_version(
            &version,
            &format!("{} {name}", group.kind.kind()),
        )?);
        // A worker group may change to another kind of bootstrap config.
        let config = spec
            .bootstrap
            .config_ref
            .filter(|reference| matches_template_kind(reference, &class.bootstrap));
        let bootstrap = config
            .map(|reference| self.get_provider_object(&reference, &class.bootstrap))
            .transpose()?
            .flatten();
        let infrastructure =
            self.get_provider_object(&spec.infrastructure_ref, &class.infrastructure)?;
        Ok((
            CurrentComponent {
                name: Some(name),
                version,
                bootstrap,
                infrastructure,
            },
            state,
        ))
    }

    fn read_deployment(
        &mut self,
        group: &WorkerGroup,
        state: &mut upgrade::WorkerGroupState,
    ) -> Result<Option<(String, MachineSpec)>, ReconcileError> {
        let Some(deployment) = self.find_worker_object::<MachineDeployment>(group)? else {
            return Ok(None);
        };
        let (spec, machines) = (
            &deployment.spec,
            self.cx.list_by_cluster::<Machine>(self.cluster)?,
        );
        let mut deployment_machines = machines.iter().filter(|machine| {
            machine.metadata.label(label::DEPLOYMENT_NAME) == Some(deployment.name())
        });
        state.is_upgrading =
            deployment_machines.any(|machine| machine.spec.version != spec.template.spec.version);
        state.is_on_delete = spec
            .rollout
            .strategy
            .as_ref()
            .is_some_and(|strategy| strategy.kind == Some(DeploymentStrategyKind::OnDelete));
        Ok(Some((deployment.name().into(), spec.template.spec.clone())))
    }

    fn read_pool(
        &mut self,
        group: &WorkerGroup,
        state: &mut upgrade::WorkerGroupState,
    ) -> Result<Option<(String, MachineSpec)>, ReconcileError> {
        let Some(pool) = self.find_worker_object::<MachinePool>(group)? else {
            return Ok(None);
        };
        let spec = &pool.spec.template.spec;
        let oldest_version = pool
            .status
            .versions
            .first()
            .and_then(|entry| parse_running_version(&entry.version));
        // After a move, the status is empty and the running versions are unknown.
        let is_unknown = pool.status.observed_generation == 0 && !pool.spec.provider_ids.is_empty();
        state.is_upgrading = is_unknown
            || oldest_version
                .zip(spec.version.as_deref().and_then(parse_running_version))
                .is_some_and(|(oldest, desired)| !oldest.has_reached(&desired));
        Ok(Some((pool.name().into(), spec.clone())))
    }

    fn find_worker_object<R: Resource>(
        &mut self,
        group: &WorkerGroup,
    ) -> Result<Option<Arc<R>>, ReconcileError> {
        let mut candidates = self.cx.list_by_cluster::<R>(self.cluster)?;
        candidates.retain(|object| {
            object.meta().label(group.kind.name_label()) == Some(group.name)
                && is_topology_owned(object.as_ref())
                && !object.is_deleting()
        });
        if let [first, second, ..] = candidates.as_slice() {
            let cause = format!(
                "{} and {} are both labeled as the worker group {}",
                first.display_name(),
                second.name(),
                group.name
            );
            return Err(ReconcileError::blocked(
                NAME_TAKEN,
                cause,
                format!(
                    "remove the label {} from one of the two objects",
                    group.kind.name_label()
                ),
            ));
        }
        Ok(candidates.pop())
    }
}

pub(super) fn is_topology_owned(object: &impl Resource) -> bool {
    object.meta().label(label::TOPOLOGY_OWNED).is_some()
}

fn matches_template_kind(reference: &ProviderRef, template: &TemplateSource) -> bool {
    reference.api_group == template.group()
        && strip_template_suffix(&reference.kind) == strip_template_suffix(template.kind)
}

pub(crate) fn parse_class_versions(class: &ClusterClass) -> Vec<KubernetesVersion> {
    class
        .spec
        .kubernetes_versions
        .iter()
        .filter_map(|version| version.parse().ok())
        .collect()
}

pub(crate) fn parse_upgrade_concurrency(cluster: &Cluster) -> Result<usize, TopologyError> {
    let Some(text) = cluster.metadata.annotation(annotation::UPGRADE_CONCURRENCY) else {
        return Ok(1);
    };
    text.parse().ok().filter(|count| *count > 0).ok_or_else(|| {
        let location = FieldLocation::Cluster(
            FieldPath::from("metadata.annotations").key(annotation::UPGRADE_CONCURRENCY),
        );
        TopologyError::new(
            INVALID_VALUE,
            location,
            format!("{text:?} is not a positive number of worker groups"),
            "set a positive integer, in quotes",
        )
    })
}

/// Parses a version that may lack a patch number, as a managed service may report it. Such a
/// version compares as the newest of its minor release.
pub(crate) fn parse_running_version(version: &str) -> Option<KubernetesVersion> {
    version
        .parse()
        .or_else(|_| format!("{version}.{}", u32::MAX).parse())
        .ok()
}

fn parse_version(version: &str, source: &str) -> Result<KubernetesVersion, ReconcileError> {
    version.parse().map_err(|error| {
        ReconcileError::blocked(
            VERSION_INVALID,
            format!("the version of {source}: {error}"),
            "specify the major, minor and patch version",
        )
    })
}
