//! Validates Machines, MachineSets, MachineDeployments and MachinePools.

use capyard_api::names::{annotation, group, label};
use capyard_api::syntax::is_label_value;
use capyard_api::{
    Cluster, FieldPath, KubernetesVersion, LabelSelector, Machine, MachineDeployment, MachinePool,
    MachineSet, MachineSpec, MachineTemplate, ObjectMeta, Resource,
};
use capyard_controller_util::validation::{
    check_naming, check_taints, check_version, is_controlled,
};
use capyard_findings::Finding;
use capyard_findings::codes::VERSION_SKEW;
use capyard_manifest::codes::MISSING_FIELD;
use capyard_manifest::{ObjectKey, ValidationContext};

use super::limits::{check_autoscaler_sizes, check_count_or_percentage, check_rolling_update};
use super::policies::check_selector;
use super::selectors::check_owner_overlap;
use crate::codes::{CLUSTER_NAME_MISMATCH, SELECTOR_MISMATCH};
use crate::preflight;

pub(super) fn check_machine(machine: &Machine, context: &mut ValidationContext) {
    check_machine_spec(
        context,
        &"spec".into(),
        &machine.spec,
        machine.is_control_plane(),
    );
}

pub(super) fn check_machine_set(
    MachineSet { metadata, spec, .. }: &MachineSet,
    context: &mut ValidationContext,
) {
    check_machine_group(
        context,
        metadata,
        &spec.cluster_name,
        &spec.selector,
        &spec.template,
    );
    check_naming(
        context,
        "spec.machineNaming",
        &spec.machine_naming,
        &MachineSet::KIND.name,
    );
    check_owner_overlap(context, &spec.selector);
}

pub(super) fn check_machine_deployment(
    MachineDeployment { metadata, spec, .. }: &MachineDeployment,
    context: &mut ValidationContext,
) {
    if !is_label_value(&metadata.name) {
        context.report_invalid(
            "metadata.name",
            "a MachineDeployment's name must be a valid label value",
            "use at most 63 characters",
        );
    }
    check_machine_group(
        context,
        metadata,
        &spec.cluster_name,
        &spec.selector,
        &spec.template,
    );
    check_naming(
        context,
        "spec.machineNaming",
        &spec.machine_naming,
        &MachineSet::KIND.name,
    );
    check_count_or_percentage(context, &"spec.remediation.maxInFlight".into());
    check_rolling_update(context, &"spec".into());
    check_owner_overlap(context, &spec.selector);
}

pub(super) fn check_machine_pool(
    MachinePool { metadata, spec, .. }: &MachinePool,
    context: &mut ValidationContext,
) {
    check_machine_group(
        context,
        metadata,
        &spec.cluster_name,
        &LabelSelector::default(),
        &spec.template,
    );
    check_pool_taints(context, "spec.template.spec.taints".into());
    let help = "remove spec.template.spec.readinessGates; minReadySeconds delays availability";
    context.warn_if_ignored(
        "spec.template.spec.readinessGates",
        "a MachinePool has no readiness gates",
        help,
    );
}

/// Rejects the taints at `path`, which are those of a MachinePool.
pub fn check_pool_taints(context: &mut ValidationContext, path: FieldPath) {
    if context.subject.is_set(&path) {
        let help = "set the taints in the bootstrap config, for the kubelet to register with";
        context.report_invalid(path, "a MachinePool cannot have taints", help);
    }
}

fn check_machine_group(
    context: &mut ValidationContext,
    metadata: &ObjectMeta,
    cluster_name: &str,
    selector: &LabelSelector,
    template: &MachineTemplate,
) {
    check_machine_spec(context, &"spec.template.spec".into(), &template.spec, false);
    context.check_labels("spec.template.metadata");
    context.warn_if_ignored(
        "spec.template.spec.providerID",
        "each machine gets its provider ID from its provider",
        "remove it",
    );
    if template.spec.cluster_name != cluster_name {
        let message = format!(
            "the template is for cluster {}, but spec.clusterName is {cluster_name}",
            template.spec.cluster_name
        );
        let finding = Finding::refusal(CLUSTER_NAME_MISMATCH, message)
            .help("set spec.template.spec.clusterName to the value of spec.clusterName");
        context.report(
            "spec.template.spec.clusterName",
            finding.related(
                context.subject.locate("spec.clusterName"),
                "the owner's clusterName",
            ),
        );
    }
    if check_selector(context, "spec.selector", selector) {
        check_selects_template(context, selector, template);
    }

    let annotations_path = FieldPath::from("metadata.annotations");
    let skipped_checks = metadata
        .annotation(annotation::SKIP_PREFLIGHT_CHECKS)
        .unwrap_or_default()
        .split(',')
        .map(str::trim);
    for check in
        skipped_checks.filter(|check| !check.is_empty() && !preflight::CHECK_NAMES.contains(check))
    {
        let help = format!("use one or more of {}", preflight::CHECK_NAMES.join(", "));
        context.report_invalid(
            annotations_path.key(annotation::SKIP_PREFLIGHT_CHECKS),
            format!("unknown preflight check {check:?}"),
            help,
        );
    }
    check_autoscaler_sizes(context, &"metadata".into());
}

fn check_selects_template(
    context: &mut ValidationContext,
    selector: &LabelSelector,
    template: &MachineTemplate,
) {
    let (path, labels) = (FieldPath::from("spec.selector"), &template.metadata.labels);
    let equalities = selector.match_labels.iter().map(|(key, value)| {
        let requirement = LabelSelector {
            match_labels: [(key.clone(), value.clone())].into(),
            ..LabelSelector::default()
        };
        (path.key("matchLabels").key(key), key, requirement)
    });
    let expressions = selector
        .match_expressions
        .iter()
        .enumerate()
        .map(|(index, expression)| {
            let requirement = LabelSelector {
                match_expressions: vec![expression.clone()],
                ..LabelSelector::default()
            };
            (
                path.key("matchExpressions").index(index),
                &expression.key,
                requirement,
            )
        });
    for (path, key, requirement) in equalities
        .chain(expressions)
        .filter(|(.., requirement)| !requirement.matches(labels))
    {
        let message = format!(
            "the selector requires {requirement}, which the template's labels do not match"
        );
        let finding = Finding::refusal(SELECTOR_MISMATCH, message);
        let label_location = context
            .subject
            .locate(FieldPath::from("spec.template.metadata.labels").key(key));
        let help = "add that label to the template, or remove it from the selector";
        context.report(
            path,
            finding
                .related(label_location, "the template's labels")
                .help(help),
        );
    }
}

fn check_machine_spec(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
    spec: &MachineSpec,
    is_control_plane: bool,
) {
    context.check_immutable(
        "spec.clusterName",
        "create a new object for the other cluster",
    );
    match (
        &spec.bootstrap.config_ref,
        spec.bootstrap.data_secret_name.as_deref(),
    ) {
        (None, None) => {
            let finding =
                Finding::refusal(MISSING_FIELD, "the machine has no source of bootstrap data");
            context.report(
                spec_path.key("bootstrap"),
                finding.help("set bootstrap.configRef, or bootstrap.dataSecretName"),
            );
        }
        (None, Some(name)) if !name.is_empty() => {
            context.require_secret_key(spec_path.join("bootstrap.dataSecretName"), name, "value")
        }
        _ => {}
    }
    if let Some(version) = &spec.version {
        check_version(context, spec_path.key("version"), version);
    }
    check_taints(
        context,
        spec_path.key("taints"),
        &spec.taints,
        is_control_plane,
    );
}

/// Checks the version of workers of any core kind against a control plane of any kind.
pub(super) fn check_version_skew(context: &mut ValidationContext) {
    let (subject, objects) = (context.subject, context.objects);
    let is_control_plane = subject
        .get("metadata.labels")
        .get(label::CONTROL_PLANE)
        .is_some();
    if subject.document.group() != group::CORE || is_control_plane || is_controlled(subject) {
        return;
    }
    let path = if subject.document.has_kind(&Machine::KIND) {
        "spec.version"
    } else {
        "spec.template.spec.version"
    };
    let find_skew = || {
        let worker_version: KubernetesVersion = subject.get_str(path)?.parse().ok()?;
        let cluster = objects.find(&ObjectKey::for_resource::<Cluster>(
            context.namespace(),
            subject.get_str("spec.clusterName")?,
        ))?;
        let control_plane = objects.find(&cluster.get_reference("spec.controlPlaneRef")?)?;
        // A managed service may accept a version without a patch number.
        let control_plane_version = control_plane.get_str("spec.version")?;
        let parsed_version = control_plane_version
            .parse()
            .or_else(|_| format!("{control_plane_version}.0").parse())
            .ok()?;
        let (relation, help) = preflight::find_version_skew(&worker_version, &parsed_version)?;
        let finding = Finding::error(
            VERSION_SKEW,
            format!(
                "workers on {worker_version} are {relation} the control plane's {control_plane_version}"
            ),
        );
        Some(
            finding
                .related(
                    control_plane.locate("spec.version"),
                    "the control plane's version",
                )
                .help(help),
        )
    };
    if let Some(finding) = find_skew() {
        context.report(path, finding);
    }
}
