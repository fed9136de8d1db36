//! The v1beta1 conversion rules of the core kinds, and the rules that provider kinds reuse.

use serde_json::{Value, json};

use crate::conversion::ConversionRule;

/// Returns the schema of a field of JSON type `type_` that the storage version does not have.
pub fn build_ignored_schema(type_: &str) -> Value {
    json!({ "type": type_, "description": "Ignored: v1beta2 has no such field." })
}

/// Combines the `spec` and `status` rules with those for conditions and failure fields.
pub fn build_object_rules(
    spec: impl IntoIterator<Item = ConversionRule>,
    status: impl IntoIterator<Item = ConversionRule>,
) -> Vec<ConversionRule> {
    let common_status = [
        ConversionRule::moved("conditions", "deprecated.v1beta1.conditions"),
        ConversionRule::moved("failureMessage", "deprecated.v1beta1.failureMessage"),
        ConversionRule::moved("failureReason", "deprecated.v1beta1.failureReason"),
        ConversionRule::moved("v1beta2.conditions", "conditions"),
    ];
    vec![
        ConversionRule::nested("spec", spec),
        ConversionRule::optional("spec"),
        ConversionRule::nested("status", common_status.into_iter().chain(status)),
    ]
}

/// Returns the rules for the replica counters of a status. A counter has different semantics in
/// v1beta1 and v1beta2, so both values are stored.
pub fn build_replica_count_rules() -> [ConversionRule; 8] {
    [
        ConversionRule::moved("availableReplicas", "deprecated.v1beta1.availableReplicas"),
        ConversionRule::moved(
            "fullyLabeledReplicas",
            "deprecated.v1beta1.fullyLabeledReplicas",
        ),
        ConversionRule::moved("readyReplicas", "deprecated.v1beta1.readyReplicas"),
        ConversionRule::moved(
            "unavailableReplicas",
            "deprecated.v1beta1.unavailableReplicas",
        ),
        ConversionRule::moved("updatedReplicas", "deprecated.v1beta1.updatedReplicas"),
        ConversionRule::moved("v1beta2.availableReplicas", "availableReplicas"),
        ConversionRule::moved("v1beta2.readyReplicas", "readyReplicas"),
        ConversionRule::moved("v1beta2.upToDateReplicas", "upToDateReplicas"),
    ]
}

fn build_deletion_timeout_rules() -> [ConversionRule; 3] {
    [
        ConversionRule::seconds("nodeDeletionTimeout", "deletion.nodeDeletionTimeoutSeconds"),
        ConversionRule::seconds("nodeDrainTimeout", "deletion.nodeDrainTimeoutSeconds"),
        ConversionRule::seconds(
            "nodeVolumeDetachTimeout",
            "deletion.nodeVolumeDetachTimeoutSeconds",
        ),
    ]
}

fn build_machine_spec_rules() -> impl Iterator<Item = ConversionRule> {
    build_deletion_timeout_rules().into_iter().chain([
        ConversionRule::group_reference("bootstrap.configRef", "bootstrap.configRef"),
        ConversionRule::group_reference("infrastructureRef", "infrastructureRef"),
    ])
}

/// Returns the spec rules that MachineSet, MachineDeployment and MachinePool share.
fn build_replicated_spec_rules() -> impl Iterator<Item = ConversionRule> {
    [
        ConversionRule::moved("machineNamingStrategy", "machineNaming"),
        ConversionRule::moved("minReadySeconds", "template.spec.minReadySeconds"),
        ConversionRule::nested("template.spec", build_machine_spec_rules()),
        ConversionRule::optional("template.spec"),
    ]
    .into_iter()
}

fn build_strategy_rules() -> [ConversionRule; 2] {
    [
        ConversionRule::moved("strategy", "rollout.strategy"),
        ConversionRule::moved("strategy.rollingUpdate.deletePolicy", "deletion.order"),
    ]
}

fn build_health_check_spec_rules() -> [ConversionRule; 8] {
    let timeout_rules = || [ConversionRule::seconds("timeout", "timeoutSeconds")];
    [
        ConversionRule::moved("enable", "enabled"),
        ConversionRule::moved(
            "maxUnhealthy",
            "remediation.triggerIf.unhealthyLessThanOrEqualTo",
        ),
        ConversionRule::moved("unhealthyRange", "remediation.triggerIf.unhealthyInRange"),
        ConversionRule::seconds("nodeStartupTimeout", "checks.nodeStartupTimeoutSeconds"),
        ConversionRule::moved("unhealthyExpressions", "checks.unhealthyExpressions"),
        ConversionRule::trimmed_reference("remediationTemplate", "remediation.templateRef"),
        ConversionRule::moved_nested(
            "unhealthyConditions",
            "checks.unhealthyNodeConditions",
            timeout_rules(),
        ),
        ConversionRule::moved_nested(
            "unhealthyMachineConditions",
            "checks.unhealthyMachineConditions",
            timeout_rules(),
        ),
    ]
}

fn build_topology_strategy_rules() -> impl Iterator<Item = ConversionRule> {
    let in_flight = ConversionRule::moved(
        "strategy.remediation.maxInFlight",
        "healthCheck.remediation.maxInFlight",
    );
    build_strategy_rules().into_iter().chain([in_flight])
}

fn build_topology_rules() -> [ConversionRule; 7] {
    let variable_rules = || {
        [ConversionRule::dropped(
            "definitionFrom",
            build_ignored_schema("string"),
            "remove definitionFrom: a variable has one definition",
        )]
    };
    let machine_rules = || {
        build_deletion_timeout_rules().into_iter().chain([
            ConversionRule::moved_nested(
                "machineHealthCheck",
                "healthCheck",
                build_health_check_spec_rules(),
            ),
            ConversionRule::nested("variables.overrides", variable_rules()),
        ])
    };
    [
        ConversionRule::moved("class", "classRef.name"),
        ConversionRule::moved("classNamespace", "classRef.namespace"),
        ConversionRule::dropped(
            "rolloutAfter",
            build_ignored_schema("string"),
            "set rollout.after on the control plane and each deployment",
        ),
        ConversionRule::nested("variables", variable_rules()),
        ConversionRule::nested("controlPlane", machine_rules()),
        ConversionRule::nested(
            "workers.machineDeployments",
            machine_rules().chain(build_topology_strategy_rules()),
        ),
        ConversionRule::nested("workers.machinePools", machine_rules()),
    ]
}

pub(super) fn build_cluster_rules() -> Vec<ConversionRule> {
    let spec = [
        ConversionRule::group_reference("controlPlaneRef", "controlPlaneRef"),
        ConversionRule::group_reference("infrastructureRef", "infrastructureRef"),
        ConversionRule::zero_if_absent("controlPlaneEndpoint.host", ""),
        ConversionRule::zero_if_absent("controlPlaneEndpoint.port", 0),
        ConversionRule::nested("topology", build_topology_rules()),
    ];
    let status = [
        ConversionRule::moved(
            "controlPlaneReady",
            "initialization.controlPlaneInitialized",
        ),
        ConversionRule::moved(
            "infrastructureReady",
            "initialization.infrastructureProvisioned",
        ),
        ConversionRule::map_to_named_list("failureDomains"),
        ConversionRule::moved("v1beta2.controlPlane", "controlPlane"),
        ConversionRule::moved("v1beta2.workers", "workers"),
    ];
    build_object_rules(spec, status)
}

pub(super) fn build_machine_rules() -> Vec<ConversionRule> {
    let status = [
        ConversionRule::moved(
            "bootstrapReady",
            "initialization.bootstrapDataSecretCreated",
        ),
        ConversionRule::moved(
            "infrastructureReady",
            "initialization.infrastructureProvisioned",
        ),
        ConversionRule::node_reference("nodeRef"),
        ConversionRule::added("failureDomain"),
    ];
    build_object_rules(
        build_machine_spec_rules().chain([ConversionRule::added("minReadySeconds")]),
        status,
    )
}

pub(super) fn build_machine_set_rules() -> Vec<ConversionRule> {
    build_object_rules(
        build_replicated_spec_rules().chain([
            ConversionRule::moved("deletePolicy", "deletion.order"),
            ConversionRule::optional("template"),
        ]),
        build_replica_count_rules(),
    )
}

pub(super) fn build_machine_deployment_rules() -> Vec<ConversionRule> {
    let deployment_rules = [
        ConversionRule::moved("rolloutAfter", "rollout.after"),
        ConversionRule::moved("strategy.remediation", "remediation"),
        ConversionRule::dropped(
            "progressDeadlineSeconds",
            build_ignored_schema("integer"),
            "remove progressDeadlineSeconds: a rollout has no deadline",
        ),
        ConversionRule::dropped(
            "revisionHistoryLimit",
            build_ignored_schema("integer"),
            "remove revisionHistoryLimit: an old MachineSet is deleted once it has no replicas",
        ),
    ];
    build_object_rules(
        build_replicated_spec_rules()
            .chain(build_strategy_rules())
            .chain(deployment_rules),
        build_replica_count_rules(),
    )
}

pub(super) fn build_health_check_rules() -> Vec<ConversionRule> {
    build_object_rules(build_health_check_spec_rules(), [])
}

pub(super) fn build_machine_pool_rules() -> Vec<ConversionRule> {
    let status = [
        ConversionRule::moved(
            "bootstrapReady",
            "initialization.bootstrapDataSecretCreated",
        ),
        ConversionRule::moved(
            "infrastructureReady",
            "initialization.infrastructureProvisioned",
        ),
    ];
    build_object_rules(
        build_replicated_spec_rules(),
        build_replica_count_rules().into_iter().chain(status),
    )
}

pub(super) fn build_cluster_class_rules() -> Vec<ConversionRule> {
    let machine_rules = || {
        build_deletion_timeout_rules().into_iter().chain([
            ConversionRule::moved_nested(
                "machineHealthCheck",
                "healthCheck",
                build_health_check_spec_rules(),
            ),
            ConversionRule::moved("namingStrategy", "naming"),
        ])
    };
    let control_plane_rules = [
        ConversionRule::trimmed_reference("ref", "templateRef"),
        ConversionRule::trimmed_reference(
            "machineInfrastructure.ref",
            "machineInfrastructure.templateRef",
        ),
        ConversionRule::added("template"),
        ConversionRule::added("machineInfrastructure.template"),
    ];
    let worker_rules = || {
        machine_rules().chain([
            ConversionRule::trimmed_reference("template.bootstrap.ref", "bootstrap.templateRef"),
            ConversionRule::trimmed_reference(
                "template.infrastructure.ref",
                "infrastructure.templateRef",
            ),
            ConversionRule::moved("template.metadata", "metadata"),
            ConversionRule::added("bootstrap.template"),
            ConversionRule::added("infrastructure.template"),
        ])
    };
    let external_patch_rules = [
        ConversionRule::moved(
            "external.generateExtension",
            "external.generatePatchesExtension",
        ),
        ConversionRule::moved(
            "external.validateExtension",
            "external.validateTopologyExtension",
        ),
    ];
    let variable_rules = || {
        [ConversionRule::moved(
            "metadata",
            "deprecatedV1Beta1Metadata",
        )]
    };
    let spec = [
        ConversionRule::trimmed_reference("infrastructure.ref", "infrastructure.templateRef"),
        ConversionRule::added("infrastructure.template"),
        ConversionRule::moved("infrastructureNamingStrategy", "infrastructure.naming"),
        ConversionRule::nested("controlPlane", machine_rules().chain(control_plane_rules)),
        ConversionRule::optional("controlPlane"),
        ConversionRule::optional("infrastructure"),
        ConversionRule::nested(
            "workers.machineDeployments",
            worker_rules().chain(build_topology_strategy_rules()),
        ),
        ConversionRule::nested("workers.machinePools", worker_rules()),
        ConversionRule::nested("patches", external_patch_rules),
        ConversionRule::nested("variables", variable_rules()),
    ];
    build_object_rules(
        spec,
        [ConversionRule::nested(
            "variables",
            [ConversionRule::nested("definitions", variable_rules())],
        )],
    )
}
