//! Builds the objects of an installation. They contain no secret and no field that the manager
//! changes later, so a GitOps tool can reapply them.

use std::collections::BTreeSet;

use capyard_api::builtin::CustomResourceDefinition;
use capyard_api::names::group;
use capyard_api::{Cluster, ClusterClass, Resource};
use capyard_embedded_cluster::WebhookClientConfigs;
use capyard_kube_client::ObjectRef;
use capyard_kube_client::rbac::Permission;
use capyard_manifest::Scheme;
use capyard_runtime::takeover::ReplacedControllers;
use capyard_runtime::{Registry, SYSTEM_NAMESPACE};
use capyard_webhook::{
    CertificateRotator, SERVICE_NAME, build_admission_configuration, build_namespace_policy,
    build_service_client_config,
};
use serde_json::{Value, json};

use super::manager::ManagerSpec;
use super::names::{
    CAPYARD_VERSION, ENVIRONMENT_SECRET, HEALTH_PORT, MANAGER_LABEL, NAME_LABEL, VERSION_LABEL,
    WEBHOOK_PORT,
};
use super::rbac;
use crate::raw_object::get_crd_name;

/// Builds the CRDs, RBAC objects and admission configuration of the embedded management cluster.
/// Its manager authenticates as `user`, and the API server reaches that manager through `webhook`.
pub fn build_embedded_objects(
    registry: &Registry,
    user: &str,
    webhook: &WebhookClientConfigs,
) -> Vec<Value> {
    let subject = json!({ "apiGroup": rbac::GROUP, "kind": "User", "name": user });
    let manager_role = rbac::build_role(
        "",
        "capyard-manager",
        registry.collect_access().build_role_rules(),
    );
    let provider_role = rbac::build_provider_role();
    let bindings = [
        rbac::build_binding(&manager_role, "capyard-manager", &subject),
        rbac::build_binding(&provider_role, "capyard-providers", &subject),
    ];
    let crds = registry
        .scheme
        .definitions()
        .map(|definition| definition.to_crd(&webhook.conversion));
    let admission = build_admission_configuration(&registry.scheme, &webhook.admission);
    crds.chain([manager_role, provider_role, admission])
        .chain(bindings)
        .chain(build_namespace_policy())
        .collect()
}

/// Builds the objects that all managers share, for the kinds of `scheme`.
pub(crate) fn build_shared_objects(scheme: &Scheme) -> Vec<Value> {
    let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
    let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": SYSTEM_NAMESPACE, "labels": labels } });
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": { "name": SERVICE_NAME, "namespace": SYSTEM_NAMESPACE },
        "spec": { "selector": { NAME_LABEL: "capyard" }, "ports": [{ "port": 443, "protocol": "TCP", "targetPort": "webhooks" }] },
    });
    let mut objects = vec![namespace];
    objects.extend(
        scheme
            .definitions()
            .map(|definition| definition.to_crd(&build_service_client_config())),
    );
    objects.extend(rbac::build_roles(
        SERVICE_NAME,
        &list_webhook_permissions(scheme),
    ));
    objects.extend([
        rbac::build_provider_role(),
        service,
        build_admission_configuration(scheme, &build_service_client_config()),
    ]);
    if scheme
        .find_definition(group::CORE, &Cluster::KIND.name)
        .is_some()
    {
        objects.extend(build_namespace_policy());
    }
    objects
        .into_iter()
        .map(|object| with_labels(object, &json!({ NAME_LABEL: "capyard" })))
        .collect()
}

/// Builds the roles and bindings that let every manager watch the Deployments of
/// `replaced_controllers` for a restart.
pub(crate) fn build_takeover_rbac(replaced_controllers: &ReplacedControllers) -> Vec<Value> {
    let name = ReplacedControllers::config_map_ref().name;
    let managers = json!({ "apiGroup": rbac::GROUP, "kind": "Group", "name": format!("system:serviceaccounts:{SYSTEM_NAMESPACE}") });
    rbac::build_roles(&name, &replaced_controllers.list_permissions())
        .into_iter()
        .flat_map(|role| [role.clone(), rbac::build_binding(&role, &name, &managers)])
        .map(|object| with_labels(object, &json!({ NAME_LABEL: "capyard" })))
        .collect()
}

/// Returns the permissions of the webhook. They are cluster-wide, because any pod may receive an
/// admission request for any namespace.
pub(crate) fn list_webhook_permissions(scheme: &Scheme) -> BTreeSet<Permission> {
    let converted_definitions = scheme
        .definitions()
        .filter(|definition| definition.conversion_table().is_some());
    let crds = converted_definitions.map(|definition| {
        ObjectRef::new(
            CustomResourceDefinition::KIND,
            "",
            &get_crd_name(&definition.kind),
        )
    });
    let reads = scheme.definitions().flat_map(|definition| {
        let verbs: &[&str] = match &definition.kind {
            kind if *kind == Cluster::KIND => &["get", "list"],
            kind if *kind == ClusterClass::KIND => &["get"],
            kind if definition.is_scalable() && kind.group != group::CORE => &["get"],
            _ => &[],
        };
        Permission::for_resource(verbs, &definition.kind.group, &definition.kind.plural, "")
    });
    CertificateRotator::list_permissions(crds)
        .into_iter()
        .chain(reads)
        .collect()
}

/// Builds the objects of `manager`. `registry` must have only its controllers.
pub(crate) fn build_manager_objects(manager: &ManagerSpec, registry: &Registry) -> Vec<Value> {
    let name = manager.name();
    let metadata = json!({ "name": name, "namespace": SYSTEM_NAMESPACE });
    let selector = json!({ "matchLabels": { NAME_LABEL: "capyard", MANAGER_LABEL: name } });

    let subject = json!({ "kind": "ServiceAccount", "name": name, "namespace": SYSTEM_NAMESPACE });
    let roles = rbac::build_roles(&name, &manager.list_permissions(registry));
    let mut bindings: Vec<_> = roles
        .iter()
        .map(|role| rbac::build_binding(role, &name, &subject))
        .collect();
    for namespace in ["", SYSTEM_NAMESPACE] {
        let webhook_role = rbac::build_role(namespace, SERVICE_NAME, Vec::new());
        bindings.push(rbac::build_binding(
            &webhook_role,
            &format!("{name}-webhook"),
            &subject,
        ));
    }

    let mut provider_binding = rbac::build_binding(
        &rbac::build_provider_role(),
        &format!("{name}-providers"),
        &subject,
    );
    let watch_namespace = manager.config.to_watch_scope().namespace;
    if !watch_namespace.is_empty() {
        provider_binding["kind"] = "RoleBinding".into();
        provider_binding["metadata"]["namespace"] = watch_namespace.into();
    }
    let account = json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata });
    let disruption_budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": metadata,
        "spec": { "selector": selector, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow" },
    });
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": { "name": name, "namespace": SYSTEM_NAMESPACE, "labels": { VERSION_LABEL: CAPYARD_VERSION } },
        "spec": {
            "replicas": 2,
            "selector": selector,
            "strategy": { "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1, "maxUnavailable": 0 } },
            "template": { "metadata": { "labels": selector["matchLabels"] }, "spec": build_pod_spec(manager, &selector) },
        },
    });
    [account]
        .into_iter()
        .chain(roles)
        .chain(bindings)
        .chain([provider_binding, disruption_budget, deployment])
        .map(|object| with_labels(object, &selector["matchLabels"]))
        .collect()
}

fn build_pod_spec(manager: &ManagerSpec, selector: &Value) -> Value {
    let mut arguments = vec![
        "manager".into(),
        "--in-cluster".into(),
        format!("--lease={SYSTEM_NAMESPACE}/{}", manager.name()),
        format!("--webhooks={WEBHOOK_PORT}"),
        format!("--health={HEALTH_PORT}"),
        "--log-format=json".into(),
    ];
    arguments.extend(manager.config.to_arguments());
    let build_port =
        |name, number| json!({ "name": name, "containerPort": number, "protocol": "TCP" });
    let build_probe = |path, period| json!({ "httpGet": { "path": path, "port": "health" }, "periodSeconds": period, "timeoutSeconds": 5 });
    let affinity_term =
        json!({ "labelSelector": selector, "topologyKey": "kubernetes.io/hostname" });
    json!({
        "serviceAccountName": manager.name(),
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "seccompProfile": { "type": "RuntimeDefault" },
        },
        // The manager creates the workers, so it must be schedulable before any exists.
        "tolerations": [{ "key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule" }],
        "affinity": {
            "podAntiAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [{ "weight": 100, "podAffinityTerm": affinity_term }] },
        },
        "containers": [{
            "name": "manager",
            "image": manager.image,
            "args": arguments,
            "envFrom": [{ "secretRef": { "name": ENVIRONMENT_SECRET, "optional": true } }],
            "ports": [build_port("webhooks", WEBHOOK_PORT), build_port("health", HEALTH_PORT)],
            "readinessProbe": build_probe("/readyz", 5),
            "livenessProbe": build_probe("/healthz", 20),
            "resources": { "requests": { "cpu": "50m", "memory": "64Mi" } },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": { "drop": ["ALL"] },
            },
        }],
    })
}

fn with_labels(mut object: Value, labels: &Value) -> Value {
    json_patch::merge(&mut object, &json!({ "metadata": { "labels": labels } }));
    object
}
