//! Defaulting and validation of the Canonical Kubernetes kinds.

mod unused;

use capyard_api::builtin::Secret;
use capyard_api::{Cluster, FieldPath, KubernetesVersion, MachineDeployment, Resource};
use capyard_control_plane::validation::{validate_template_reference, validate_v1beta1_spec};
use capyard_controller_util::validation::{
    add_version_prefix, find_config_template, validate_flag_name,
};
use capyard_findings::Finding;
use capyard_findings::codes::{NO_CNI, VERSION_SKEW};
use capyard_manifest::codes::{IGNORED_FIELD, INVALID_VALUE, MISSING_FIELD};
use capyard_manifest::{ObjectKey, Scheme, ValidationContext};
use capyard_pki::{Endpoint, Host, ServingNames};
use ipnet::IpNet;

use crate::api::{
    CK8sConfig, CK8sConfigSpec, CK8sConfigTemplate, CK8sControlPlane, CK8sControlPlaneTemplate,
};
use crate::client::get_k8sd_port;
use crate::codes::BOOTSTRAP_CONFIG_INVALID;
use crate::controllers::bootstrap::{RESERVED_SECTIONS, parse_section};
use crate::controllers::in_place::{
    LIFETIME_FORMAT_HELP, REFRESH_ANNOTATION, RELEASE_ANNOTATION, UPGRADE_TO_ANNOTATION,
    parse_lifetime,
};
use crate::controllers::user_config::{MISSING_DATASTORE_SERVERS, check_datastore};
use crate::snap::{self, ConfigError, DQLITE, SecretSettings, Source, UserConfig};
use crate::versions::{self, DqliteSupport};

/// The fields that hold flag maps, which the snap passes to services verbatim.
const FLAG_FIELDS: [&str; 8] = [
    "extraKubeletArgs",
    "extraKubeProxyArgs",
    "extraContainerdArgs",
    "ExtraK8sAPIServerProxyArgs",
    "controlPlane.extraKubeAPIServerArgs",
    "controlPlane.extraKubeControllerManagerArgs",
    "controlPlane.extraKubeSchedulerArgs",
    "controlPlane.ExtraK8sDqliteArgs",
];

pub(crate) fn register(scheme: &mut Scheme) {
    scheme.add_defaulter(apply_defaults);
    scheme.add_validator(validate_control_plane);
    scheme.add_validator(
        capyard_control_plane::validation::validate_hook_removal::<CK8sControlPlane>,
    );
    scheme.add_validator(validate_deployment);
    scheme.add_validator(|template: &CK8sControlPlaneTemplate, context| {
        check_spec(
            context,
            &"spec.template.spec.spec".into(),
            &template.spec.template.spec.spec,
        )
    });
    scheme.add_validator(|template: &CK8sConfigTemplate, context| {
        check_spec(
            context,
            &"spec.template.spec".into(),
            &template.spec.template.spec,
        )
    });
    scheme.add_validator(validate_config);
    scheme.add_contract_validator(validate_annotations);
}

fn apply_defaults(
    CK8sControlPlane { spec, .. }: &mut CK8sControlPlane,
    _: Option<&CK8sControlPlane>,
) {
    spec.replicas.get_or_insert(1);
    add_version_prefix(&mut spec.version);
}

fn validate_control_plane(
    CK8sControlPlane { spec, .. }: &CK8sControlPlane,
    context: &mut ValidationContext,
) {
    validate_v1beta1_spec(context, &spec.version);
    validate_template_reference::<CK8sControlPlane>(context);
    for field in [
        "nodeDrainTimeout",
        "nodeVolumeDetachTimeout",
        "nodeDeletionTimeout",
    ] {
        context.check_duration(FieldPath::from("spec.machineTemplate").key(field));
    }
    for field in ["retryPeriod", "minHealthyPeriod"] {
        context.check_duration(FieldPath::from("spec.remediationStrategy").key(field));
    }

    let base_path = FieldPath::from("spec.spec");
    check_spec(context, &base_path, &spec.spec);
    let release = check_channel(context, "spec.version", &spec.version, &spec.spec);
    unused::check_control_plane_fields(context, &base_path);
    if let Some(user_config) = check_merge(context, &base_path, &spec.spec) {
        unused::check_datastore_fields(
            context,
            &base_path,
            user_config.resolve_datastore(&spec.spec),
        );
        check_datastore_choice(
            context,
            &base_path.join("controlPlane.datastoreType"),
            &spec.spec,
            &user_config,
            release,
        );
    }
}

fn validate_config(config: &CK8sConfig, context: &mut ValidationContext) {
    // A config with a controller was created from a template, which has already been validated.
    if config.metadata.controller().is_none() {
        check_spec(context, &"spec".into(), &config.spec);
    }
}

fn validate_deployment(deployment: &MachineDeployment, context: &mut ValidationContext) {
    let key = find_config_template::<CK8sConfigTemplate>(context.subject);
    let Some(template) = key.and_then(|key| context.objects.find(&key)) else {
        return;
    };
    unused::check_worker_fields(context, template);
    if let Some((template, version)) = template
        .parse::<CK8sConfigTemplate>()
        .zip(deployment.spec.template.spec.version.as_ref())
    {
        check_channel(
            context,
            "spec.template.spec.version",
            version,
            &template.spec.template.spec,
        );
    }
}

/// Validates the in-place operation annotations on a Machine or its owner.
fn validate_annotations(context: &mut ValidationContext) {
    type Validator = fn(&str) -> bool;
    let checks: [(&str, Validator, &str); 2] = [
        (
            UPGRADE_TO_ANNOTATION,
            |value| Source::parse(value).is_some(),
            Source::FORMAT_HELP,
        ),
        (
            REFRESH_ANNOTATION,
            |value| parse_lifetime(value).is_some(),
            LIFETIME_FORMAT_HELP,
        ),
    ];
    for (key, is_valid, help) in checks {
        let path = FieldPath::from("metadata.annotations").key(key);
        if context
            .subject
            .get_str(&path)
            .is_some_and(|text| !is_valid(text))
        {
            context.report(
                path,
                Finding::error(
                    INVALID_VALUE,
                    "the annotation's value has an invalid format",
                )
                .help(help),
            );
        }
    }
}

fn check_spec(context: &mut ValidationContext, base_path: &FieldPath, spec: &CK8sConfigSpec) {
    unused::check_overridden_fields(context, base_path, spec);
    capyard_controller_util::validation::check_jinja(context, base_path);
    for path in FLAG_FIELDS.map(|field| base_path.join(field)) {
        for (name, _) in context.subject.get(&path).as_object().into_iter().flatten() {
            if let Some(finding) = validate_flag_name(name, "--") {
                context.report(path.key(name), finding);
            }
        }
    }
    let mut report_invalid = |path: FieldPath, message: &str, help: &str| {
        context.report(path, Finding::error(INVALID_VALUE, message).help(help))
    };
    if let [_, second, ..] = Source::list_from_spec(spec).as_slice() {
        report_invalid(
            base_path.key(second.kind),
            "only one of channel, revision and localPath may be set",
            "remove all but one of these fields",
        );
    }
    if spec.snapstore_proxy_domain.is_empty() != spec.snapstore_proxy_id.is_empty() {
        report_invalid(
            base_path.key("snapstoreProxyDomain"),
            "a store proxy needs both its domain and its ID",
            "set snapstoreProxyDomain and snapstoreProxyId",
        );
    }
    let address = &spec.control_plane.microcluster_address;
    if !address.is_empty()
        && !address.contains("{{")
        && address.parse::<IpNet>().is_err()
        && !matches!(address.parse(), Ok(Host::Address(_)))
    {
        report_invalid(
            base_path.join("controlPlane.microclusterAddress"),
            "microclusterAddress is neither an IP address nor a CIDR",
            "set microclusterAddress in the format 10.0.0.0/24, and set the port in microclusterPort",
        );
    }
    for (name, text) in &spec.additional_user_data {
        let path = base_path.key("additionalUserData").key(name);
        if RESERVED_SECTIONS.contains(&name.as_str()) {
            let help = "use bootCommands, preRunCommands, postRunCommands or files";
            context.warn_if_ignored(path, &format!("additionalUserData cannot set {name}"), help);
        } else if parse_section(text).is_none() {
            context.report(
                path,
                Finding::error(
                    INVALID_VALUE,
                    "the additionalUserData section is not valid YAML",
                )
                .help("set the value to the YAML content of that cloud-config section"),
            );
        }
    }
    let files = spec
        .files
        .iter()
        .enumerate()
        .map(|(index, file)| (base_path.key("files").index(index), &file.content_from));
    for (path, source) in files.chain([(
        base_path.key("bootstrapConfig"),
        &spec.bootstrap_config.content_from,
    )]) {
        if let Some(source) = source {
            context.require_secret_key(
                path.join("contentFrom.secret.name"),
                &source.secret.name,
                &source.secret.key,
            );
        }
    }
}

/// Warns if the snap's version differs from `version` or is unknown. Returns the minor version that
/// machines will install, or `None` if `version` is invalid.
fn check_channel(
    context: &mut ValidationContext,
    path: &str,
    version: &str,
    spec: &CK8sConfigSpec,
) -> Option<(u64, u64)> {
    let requested_version = version.parse::<KubernetesVersion>().ok()?;
    let upgraded_source = context.previous().and_then(|previous| {
        Source::parse(
            previous.get_str(FieldPath::from("metadata.annotations").key(RELEASE_ANNOTATION))?,
        )
    });
    if let Some(source) = upgraded_source.filter(|source| {
        source
            .minor_version()
            .is_some_and(|release| release < requested_version.major_minor())
    }) {
        let finding = Finding::warning(
            VERSION_SKEW,
            format!(
                "new machines install {source}, from the last in-place upgrade, and not {requested_version}"
            ),
        );
        context.report(
            path,
            finding.help(format!(
                "remove the annotation {RELEASE_ANNOTATION} from this object"
            )),
        );
    }
    if let Some(config_version) = spec
        .version
        .parse::<KubernetesVersion>()
        .ok()
        .filter(|parsed| parsed.major_minor() != requested_version.major_minor())
    {
        let finding = Finding::warning(
            VERSION_SKEW,
            format!(
                "the config's version is {config_version}, but {requested_version} takes precedence"
            ),
        );
        context.report(path, finding.help("remove the config's version"));
    }
    let (major, minor) = Source::list_from_spec(spec)
        .first()
        .and_then(Source::minor_version)
        .unwrap_or(requested_version.major_minor());
    if let Some(finding) = versions::check_version((major, minor)) {
        context.report(path, finding);
    }
    if (major, minor) != requested_version.major_minor() {
        let finding = Finding::warning(
            VERSION_SKEW,
            format!(
                "the snap's channel installs Kubernetes {major}.{minor}, and not {requested_version}"
            ),
        );
        context.report(
            path,
            finding.help("change the version and the channel together, or remove the channel"),
        );
    }
    Some((major, minor))
}

/// Merges the user's config as the controller does, and reports errors. Returns `None` if the
/// config is in a Secret or is invalid.
fn check_merge(
    context: &mut ValidationContext,
    base_path: &FieldPath,
    spec: &CK8sConfigSpec,
) -> Option<UserConfig> {
    let bootstrap_config = &spec.bootstrap_config;
    if bootstrap_config.content.is_empty() && bootstrap_config.content_from.is_some() {
        return None;
    }
    let path = if bootstrap_config.content.is_empty() {
        base_path.key("initConfig")
    } else {
        base_path.join("bootstrapConfig.content")
    };
    let cluster = context
        .objects
        .find_referring_cluster(&context.subject.document.key())
        .and_then(|object| object.parse::<Cluster>());
    let has_ca = |cluster: &Cluster| {
        context
            .objects
            .find(&ObjectKey::for_resource::<Secret>(
                context.namespace(),
                &format!("{}-ca", cluster.name()),
            ))
            .is_some()
    };
    // A CA that capyard has yet to generate differs from any CA in the user's config.
    let secret_settings = SecretSettings::from_iter(
        cluster
            .as_ref()
            .filter(|cluster| !has_ca(cluster))
            .map(|_| ("ca-crt".into(), "generated".into())),
    );
    let network = cluster.unwrap_or_default().spec.cluster_network;
    let names = ServingNames::from_endpoint(&Endpoint::new("placeholder", 1).ok()?);

    match UserConfig::parse(&bootstrap_config.content).and_then(|user_config| {
        Ok((
            snap::build_bootstrap_config(spec, &user_config, &network, &names, secret_settings)?,
            user_config,
        ))
    }) {
        Ok((merged, user_config)) => {
            if merged["cluster-config"]["network"]["enabled"].is_null() {
                let finding = Finding::warning(
                    NO_CNI,
                    "with a bootstrapConfig, the snap's network feature is disabled by default",
                );
                context.report(
                    path,
                    finding.help("set cluster-config.network.enabled to true, or to false if you install a CNI"),
                );
            }
            Some(user_config)
        }
        Err(ConfigError { cause, fix }) => {
            context.report(
                path,
                Finding::error(BOOTSTRAP_CONFIG_INVALID, cause).help(fix),
            );
            None
        }
    }
}

fn check_datastore_choice(
    context: &mut ValidationContext,
    base_path: &FieldPath,
    spec: &CK8sConfigSpec,
    user_config: &UserConfig,
    release: Option<(u64, u64)>,
) {
    let settings = &spec.control_plane;
    let datastore = user_config.resolve_datastore(spec);
    const DQLITE_HELP: &str = "use etcd for a new cluster. A cluster's datastore cannot be changed";
    if let Some((major, minor)) = release.filter(|_| datastore == DQLITE) {
        let finding = match versions::get_dqlite_support((major, minor)) {
            DqliteSupport::Supported => None,
            DqliteSupport::Deprecated => Some(Finding::warning(
                VERSION_SKEW,
                format!("{major}.{minor} is the last release with dqlite"),
            )),
            DqliteSupport::Removed => Some(Finding::error(
                INVALID_VALUE,
                format!("Canonical Kubernetes {major}.{minor} has no dqlite"),
            )),
        };
        if let Some(finding) = finding {
            context.report(base_path, finding.help(DQLITE_HELP));
        }
    }
    if check_datastore(spec, user_config).is_err() {
        context.report(
            base_path,
            Finding::error(MISSING_FIELD, MISSING_DATASTORE_SERVERS.0)
                .help(MISSING_DATASTORE_SERVERS.1),
        );
    }
    if datastore == "etcd"
        && [settings.etcd_port, settings.etcd_peer_port].contains(&get_k8sd_port(spec).into())
    {
        context.report(
            base_path,
            Finding::error(
                INVALID_VALUE,
                format!("etcd and k8sd would both listen on {}", get_k8sd_port(spec)),
            )
            .help("set etcdPort, etcdPeerPort and microclusterPort to different ports"),
        );
    }
    let previous = context
        .previous()
        .and_then(|previous| previous.parse::<CK8sControlPlane>())
        .filter(|previous| previous.status.initialized);
    let previous_datastore = previous.and_then(|previous| {
        Some(
            UserConfig::parse(&previous.spec.spec.bootstrap_config.content)
                .ok()?
                .resolve_datastore(&previous.spec.spec)
                .to_owned(),
        )
    });
    if previous_datastore.is_some_and(|previous_datastore| previous_datastore != datastore) {
        context.report(
            base_path,
            Finding::warning(
                IGNORED_FIELD,
                "the datastore of a running cluster cannot change; this edit only replaces its machines",
            )
            .help("create a new cluster"),
        );
    }
}
