//! Renders kubeadm's configuration file: v1beta4, or v1beta3 before Kubernetes 1.31.

use capyard_api::builtin::Taint;
use capyard_api::json::remove_all_nulls;
use capyard_api::names::UNINITIALIZED_TAINT;
use capyard_api::{Cluster, KubernetesVersion, NetworkRanges, Resource};
use capyard_control_plane::BootstrapRole;
use capyard_controller_util::bootstrap::jinja::to_template_yaml;
use capyard_manifest::codes::UNSUPPORTED;
use capyard_manifest::to_yaml;
use capyard_pki::{Endpoint, ServingNames};
use capyard_runtime::ReconcileError;
use serde_json::{Map, Value, json};

use crate::api::{
    ClusterConfiguration, Format, InitConfiguration, JoinConfiguration, KubeadmConfigSpec,
    LocalApiEndpoint,
};
use crate::releases::{ConfigVersion, check_etcd_tag, find_release};

/// The inputs of the configuration file that do not come from the KubeadmConfig.
pub(crate) struct RenderContext<'a> {
    pub cluster: &'a Cluster,
    pub endpoint: Endpoint,
    pub version: KubernetesVersion,
    pub is_control_plane: bool,
}

pub(super) fn render_kubeadm_config(
    spec: &KubeadmConfigSpec,
    role: BootstrapRole,
    context: &RenderContext,
) -> Result<String, ReconcileError> {
    let documents = match role {
        BootstrapRole::Init => build_init_documents(spec, context)?,
        BootstrapRole::Join => vec![build_join_configuration(&spec.join_configuration, context)],
    };
    // Only cloud-init renders Jinja tags, which must not be escaped for it.
    let serialize = if spec.format == Some(Format::Ignition) {
        to_yaml
    } else {
        to_template_yaml
    };
    Ok(convert_to_supported_version(documents, context)?
        .iter()
        .map(|document| format!("---\n{}", serialize(document)))
        .collect())
}

/// Builds the ClusterConfiguration that `kubeadm init` uploads, and that joining machines read.
pub(crate) fn build_uploaded_configuration(
    spec: &KubeadmConfigSpec,
    context: &RenderContext,
) -> Result<Value, ReconcileError> {
    Ok(convert_to_supported_version(build_init_documents(spec, context)?, context)?.swap_remove(0))
}

/// Builds the ClusterConfiguration and the InitConfiguration, in that order.
fn build_init_documents(
    spec: &KubeadmConfigSpec,
    context: &RenderContext,
) -> Result<Vec<Value>, ReconcileError> {
    check_etcd_tag(&spec.cluster_configuration, &context.version)
        .map_err(ReconcileError::Blocked)?;
    Ok(vec![
        build_cluster_configuration(&spec.cluster_configuration, context),
        build_init_configuration(&spec.init_configuration, context),
    ])
}

fn convert_to_supported_version(
    mut documents: Vec<Value>,
    context: &RenderContext,
) -> Result<Vec<Value>, ReconcileError> {
    let version = match find_release(&context.version).map(|release| release.config_version) {
        Some(ConfigVersion::V1beta4) => "v1beta4",
        Some(ConfigVersion::V1beta3) => convert_to_v1beta3(&mut documents).map(|()| "v1beta3")?,
        None => {
            return Err(ReconcileError::blocked(
                UNSUPPORTED,
                format!("capyard does not support Kubernetes {}", context.version),
                "use 1.22 or later",
            ));
        }
    };
    for document in &mut documents {
        remove_all_nulls(document);
        document["apiVersion"] = format!("kubeadm.k8s.io/{version}").into();
    }
    Ok(documents)
}

fn build_cluster_configuration(
    configuration: &ClusterConfiguration,
    context: &RenderContext,
) -> Value {
    let mut configuration = configuration.clone();
    configuration
        .control_plane_endpoint
        .get_or_insert_with(|| context.endpoint.to_string());
    // kubeadm uploads `certSANs`, so the certificate of every later machine gets these names too.
    configuration.api_server.cert_sans = ServingNames::from_endpoint(&context.endpoint)
        .with_names(&configuration.api_server.cert_sans)
        .to_vec();

    let network = &context.cluster.spec.cluster_network;
    let join_subnets =
        |ranges: &NetworkRanges| Some(ranges.cidr_blocks.join(",")).filter(|list| !list.is_empty());
    let mut document = json!(configuration);
    document["kind"] = "ClusterConfiguration".into();
    document["clusterName"] = context.cluster.name().into();
    document["kubernetesVersion"] = context.version.to_string().into();
    document["networking"] = json!({ "podSubnet": join_subnets(&network.pods), "serviceSubnet": join_subnets(&network.services), "dnsDomain": network.service_domain });
    convert_to_durations(&mut document, "Days", |days| format!("{}h", days * 24));
    document
}

fn build_init_configuration(configuration: &InitConfiguration, context: &RenderContext) -> Value {
    let mut configuration = configuration.clone();
    set_default_bind_port(&mut configuration.local_api_endpoint, context);
    let mut document = build_node_document("InitConfiguration", json!(configuration));
    for token in document
        .get_mut("bootstrapTokens")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        convert_to_durations(token, "Seconds", format_seconds);
    }
    document
}

fn build_join_configuration(configuration: &JoinConfiguration, context: &RenderContext) -> Value {
    let mut configuration = configuration.clone();
    if let Some(file) = &mut configuration.discovery.file {
        file.kube_config = None;
    }
    if context.is_control_plane {
        set_default_bind_port(
            &mut configuration
                .control_plane
                .get_or_insert_default()
                .local_api_endpoint,
            context,
        );
    } else {
        configuration.control_plane = None;
        let taints = configuration
            .node_registration
            .taints
            .get_or_insert_default();
        if !taints.iter().any(|taint| taint.key == UNINITIALIZED_TAINT) {
            taints.push(Taint {
                key: UNINITIALIZED_TAINT.into(),
                effect: "NoSchedule".into(),
                ..Taint::default()
            });
        }
    }
    build_node_document("JoinConfiguration", json!(configuration))
}

fn set_default_bind_port(endpoint: &mut LocalApiEndpoint, context: &RenderContext) {
    endpoint.bind_port =
        endpoint
            .bind_port
            .or(context.cluster.spec.cluster_network.api_server_port);
}

fn build_node_document(kind: &str, mut document: Value) -> Value {
    document["kind"] = kind.into();
    convert_to_durations(&mut document["timeouts"], "Seconds", format_seconds);
    document
}

fn format_seconds(count: i64) -> String {
    format!("{count}s")
}

/// Converts each field whose name ends in `unit` to a duration: `ttlSeconds: 60` becomes
/// `ttl: 60s`.
fn convert_to_durations(object: &mut Value, unit: &str, format_duration: fn(i64) -> String) {
    let Value::Object(fields) = object else {
        return;
    };
    let convert = |(name, value): (String, Value)| match (name.strip_suffix(unit), value.as_i64()) {
        (Some(stem), Some(count)) => (stem.to_owned(), format_duration(count).into()),
        _ => (name, value),
    };
    *fields = std::mem::take(fields).into_iter().map(convert).collect();
}

/// Converts `documents` from v1beta4. A field that v1beta3 lacks is an error, and is never dropped.
fn convert_to_v1beta3(documents: &mut [Value]) -> Result<(), ReconcileError> {
    let mut take_field = |pointer| {
        documents
            .iter_mut()
            .find_map(|document| document.pointer_mut(pointer).map(Value::take))
    };
    let health_check = take_field("/timeouts/controlPlaneComponentHealthCheck");
    let tls_bootstrap = take_field("/timeouts/tlsBootstrap");
    for document in documents {
        match document["kind"].as_str() {
            Some("ClusterConfiguration") => {
                document["apiServer"]["timeoutForControlPlane"] = json!(health_check)
            }
            Some("JoinConfiguration") => document["discovery"]["timeout"] = json!(tls_bootstrap),
            _ => {}
        }
        remove_all_nulls(document);
        if document["timeouts"] == json!({}) {
            document["timeouts"] = Value::Null;
            remove_all_nulls(document);
        }
        downgrade_fields(document)?;
    }
    Ok(())
}

fn downgrade_fields(value: &mut Value) -> Result<(), ReconcileError> {
    const V1BETA4_ONLY_FIELDS: [&str; 6] = [
        "extraEnvs",
        "imagePullSerial",
        "encryptionAlgorithm",
        "certificateValidityPeriod",
        "caCertificateValidityPeriod",
        "timeouts",
    ];
    let build_unsupported_error = |feature: String| {
        ReconcileError::blocked(
            UNSUPPORTED,
            format!("kubeadm before Kubernetes 1.31 has no {feature}"),
            "remove the setting, or use Kubernetes 1.31 or later",
        )
    };
    for (name, child) in value.as_object_mut().into_iter().flatten() {
        match (name.as_str(), &*child) {
            ("timeouts", Value::Object(remaining)) => {
                return Err(build_unsupported_error(format!(
                    "timeout for {}",
                    remaining.keys().cloned().collect::<Vec<_>>().join(", ")
                )));
            }
            (name, _) if V1BETA4_ONLY_FIELDS.contains(&name) => {
                return Err(build_unsupported_error(name.into()));
            }
            ("extraArgs" | "kubeletExtraArgs", Value::Array(flags)) => {
                let by_name: Map<String, Value> = flags
                    .iter()
                    .map(|flag| {
                        (
                            flag["name"].as_str().unwrap_or_default().into(),
                            flag["value"].clone(),
                        )
                    })
                    .collect();
                if by_name.len() < flags.len() {
                    return Err(build_unsupported_error(format!(
                        "support for repeated flags in {name}"
                    )));
                }
                *child = by_name.into();
            }
            _ => downgrade_fields(child)?,
        }
    }
    Ok(())
}
