//! TalosConfig and TalosConfigTemplate.

use capyard_api::conditions::legacy::update_legacy_conditions;
use capyard_api::conditions::names::{DATA_SECRET_AVAILABLE, READY};
use capyard_api::conversion::ConversionRule;
use capyard_api::crd::CrdDefinition;
use capyard_api::names::group;
use capyard_api::{
    AnyJson, Conditions, ConfigInitialization, Deprecated, LegacyStatus, ObjectMeta, model,
    resource,
};
use serde_json::json;

/// The bootstrap configuration from which one machine's Talos config is generated.
#[model]
pub struct TalosConfig {
    pub metadata: ObjectMeta,
    pub spec: TalosConfigSpec,
    pub status: TalosConfigStatus,
}
resource!(
    TalosConfig,
    group::BOOTSTRAP,
    "v1beta1",
    "talosconfigs",
    reconciled,
    derive_v1alpha3_status
);

impl TalosConfig {
    /// Returns the CRD definition, with its versions and printer columns.
    pub fn definition() -> CrdDefinition {
        let talos_config_schema = json!({ "type": "string", "description": "Ignored: it would hold a private key. Run `capyard talosconfig`." });
        let status = [
            ConversionRule::moved("conditions", "deprecated.v1beta1.conditions"),
            ConversionRule::moved("failureMessage", "deprecated.v1beta1.failureMessage"),
            ConversionRule::moved("failureReason", "deprecated.v1beta1.failureReason"),
            ConversionRule::moved("ready", "initialization.dataSecretCreated"),
            ConversionRule::moved("v1beta2Status.conditions", "conditions"),
            ConversionRule::dropped("talosConfig", talos_config_schema, None),
        ];
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1alpha3", vec![ConversionRule::nested("status", status)])
            .cluster_column()
            .string_column(
                "Data secret created",
                ".status.initialization.dataSecretCreated",
            )
    }
}

fn derive_v1alpha3_status(TalosConfig { status, .. }: &mut TalosConfig) {
    let mappings = [
        (READY, &[READY][..]),
        (DATA_SECRET_AVAILABLE, &[DATA_SECRET_AVAILABLE]),
    ];
    update_legacy_conditions(
        &mut status.deprecated.v1beta1.conditions,
        &status.conditions,
        &mappings,
    );
}

/// The template for the TalosConfig of each Machine in a MachineSet.
#[model]
pub struct TalosConfigTemplate {
    pub metadata: ObjectMeta,
    pub spec: TalosConfigTemplateSpec,
}
resource!(
    TalosConfigTemplate,
    group::BOOTSTRAP,
    "v1beta1",
    "talosconfigtemplates"
);

impl TalosConfigTemplate {
    /// Returns the CRD definition, with its versions and printer columns.
    pub fn definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1alpha3", Vec::new())
            .with_empty_status()
    }
}

/// The desired state of a TalosConfigTemplate.
#[model]
pub struct TalosConfigTemplateSpec {
    #[field(required)]
    pub template: TalosConfigResource,
}

/// The template for each TalosConfig.
#[model]
pub struct TalosConfigResource {
    pub spec: TalosConfigSpec,
}

/// The machine config to generate, and the patches to apply to it.
#[model]
pub struct TalosConfigSpec {
    /// The machine type: controlplane, worker, or init for a control-plane machine that bootstraps
    /// etcd itself. With none, `data` is used instead of a generated config.
    #[field(required)]
    pub generate_type: String,
    /// The Talos version that the config is generated for, such as v1.12. It must not be newer than
    /// the machine's image.
    pub talos_version: String,
    /// A complete machine config. Used only if generateType is none.
    pub data: String,
    /// RFC 6902 operations, applied before strategicPatches. They require a single-document config,
    /// which means Talos 1.11 or older.
    pub config_patches: Vec<ConfigPatch>,
    /// Strategic merge patches, applied in order.
    pub strategic_patches: Vec<String>,
    pub hostname: Hostname,
}

/// One RFC 6902 operation.
#[model]
pub struct ConfigPatch {
    /// The operation: add, remove or replace.
    #[field(required)]
    pub op: String,
    /// The JSON pointer of the field, such as /machine/kubelet/extraArgs.
    #[field(required)]
    pub path: String,
    /// The value for an add or replace operation.
    pub value: Option<AnyJson>,
}

/// The source of the hostname. By default the platform or DHCP supplies it.
#[model]
pub struct Hostname {
    /// The object whose name becomes the hostname: MachineName or InfrastructureName.
    pub source: String,
}

/// The observed state of a TalosConfig.
#[model]
pub struct TalosConfigStatus {
    pub conditions: Conditions,
    pub initialization: ConfigInitialization,
    /// The Secret that holds the bootstrap data.
    #[field(len = 1..=253)]
    pub data_secret_name: Option<String>,
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    pub deprecated: Deprecated<LegacyStatus>,
}
