//! Validates `talosVersion` against the table of releases, the config and the Kubernetes version.
//! No fix leads back to an earlier finding.

use capyard_api::{FieldPath, KubernetesVersion};
use capyard_findings::Finding;
use capyard_findings::codes::VERSION_SKEW;
use capyard_manifest::ValidationContext;
use capyard_manifest::codes::INVALID_VALUE;

use crate::api::TalosConfigSpec;
use crate::codes::{TALOS_CONFIG_INVALID, TALOS_VERSION_UNKNOWN, TALOS_VERSION_UNSET};
use crate::config::{ConfigInputs, MachineConfig, RELEASES, VersionContract};

fn runs_kubernetes(contract: VersionContract, version: &KubernetesVersion) -> bool {
    contract
        .get_kubernetes_minors()
        .contains(&version.major_minor().1)
}

fn is_valid_for(spec: &TalosConfigSpec, contract: VersionContract) -> bool {
    MachineConfig::build(spec, &ConfigInputs::build_sample(contract)).is_ok()
}

/// Returns the known contract that a fix recommends. In order of priority, it runs
/// `kubernetes_version`, `spec` is valid for it, and it is near to `target`.
fn recommend_contract(
    target: VersionContract,
    spec: &TalosConfigSpec,
    kubernetes_version: Option<&KubernetesVersion>,
) -> VersionContract {
    let target = target.clamp_to_supported();
    let mut contracts = Vec::from_iter(RELEASES.iter().map(|release| release.contract));
    contracts.retain(|contract| {
        kubernetes_version.is_none_or(|version| runs_kubernetes(*contract, version))
    });
    contracts.sort_by_key(|contract| contract.1.abs_diff(target.1));
    let valid_contract = contracts
        .iter()
        .find(|contract| is_valid_for(spec, **contract));
    *valid_contract.or(contracts.first()).unwrap_or(&target)
}

/// Returns the cause and the fix if `contract` is too old to generate a config for.
pub(crate) fn explain_unsupported_contract(
    contract: VersionContract,
    spec: &TalosConfigSpec,
    kubernetes_version: Option<&KubernetesVersion>,
) -> Option<(String, String)> {
    if contract >= VersionContract::MIN_SUPPORTED {
        return None;
    }
    let cause = format!(
        "capyard writes configs for Talos {} and newer, and not for {contract}",
        VersionContract::MIN_SUPPORTED
    );
    let recommended = recommend_contract(contract, spec, kubernetes_version);
    Some((
        cause,
        format!("set talosVersion to {recommended}; the image must be that version or newer"),
    ))
}

pub(super) fn validate_talos_version(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
    spec: &TalosConfigSpec,
    kubernetes_version: Option<&KubernetesVersion>,
) {
    const NEWEST: VersionContract = VersionContract::MAX_SUPPORTED;
    if spec.is_user_supplied() {
        return;
    }
    let path = spec_path.key("talosVersion");
    let finding = match spec.parse_contract() {
        Some(contract) if contract.is_newer_than_known() => {
            let message = format!(
                "the newest Talos release that capyard knows is {NEWEST}, so it writes that config for {contract}"
            );
            let help = "upgrade capyard to get this release's defaults; a newer image accepts the older config";
            return context.report(
                path,
                Finding::warning(TALOS_VERSION_UNKNOWN, message).help(help),
            );
        }
        Some(contract) => {
            if let Some((cause, fix)) =
                explain_unsupported_contract(contract, spec, kubernetes_version)
            {
                context.report_unsupported(path, &cause, &fix);
            }
            return;
        }
        None if spec.talos_version.is_empty() => Finding::warning(
            TALOS_VERSION_UNSET,
            format!(
                "with no talosVersion, a new cluster gets configs for up to {NEWEST}, which an older image rejects"
            ),
        ),
        None => Finding::error(INVALID_VALUE, "talosVersion is not a Talos version"),
    };
    let recommended = recommend_contract(NEWEST, spec, kubernetes_version);
    let help = format!(
        "set talosVersion to {recommended}, or to the release on the image if that is older"
    );
    context.report(path, finding.help(help));
}

/// Parses `talosVersion`, unless it is older than every supported release.
fn parse_supported_contract(spec: &TalosConfigSpec) -> Option<VersionContract> {
    spec.parse_contract()
        .filter(|contract| *contract >= VersionContract::MIN_SUPPORTED)
}

/// Reports keys that are newer than `talosVersion`. Only a warning, because the image may be newer
/// too.
pub(super) fn validate_key_versions(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
    spec: &TalosConfigSpec,
    config: &MachineConfig,
) {
    if let Some(contract) = parse_supported_contract(spec)
        && let Some((min_version, key)) = config.find_newest_key()
        && min_version > contract
    {
        let message = format!(
            "`{key}` requires Talos {min_version}, so an image of {contract} rejects this config"
        );
        let help = format!("remove `{key}`, unless the image is {min_version} or newer");
        context.report(
            spec_path.key("talosVersion"),
            Finding::warning(TALOS_CONFIG_INVALID, message).help(help),
        );
    }
}

pub(super) fn validate_kubernetes_version(
    context: &mut ValidationContext,
    path: &str,
    version: &str,
    spec: &TalosConfigSpec,
) {
    let Some((contract, version)) =
        parse_supported_contract(spec).zip(version.parse::<KubernetesVersion>().ok())
    else {
        return;
    };
    let (min_minor, max_minor) = contract.get_kubernetes_minors().into_inner();
    let minor = version.major_minor().1;
    // A release newer than the table probably runs newer versions of Kubernetes too.
    if runs_kubernetes(contract, &version) || (contract.is_newer_than_known() && minor > max_minor)
    {
        return;
    }
    let message = format!(
        "Talos {} supports Kubernetes 1.{min_minor} to 1.{max_minor}, not {version}",
        contract.clamp_to_supported()
    );
    let mut help = format!("use Kubernetes v1.{}", minor.clamp(min_minor, max_minor));
    let recommended = recommend_contract(contract, spec, Some(&version));
    if runs_kubernetes(recommended, &version) {
        help += &format!("; or set talosVersion to {recommended}, with an image of that release");
        if !is_valid_for(spec, recommended) {
            help += " and patches for its config format";
        }
    }
    context.report(path, Finding::warning(VERSION_SKEW, message).help(help));
}
