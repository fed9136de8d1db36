//! KubeadmConfig and KubeadmConfigTemplate.

pub use capyard_api::ConfigInitialization;
use capyard_api::conditions::legacy::{LegacyConditionMapping, update_legacy_conditions};
use capyard_api::conditions::names::{CERTIFICATES_AVAILABLE, DATA_SECRET_AVAILABLE, READY};
use capyard_api::crd::CrdDefinition;
use capyard_api::names::group;
use capyard_api::{
    Conditions, Deprecated, LegacyStatus, ObjectMeta, TemplateSpec, model, resource,
};

use super::{
    ClusterConfiguration, DiskSetup, File, InitConfiguration, JoinConfiguration, Ntp, User,
};

/// The bootstrap configuration with which kubeadm turns one machine into a Node.
#[model]
pub struct KubeadmConfig {
    pub metadata: ObjectMeta,
    pub spec: KubeadmConfigSpec,
    pub status: KubeadmConfigStatus,
}

resource!(
    KubeadmConfig,
    group::BOOTSTRAP,
    "v1beta2",
    "kubeadmconfigs",
    reconciled,
    derive_v1beta1_status
);

impl KubeadmConfig {
    /// Returns the CRD definition, with its versions and printer columns.
    pub fn definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1beta1", super::v1beta1::build_config_rules())
            .cluster_column()
            .string_column(
                "Data secret created",
                ".status.initialization.dataSecretCreated",
            )
    }
}

/// The template for the KubeadmConfig of each Machine in a MachineSet.
#[model]
pub struct KubeadmConfigTemplate {
    pub metadata: ObjectMeta,
    pub spec: TemplateSpec<KubeadmConfigSpec>,
}

resource!(
    KubeadmConfigTemplate,
    group::BOOTSTRAP,
    "v1beta2",
    "kubeadmconfigtemplates"
);

impl KubeadmConfigTemplate {
    /// Returns the CRD definition, with its versions and printer columns.
    pub fn definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1beta1", super::v1beta1::build_config_template_rules())
            .string_column(
                "Cluster",
                r#".metadata.ownerReferences[?(@.kind=="Cluster")].name"#,
            )
    }
}

/// kubeadm's configuration, and the files, users and commands of the machine's first boot.
#[model(non_empty)]
pub struct KubeadmConfigSpec {
    pub cluster_configuration: ClusterConfiguration,
    pub init_configuration: InitConfiguration,
    pub join_configuration: JoinConfiguration,
    /// Files to write before any command runs.
    #[field(items = 1..=200)]
    pub files: Vec<File>,
    pub disk_setup: DiskSetup,
    /// File systems to mount, each as the fields of a line of /etc/fstab.
    #[field(items = 1..=100)]
    pub mounts: Vec<Mount>,
    /// Commands to run early in every boot, as cloud-init's bootcmd.
    #[field(items = 1..=1000, each = 1..=10240)]
    pub boot_commands: Vec<String>,
    /// Commands to run before kubeadm.
    #[field(items = 1..=1000, each = 1..=10240)]
    pub pre_kubeadm_commands: Vec<String>,
    /// Commands to run after kubeadm.
    #[field(items = 1..=1000, each = 1..=10240)]
    pub post_kubeadm_commands: Vec<String>,
    /// Users to create.
    #[field(items = 1..=100)]
    pub users: Vec<User>,
    pub ntp: Ntp,
    /// The format of the bootstrap data. The default is cloud-config.
    pub format: Option<Format>,
    /// kubeadm's log level.
    pub verbosity: Option<i32>,
    pub ignition: Ignition,
}

#[derive(
    Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
pub struct Mount(
    #[schemars(length(min = 1, max = 100), inner(length(min = 1, max = 512)))] pub Vec<String>,
);

/// The format of the bootstrap data.
#[model]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    CloudConfig,
    Ignition,
}

/// Settings for the ignition format.
#[model(non_empty)]
pub struct Ignition {
    pub container_linux_config: ContainerLinuxConfig,
}

/// A Container Linux Config to merge into the generated one.
#[model(non_empty)]
pub struct ContainerLinuxConfig {
    /// The config, as YAML.
    #[field(len = 1..=32768)]
    pub additional_config: Option<String>,
    /// Whether warnings about the config are treated as errors.
    pub strict: Option<bool>,
}

/// The observed state of a KubeadmConfig.
#[model(non_empty)]
pub struct KubeadmConfigStatus {
    pub conditions: Conditions,
    pub initialization: ConfigInitialization,
    /// The Secret that holds the bootstrap data.
    #[field(len = 1..=253)]
    pub data_secret_name: Option<String>,
    /// The generation of the spec that this status describes.
    #[field(range = 1..)]
    pub observed_generation: i64,
    pub deprecated: Deprecated<LegacyStatus>,
}

fn derive_v1beta1_status(KubeadmConfig { status, .. }: &mut KubeadmConfig) {
    const MAPPINGS: &[LegacyConditionMapping] = &[
        (READY, &[READY]),
        (CERTIFICATES_AVAILABLE, &[CERTIFICATES_AVAILABLE]),
        (DATA_SECRET_AVAILABLE, &[DATA_SECRET_AVAILABLE]),
    ];
    update_legacy_conditions(
        &mut status.deprecated.v1beta1.conditions,
        &status.conditions,
        MAPPINGS,
    );
}
