//! The defaults that admission applies to the core kinds.

use capyard_api::addons::{ClusterResourceSet, SetStrategy};
use capyard_api::names::{annotation, label, to_label_value};
use capyard_api::{
    Cluster, DeploymentStrategyKind, IntOrString, LabelSelector, Machine, MachineDeployment,
    MachineHealthCheck, MachinePool, MachineSet, MachineSpec, MachineTemplate, ObjectMeta,
};
use capyard_controller_util::validation::add_version_prefix;

pub(super) fn default_cluster(cluster: &mut Cluster, _: Option<&Cluster>) {
    if let Some(topology) = &mut cluster.spec.topology {
        add_version_prefix(&mut topology.version);
    }
}

pub(super) fn default_machine(Machine { metadata, spec, .. }: &mut Machine, _: Option<&Machine>) {
    add_cluster_label(metadata, &spec.cluster_name);
    default_version(spec);
    spec.deletion
        .node_deletion_timeout_seconds
        .get_or_insert(10);
}

pub(super) fn default_machine_set(
    MachineSet { metadata, spec, .. }: &mut MachineSet,
    previous: Option<&MachineSet>,
) {
    add_cluster_label(metadata, &spec.cluster_name);
    default_replicas(
        &mut spec.replicas,
        metadata,
        previous.and_then(|previous| previous.spec.replicas),
    );
    default_version(&mut spec.template.spec);
    default_selector(
        &mut spec.selector,
        &mut spec.template,
        label::SET_NAME,
        &metadata.name,
    );
}

pub(super) fn default_machine_deployment(
    MachineDeployment { metadata, spec, .. }: &mut MachineDeployment,
    previous: Option<&MachineDeployment>,
) {
    add_cluster_label(metadata, &spec.cluster_name);
    default_replicas(
        &mut spec.replicas,
        metadata,
        previous.and_then(|previous| previous.spec.replicas),
    );
    default_version(&mut spec.template.spec);
    default_selector(
        &mut spec.selector,
        &mut spec.template,
        label::DEPLOYMENT_NAME,
        &metadata.name,
    );
    add_selector_label(
        &mut spec.selector,
        &mut spec.template,
        label::CLUSTER_NAME,
        &spec.cluster_name,
    );

    let strategy = spec.rollout.strategy.get_or_insert_default();
    if *strategy
        .kind
        .get_or_insert(DeploymentStrategyKind::RollingUpdate)
        == DeploymentStrategyKind::RollingUpdate
    {
        strategy
            .rolling_update
            .max_surge
            .get_or_insert(IntOrString::Int(1));
        strategy
            .rolling_update
            .max_unavailable
            .get_or_insert(IntOrString::Int(0));
    }
}

pub(super) fn default_machine_pool(
    MachinePool { metadata, spec, .. }: &mut MachinePool,
    previous: Option<&MachinePool>,
) {
    add_cluster_label(metadata, &spec.cluster_name);
    default_replicas(
        &mut spec.replicas,
        metadata,
        previous.and_then(|previous| previous.spec.replicas),
    );
    default_version(&mut spec.template.spec);
    spec.template
        .spec
        .deletion
        .node_deletion_timeout_seconds
        .get_or_insert(10);
}

pub(super) fn default_cluster_resource_set(
    set: &mut ClusterResourceSet,
    _: Option<&ClusterResourceSet>,
) {
    set.spec.strategy.get_or_insert(SetStrategy::ApplyOnce);
}

pub(super) fn default_machine_health_check(
    MachineHealthCheck { metadata, spec, .. }: &mut MachineHealthCheck,
    _: Option<&MachineHealthCheck>,
) {
    add_cluster_label(metadata, &spec.cluster_name);
    spec.checks.node_startup_timeout_seconds.get_or_insert(600);
}

fn add_cluster_label(metadata: &mut ObjectMeta, cluster_name: &str) {
    metadata
        .labels
        .insert(label::CLUSTER_NAME.into(), cluster_name.into());
}

fn default_version(spec: &mut MachineSpec) {
    if let Some(version) = &mut spec.version {
        add_version_prefix(version);
    }
}

fn default_replicas(replicas: &mut Option<i32>, metadata: &ObjectMeta, previous: Option<i32>) {
    replicas.get_or_insert_with(|| compute_default_replicas(metadata, previous));
}

/// Makes an empty `selector` match the Machines whose label `key` is `owner_name`.
fn default_selector(
    selector: &mut LabelSelector,
    template: &mut MachineTemplate,
    key: &str,
    owner_name: &str,
) {
    if *selector == LabelSelector::default() {
        add_selector_label(selector, template, key, &to_label_value(owner_name));
    }
}

fn add_selector_label(
    selector: &mut LabelSelector,
    template: &mut MachineTemplate,
    key: &str,
    value: &str,
) {
    selector.match_labels.insert(key.into(), value.into());
    template.metadata.labels.insert(key.into(), value.into());
}

/// Returns the default of `spec.replicas`. With the autoscaler's annotations, it is the `previous`
/// count clamped to their range, so that removing the field does not scale down.
fn compute_default_replicas(metadata: &ObjectMeta, previous: Option<i32>) -> i32 {
    let parse_size = |key| metadata.annotation(key)?.parse::<i32>().ok();
    match (
        parse_size(annotation::AUTOSCALER_MIN),
        parse_size(annotation::AUTOSCALER_MAX),
    ) {
        (Some(min_size), Some(max_size)) => {
            previous.map_or(min_size, |previous| previous.min(max_size).max(min_size))
        }
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_to_one_replica_without_autoscaler() {
        assert_eq!(compute_default_replicas(&ObjectMeta::default(), Some(7)), 1);
    }

    #[test]
    fn clamps_previous_replicas_to_autoscaler_range() {
        let mut metadata = ObjectMeta::default();
        let sizes = [
            (annotation::AUTOSCALER_MIN, "2"),
            (annotation::AUTOSCALER_MAX, "9"),
        ];
        metadata
            .annotations
            .extend(sizes.map(|(key, value)| (key.into(), value.into())));
        assert_eq!(
            [None, Some(0), Some(7), Some(20)]
                .map(|previous| compute_default_replicas(&metadata, previous)),
            [2, 2, 7, 9]
        );
    }
}
