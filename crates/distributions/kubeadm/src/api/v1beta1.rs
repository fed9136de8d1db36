//! The conversion rules between v1beta1 and the storage version of the kubeadm kinds.

use capyard_api::conversion::ConversionRule;
use capyard_api::v1beta1::{build_ignored_schema, build_object_rules, build_replica_count_rules};
use serde_json::{Value, json};

const INIT_TIMEOUT: &str = "initConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds";
const JOIN_TIMEOUT: &str = "joinConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds";

fn build_type_meta_rules() -> impl Iterator<Item = ConversionRule> {
    ["apiVersion", "kind"]
        .into_iter()
        .map(|name| ConversionRule::dropped(name, build_ignored_schema("string"), None))
}

fn build_cluster_configuration_rules() -> impl Iterator<Item = ConversionRule> {
    let build_component_rule = |path| {
        let divisor = ConversionRule::quantity("valueFrom.resourceFieldRef.divisor");
        ConversionRule::nested(
            path,
            [
                ConversionRule::map_to_pairs("extraArgs"),
                ConversionRule::nested("extraEnvs", [divisor]),
            ],
        )
    };
    let mut networking = build_ignored_schema("object");
    networking["properties"] = ["dnsDomain", "podSubnet", "serviceSubnet"]
        .into_iter()
        .map(|name| (name, build_ignored_schema("string")))
        .collect();
    build_type_meta_rules()
        .chain(
            ["apiServer", "controllerManager", "scheduler", "etcd.local"].map(build_component_rule),
        )
        .chain([
            ConversionRule::dropped(
                "clusterName",
                build_ignored_schema("string"),
                "remove clusterName: the Cluster's name is used",
            ),
            ConversionRule::dropped(
                "kubernetesVersion",
                build_ignored_schema("string"),
                "remove kubernetesVersion: the machine's version is used",
            ),
            ConversionRule::dropped(
                "networking",
                networking,
                "set the Cluster's spec.clusterNetwork instead",
            ),
        ])
}

fn build_config_spec_rules() -> [ConversionRule; 8] {
    let build_node_rules = || {
        build_type_meta_rules().chain([
            ConversionRule::map_to_pairs("nodeRegistration.kubeletExtraArgs"),
            ConversionRule::added("timeouts"),
        ])
    };
    let tokens = ConversionRule::nested(
        "bootstrapTokens",
        [ConversionRule::seconds("ttl", "ttlSeconds")],
    );
    [
        ConversionRule::nested("clusterConfiguration", build_cluster_configuration_rules()),
        ConversionRule::nested("initConfiguration", build_node_rules().chain([tokens])),
        ConversionRule::nested("joinConfiguration", build_node_rules()),
        ConversionRule::seconds(
            "clusterConfiguration.apiServer.timeoutForControlPlane",
            INIT_TIMEOUT,
        ),
        ConversionRule::nested(
            "diskSetup.partitions",
            [ConversionRule::zero_if_absent("layout", false)],
        ),
        ConversionRule::copied(INIT_TIMEOUT, JOIN_TIMEOUT),
        ConversionRule::seconds(
            "joinConfiguration.discovery.timeout",
            "joinConfiguration.timeouts.tlsBootstrapSeconds",
        ),
        ConversionRule::dropped(
            "useExperimentalRetryJoin",
            build_ignored_schema("boolean"),
            "remove useExperimentalRetryJoin: kubeadm retries automatically",
        ),
    ]
}

fn build_control_plane_spec_rules() -> [ConversionRule; 9] {
    let machine = [
        ConversionRule::group_reference("infrastructureRef", "spec.infrastructureRef"),
        ConversionRule::seconds(
            "nodeDeletionTimeout",
            "spec.deletion.nodeDeletionTimeoutSeconds",
        ),
        ConversionRule::seconds("nodeDrainTimeout", "spec.deletion.nodeDrainTimeoutSeconds"),
        ConversionRule::seconds(
            "nodeVolumeDetachTimeout",
            "spec.deletion.nodeVolumeDetachTimeoutSeconds",
        ),
        ConversionRule::moved("readinessGates", "spec.readinessGates"),
        ConversionRule::moved("taints", "spec.taints"),
    ];
    let periods = [
        ConversionRule::seconds("minHealthyPeriod", "minHealthyPeriodSeconds"),
        ConversionRule::seconds("retryPeriod", "retryPeriodSeconds"),
    ];
    [
        ConversionRule::nested("kubeadmConfigSpec", build_config_spec_rules()),
        ConversionRule::nested("machineTemplate", machine),
        ConversionRule::moved("machineNamingStrategy", "machineNaming"),
        ConversionRule::moved_nested("remediationStrategy", "remediation", periods),
        ConversionRule::moved("rolloutAfter", "rollout.after"),
        ConversionRule::moved("rolloutBefore", "rollout.before"),
        ConversionRule::moved("rolloutStrategy", "rollout.strategy"),
        ConversionRule::schema_keyword("rolloutBefore.certificatesExpiryDays", "minimum", json!(0)),
        ConversionRule::schema_keyword(
            "rolloutStrategy",
            "default",
            json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1 } }),
        ),
    ]
}

pub(super) fn build_config_rules() -> Vec<ConversionRule> {
    build_object_rules(
        build_config_spec_rules(),
        [ConversionRule::moved(
            "ready",
            "initialization.dataSecretCreated",
        )],
    )
}

pub(super) fn build_config_template_rules() -> Vec<ConversionRule> {
    vec![ConversionRule::nested(
        "spec.template.spec",
        build_config_spec_rules(),
    )]
}

pub(super) fn build_control_plane_rules() -> Vec<ConversionRule> {
    let ready_schema =
        json!({ "type": "boolean", "description": "Whether any control-plane machine is ready." });
    let is_ready = |status: &Value| (status["readyReplicas"].as_i64() > Some(0)).into();
    let status = [
        ConversionRule::moved("initialized", "initialization.controlPlaneInitialized"),
        ConversionRule::moved("lastRemediation.timestamp", "lastRemediation.time"),
        ConversionRule::derived("ready", ready_schema, is_ready),
    ];
    build_object_rules(
        build_control_plane_spec_rules(),
        build_replica_count_rules().into_iter().chain(status),
    )
}

pub(super) fn build_control_plane_template_rules() -> Vec<ConversionRule> {
    vec![ConversionRule::nested(
        "spec.template.spec",
        build_control_plane_spec_rules(),
    )]
}
