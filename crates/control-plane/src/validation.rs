//! The validation rules that apply to the control plane of every distribution.

use capyard_api::names::annotation::MEMBER_REMOVED;
use capyard_api::{FieldPath, KubernetesVersion, Machine, Resource};
use capyard_controller_util::validation::check_version;
use capyard_findings::Finding;
use capyard_findings::codes::{QUORUM_AT_RISK, VERSION_SKEW};
use capyard_manifest::ValidationContext;
use capyard_manifest::codes::MISSING_FIELD;

use crate::ControlPlane;
use crate::codes::EVEN_REPLICAS;

const REPLICAS_PATH: &str = "spec.replicas";

/// Validates the replicas, `version` and `maxSurge` of a kind with the v1beta1 contract's layout.
pub fn validate_v1beta1_spec(context: &mut ValidationContext, version: &str) {
    validate_replicas_allowing_even(context);
    check_version(context, "spec.version", version);
    validate_version_upgrade(context);
    validate_max_surge(
        context,
        "spec.rolloutStrategy.rollingUpdate.maxSurge".into(),
        REPLICAS_PATH.into(),
    );
}

/// Rejects an empty infrastructure template reference, for a kind whose schema allows one.
pub fn validate_template_reference<C: ControlPlane>(context: &mut ValidationContext) {
    let path = C::TEMPLATE_FIELD;
    if context.subject.get_reference(path).is_none() {
        let finding = Finding::error(
            MISSING_FIELD,
            format!("`{path}` does not reference a template"),
        );
        context.report(
            path,
            finding.help("set the reference to the template's API group, kind and name"),
        );
    }
}

/// Rejects the manual removal of a deleting Machine's pre-terminate hook, which would delete the
/// instance while it is still an etcd voter.
pub fn validate_hook_removal<C: ControlPlane>(machine: &Machine, context: &mut ValidationContext) {
    let has_hook = |machine: &Machine| machine.metadata.annotation(C::PRE_TERMINATE_HOOK).is_some();
    if !machine.is_deleting()
        || has_hook(machine)
        || machine.metadata.annotation(MEMBER_REMOVED).is_some()
    {
        return;
    }
    // If capyard does not serve the kind, upstream's controller removes its own hook.
    let is_served = context
        .scheme
        .find_definition(&C::KIND.group, &C::KIND.name)
        .is_some();
    let previous = || context.previous()?.parse::<Machine>();
    if is_served && previous().is_some_and(|previous| has_hook(&previous)) {
        let message = format!(
            "{} may still be an etcd member, so removing its hook can destroy quorum",
            machine.display_name()
        );
        let help = format!(
            "run `capyard status` to see what {} waits for; if you have removed the member yourself, first add the \
             annotation {MEMBER_REMOVED}",
            C::KIND
        );
        context.report(
            "metadata.annotations",
            Finding::refusal(QUORUM_AT_RISK, message).help(help),
        );
    }
}

/// Rejects `spec.replicas` below 1. If `is_stacked`, which means that etcd runs on the
/// control-plane Machines, also rejects an even count.
pub fn validate_replicas(context: &mut ValidationContext, is_stacked: bool) {
    match context.subject.get(REPLICAS_PATH).as_i64() {
        Some(..=0) => context.report_invalid(
            REPLICAS_PATH,
            "a control plane needs at least one machine",
            "set spec.replicas to 1, 3 or 5",
        ),
        Some(count) if is_stacked && count % 2 == 0 => {
            let help = format!(
                "use an odd number, such as {}, or an external etcd",
                count.saturating_add(1)
            );
            context.report(
                REPLICAS_PATH,
                Finding::refusal(EVEN_REPLICAS, describe_even_replicas(count)).help(help),
            );
        }
        _ => {}
    }
}

/// Rejects `spec.replicas` below 1, but only warns about an even count. For kinds whose upstream
/// controller accepts an even count, so that existing clusters may have one.
pub fn validate_replicas_allowing_even(context: &mut ValidationContext) {
    validate_replicas(context, false);
    if let Some(count) = context
        .subject
        .get(REPLICAS_PATH)
        .as_i64()
        .filter(|count| *count > 0 && count % 2 == 0)
    {
        context.report(
            REPLICAS_PATH,
            Finding::warning(EVEN_REPLICAS, describe_even_replicas(count))
                .help("use an odd number"),
        );
    }
}

fn describe_even_replicas(count: i64) -> String {
    format!(
        "{count} etcd members tolerate no more failures than {} would",
        count - 1
    )
}

/// Validates that the `maxSurge` at `path` is 1, or 0 with a count of at least 3 at
/// `replicas_path`.
pub fn validate_max_surge(
    context: &mut ValidationContext,
    path: FieldPath,
    replicas_path: FieldPath,
) {
    let value = context.subject.get(&path);
    match value.as_i64().or_else(|| value.as_str()?.parse().ok()) {
        Some(0)
            if context
                .subject
                .get(replicas_path)
                .as_i64()
                .is_some_and(|replicas| replicas < 3) =>
        {
            context.report_invalid(
                path,
                "removing a machine before adding one would lose the quorum",
                "set maxSurge to 1, or use at least 3 replicas",
            );
        }
        Some(0 | 1) => {}
        _ if value.is_null() => {}
        _ => context.report_invalid(
            path,
            format!("maxSurge cannot be {value} for a control plane"),
            "set maxSurge to 0 or 1",
        ),
    }
}

/// Rejects a change of `spec.version` that skips a minor version.
pub fn validate_version_upgrade(context: &mut ValidationContext) {
    const PATH: &str = "spec.version";
    let versions = [context.previous(), Some(context.subject)]
        .map(|object| object?.get_str(PATH)?.parse::<KubernetesVersion>().ok());
    let [Some(from), Some(to)] = versions else {
        return;
    };
    let next_minor = (from.major_minor().0, from.major_minor().1.saturating_add(1));
    if to.major_minor() > next_minor {
        let finding = Finding::refusal(
            VERSION_SKEW,
            format!("an upgrade from {from} to {to} skips a minor version"),
        );
        context.report(
            PATH,
            finding.help(format!(
                "upgrade to v{}.{} first",
                next_minor.0, next_minor.1
            )),
        );
    }
}
