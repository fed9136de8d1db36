//! Defaults and validates KubeadmControlPlane and KubeadmControlPlaneTemplate.

use capyard_api::conditions::names::ROLLING_OUT;
use capyard_api::{FieldPath, IntOrString, KubernetesVersion, Resource};
use capyard_control_plane::validation::{
    validate_max_surge, validate_replicas, validate_version_upgrade,
};
use capyard_controller_util::validation::{
    add_version_prefix, check_naming, check_taints, check_version,
};
use capyard_findings::Finding;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_manifest::{ValidationContext, is_image_tag};

use super::config::{reject_both_fields, validate_config_spec};
use crate::api::{
    ControlPlaneRollout, ControlPlaneStrategyKind, KubeadmConfigSpec, KubeadmControlPlane,
    KubeadmControlPlaneTemplate,
};
use crate::codes::KUBEADM_RELEASE_UNKNOWN;
use crate::releases::{
    ConfigVersion, NEWEST_COREDNS_VERSION, NEWEST_KUBERNETES_VERSION, check_etcd_tag, find_release,
    parse_tag_version,
};

const CLUSTER_CONFIGURATION_PATH: &str = "spec.kubeadmConfigSpec.clusterConfiguration";
pub(crate) const SKIP_COREDNS_ANNOTATION: &str = "controlplane.cluster.x-k8s.io/skip-coredns";

pub(super) fn set_defaults(
    KubeadmControlPlane { spec, .. }: &mut KubeadmControlPlane,
    _: Option<&KubeadmControlPlane>,
) {
    spec.replicas.get_or_insert(1);
    add_version_prefix(&mut spec.version);
    set_default_strategy(&mut spec.rollout);
}

fn set_default_strategy(rollout: &mut ControlPlaneRollout) {
    let strategy = rollout.strategy.get_or_insert_default();
    strategy.kind = Some(ControlPlaneStrategyKind::RollingUpdate);
    strategy
        .rolling_update
        .max_surge
        .get_or_insert(IntOrString::Int(1));
}

pub(super) fn validate_control_plane(
    control_plane: &KubeadmControlPlane,
    context: &mut ValidationContext,
) {
    let spec = &control_plane.spec;
    let is_stacked = spec
        .kubeadm_config_spec
        .cluster_configuration
        .etcd
        .external
        .is_none();
    validate_replicas(context, is_stacked);
    check_version(context, "spec.version", &spec.version);
    validate_version_upgrade(context);
    check_taints(
        context,
        "spec.machineTemplate.spec.taints",
        &spec.machine_template.spec.taints,
        true,
    );
    check_naming(
        context,
        "spec.machineNaming",
        &spec.machine_naming,
        &KubeadmControlPlane::KIND.name,
    );
    validate_common_fields(
        context,
        &"spec".into(),
        &spec.kubeadm_config_spec,
        &spec.rollout,
    );
    if let Ok(version) = spec.version.parse() {
        validate_release(context, &version, &spec.kubeadm_config_spec);
    }

    let Some(previous) = context
        .previous()
        .and_then(|object| object.parse::<KubeadmControlPlane>())
    else {
        return;
    };
    let path = FieldPath::from(CLUSTER_CONFIGURATION_PATH);
    let previous_configuration = &previous.spec.kubeadm_config_spec.cluster_configuration;
    for field in [
        "controlPlaneEndpoint",
        "certificatesDir",
        "caCertificateValidityPeriodDays",
    ] {
        context.check_immutable(
            path.key(field),
            "restore the previous value; for another value, create a new cluster",
        );
    }
    if previous_configuration.etcd.external.is_none() != is_stacked {
        context.check_immutable(
            path.join("etcd.external"),
            "a cluster cannot move between stacked and external etcd",
        );
    }
    let tags = [
        &previous_configuration.dns.image_tag,
        &spec.kubeadm_config_spec.cluster_configuration.dns.image_tag,
    ];
    if let [Some(from), Some(to)] = tags.map(|tag| parse_tag_version(tag.as_ref()?))
        && from != to
        && control_plane
            .metadata
            .annotation(SKIP_COREDNS_ANNOTATION)
            .is_none()
    {
        let path = path.join("dns.imageTag");
        let help = format!(
            "set dns.imageTag to {from} or later; or add the annotation {SKIP_COREDNS_ANNOTATION}, and manage CoreDNS yourself"
        );
        // CoreDNS is upgraded after the rollout, so during the rollout a lower tag is a revert.
        if to < from && !previous.status.conditions.is_true(ROLLING_OUT) {
            context.report_invalid(
                path,
                format!("the Corefile cannot be migrated from CoreDNS {from} to {to}"),
                help,
            );
        } else if to.major_minor() > NEWEST_COREDNS_VERSION {
            let (major, minor) = NEWEST_COREDNS_VERSION;
            let message = format!(
                "CoreDNS {to} is newer than {major}.{minor}, the newest release that capyard knows"
            );
            let help = "check in CoreDNS's release notes that it accepts the cluster's Corefile, which capyard does not modify";
            context.report(
                path,
                Finding::warning(KUBEADM_RELEASE_UNKNOWN, message).help(help),
            );
        }
    }
}

/// Validates the settings of a KubeadmControlPlane that depend on its Kubernetes `version`.
fn validate_release(
    context: &mut ValidationContext,
    version: &KubernetesVersion,
    config: &KubeadmConfigSpec,
) {
    if version.major_minor() > NEWEST_KUBERNETES_VERSION {
        let (major, minor) = NEWEST_KUBERNETES_VERSION;
        let message = format!(
            "Kubernetes {version} is newer than {major}.{minor}, the newest release that capyard knows"
        );
        let help = format!(
            "kubeadm is configured as for {major}.{minor}; update capyard if a new machine does not join"
        );
        context.report(
            "spec.version",
            Finding::warning(KUBEADM_RELEASE_UNKNOWN, message).help(help),
        );
    }
    if let Err(blocker) = check_etcd_tag(&config.cluster_configuration, version) {
        context.report(
            FieldPath::from(CLUSTER_CONFIGURATION_PATH).join("etcd.local.imageTag"),
            Finding::error(blocker.code, blocker.cause).help(blocker.fix),
        );
    }
    if find_release(version).is_none_or(|release| release.config_version == ConfigVersion::V1beta3)
    {
        context.warn_if_ignored(
            "spec.kubeadmConfigSpec.initConfiguration.timeouts.tlsBootstrapSeconds",
            "before Kubernetes 1.31, tlsBootstrapSeconds applies only to joinConfiguration",
            "remove initConfiguration.timeouts.tlsBootstrapSeconds",
        );
    }
}

pub(super) fn validate_template(
    template: &KubeadmControlPlaneTemplate,
    context: &mut ValidationContext,
) {
    let spec_path = FieldPath::from("spec.template.spec");
    let spec = &template.spec.template.spec;
    context.check_labels("spec.template.metadata");
    check_taints(
        context,
        spec_path.join("machineTemplate.spec.taints"),
        &spec.machine_template.spec.taints,
        true,
    );
    check_naming(
        context,
        spec_path.key("machineNaming"),
        &spec.machine_naming,
        &KubeadmControlPlane::KIND.name,
    );
    validate_common_fields(
        context,
        &spec_path,
        &spec.kubeadm_config_spec,
        &spec.rollout,
    );

    // Only v1beta1 has a default strategy, which must not count as a change.
    let get_defaulted_spec = |template: &KubeadmControlPlaneTemplate| {
        let mut spec = template.spec.template.spec.clone();
        set_default_strategy(&mut spec.rollout);
        spec
    };
    if context
        .previous()
        .and_then(|object| object.parse())
        .is_some_and(|previous| get_defaulted_spec(&previous) != get_defaulted_spec(template))
    {
        context.check_immutable(spec_path, "create a template with a new name");
    }
}

fn validate_common_fields(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
    config: &KubeadmConfigSpec,
    rollout: &ControlPlaneRollout,
) {
    let cluster = &config.cluster_configuration;
    let path = spec_path.join("kubeadmConfigSpec.clusterConfiguration");
    context.check_labels(spec_path.join("machineTemplate.metadata"));
    validate_config_spec(context, &spec_path.key("kubeadmConfigSpec"), config);
    reject_both_fields(context, &path.key("etcd"), ["local", "external"]);
    for (field, tag) in [
        ("dns.imageTag", &cluster.dns.image_tag),
        ("etcd.local.imageTag", &cluster.etcd.local.image_tag),
    ] {
        let Some(tag) = tag else { continue };
        if !is_image_tag(tag) {
            context.report_invalid(
                path.join(field),
                format!("{tag:?} is not an image tag"),
                "use at most 128 letters, digits, `-`, `_` and `.`, and start with a letter or a digit",
            );
        } else if field.starts_with("dns") && parse_tag_version(tag).is_none() {
            context.report_invalid(
                path.join(field),
                format!("{tag:?} does not start with a CoreDNS version"),
                "use a tag such as v1.12.1",
            );
        }
    }

    validate_max_surge(
        context,
        spec_path.join("rollout.strategy.rollingUpdate.maxSurge"),
        spec_path.key("replicas"),
    );

    // Upstream rejects these only if `rollout.strategy` is set, which is optional in a template.
    let build_finding = |message: String, help: String| {
        let mut finding = Finding::error(INVALID_VALUE, message).help(help);
        finding.is_refused = rollout.strategy.is_some();
        finding
    };
    if let Some(days) = cluster.certificate_validity_period_days {
        if let Some(ca_days) = cluster
            .ca_certificate_validity_period_days
            .filter(|ca_days| days > *ca_days)
        {
            let message = format!(
                "certificateValidityPeriodDays exceeds the CA's validity period of {ca_days} days"
            );
            context.report(
                path.key("certificateValidityPeriodDays"),
                build_finding(
                    message,
                    format!("set certificateValidityPeriodDays to at most {ca_days}"),
                ),
            );
        }
        if rollout.before.certificates_expiry_days >= Some(days) {
            let message = format!(
                "with a certificate validity of {days} days, every new machine would be replaced immediately"
            );
            context.report(
                spec_path.join("rollout.before.certificatesExpiryDays"),
                build_finding(
                    message,
                    format!("set certificatesExpiryDays to less than {days}"),
                ),
            );
        }
    }

    let [init, join] = ["init", "join"].map(|role| {
        spec_path.join(&format!(
            "kubeadmConfigSpec.{role}Configuration.timeouts.controlPlaneComponentHealthCheckSeconds"
        ))
    });
    if context.subject.get(&init) != context.subject.get(&join) {
        let finding = Finding::refusal(
            INVALID_VALUE,
            "init and join differ in controlPlaneComponentHealthCheckSeconds",
        );
        let finding = finding.related(
            context.subject.locate(join),
            "the joinConfiguration's value",
        );
        context.report(
            init,
            finding.help("set the same timeout in initConfiguration and joinConfiguration"),
        );
    }
}
