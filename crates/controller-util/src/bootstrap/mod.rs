//! Shared logic of bootstrap config controllers. A Machine's bootstrap data is written once, and a
//! MachinePool's is kept up to date.

pub mod cloud_config;
pub mod init_lock;
pub mod jinja;

use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_api::conditions::ConditionSummary;
use capyard_api::conditions::names::{self, reason};
use capyard_api::names::secret;
use capyard_api::{
    Cluster, Condition, HasConditions, KubernetesVersion, Machine, MachinePool, ObjectMeta,
    Resource,
};
use capyard_manifest::codes::UNSUPPORTED;
use capyard_runtime::{ReconcileContext, ReconcileError, ReconcileResult};

use crate::codes::{NAME_TAKEN, VERSION_INVALID};
use crate::secrets::build_secret_metadata;

type Owners = (Arc<Machine>, Arc<Cluster>);

/// Returns the Machine and Cluster of `config`, or `None` if the config or Machine is being
/// deleted. Blocks if a MachinePool owns `config`.
pub fn get_owners(
    config: &impl Resource,
    cx: &mut ReconcileContext,
) -> Result<Option<Owners>, ReconcileError> {
    if is_owned_by_pool(config) {
        let cause = format!(
            "a {} bootstraps a single Machine, so a MachinePool cannot use it",
            config.kind()
        );
        return Err(ReconcileError::blocked(
            UNSUPPORTED,
            cause,
            "use a MachineDeployment",
        ));
    }
    get_owners_allowing_pool(config, cx)
}

/// Returns whether a MachinePool owns `config`. All of the pool's instances then boot from it, so
/// its data must be kept up to date.
pub fn is_owned_by_pool(config: &impl Resource) -> bool {
    config.meta().find_owner(&MachinePool::KIND).is_some()
}

/// Like [`get_owners`], but for a MachinePool returns a synthetic Machine that represents any
/// future instance of the pool.
pub fn get_owners_allowing_pool(
    config: &impl Resource,
    cx: &mut ReconcileContext,
) -> Result<Option<Owners>, ReconcileError> {
    let cluster = cx.get_cluster_by_label(config)?;
    cx.ensure_not_paused(cluster.as_deref(), config)?;
    let to_synthetic_machine = |pool: Arc<MachinePool>| {
        let metadata = ObjectMeta {
            labels: Default::default(),
            ..pool.metadata.clone()
        };
        Arc::new(Machine {
            metadata,
            spec: pool.spec.template.spec.clone(),
            ..Machine::default()
        })
    };
    let machine = cx.get_owner::<Machine>(config)?.or(cx
        .get_owner::<MachinePool>(config)?
        .map(to_synthetic_machine));
    let machine =
        machine.ok_or_else(|| ReconcileError::waiting("a Machine that refers to this object"))?;
    let cluster = cx.get_required::<Cluster>(config.namespace(), &machine.spec.cluster_name)?;
    Ok((!config.is_deleting() && !machine.is_deleting()).then_some((machine, cluster)))
}

/// Returns whether any control-plane Machine in `machines` has bootstrap data. Unlike the Cluster's
/// status, which a move loses, that proves that initialization has started and that the cluster's
/// keys are in use.
pub fn has_bootstrapped_control_plane(machines: &[Arc<Machine>]) -> bool {
    machines.iter().any(|machine| {
        machine.is_control_plane() && machine.spec.bootstrap.data_secret_name.is_some()
    })
}

/// Returns the name of the Secret with the bootstrap data of `config`, or `None` if it does not
/// exist yet. `name` is the name that a new Secret would get. Blocks if another Secret has it.
pub fn find_data_secret(
    config: &impl Resource,
    name: &str,
    cx: &mut ReconcileContext,
) -> Result<Option<String>, ReconcileError> {
    if let Some(secret_name) = cx
        .get_owner::<Machine>(config)?
        .and_then(|machine| machine.spec.bootstrap.data_secret_name.clone())
    {
        return Ok(Some(secret_name));
    }
    // The pool's `dataSecretName` survives a restore, which changes the owner's UID.
    let pool = if is_owned_by_pool(config) {
        cx.get_owner::<MachinePool>(config)?
    } else {
        None
    };
    let is_recorded_by_pool = pool.is_some_and(|pool| {
        pool.spec
            .template
            .spec
            .bootstrap
            .data_secret_name
            .as_deref()
            == Some(name)
    });
    match cx.get_metadata::<Secret>(config.namespace(), name)? {
        Some(secret)
            if is_recorded_by_pool
                || secret
                    .metadata
                    .controller()
                    .is_some_and(|owner| owner.uid == config.meta().uid) =>
        {
            Ok(Some(name.into()))
        }
        // The Secret may belong to a deleted config, with an expired token or another cluster's
        // keys.
        Some(secret) => {
            let cause = format!(
                "{} exists and is not this {}'s bootstrap data",
                secret.display_name(),
                config.kind()
            );
            Err(ReconcileError::blocked(
                NAME_TAKEN,
                cause,
                "delete that Secret, or rename this bootstrap config",
            ))
        }
        None => Ok(None),
    }
}

/// Builds the bootstrap data Secret `name`, controlled by `config`, with `data` as its value.
pub fn build_data_secret(
    config: &impl Resource,
    cluster: &Cluster,
    name: &str,
    data: String,
) -> Secret {
    let mut metadata = build_secret_metadata(cluster, name, config);
    for owner in &mut metadata.owner_references {
        owner.block_owner_deletion = None;
    }
    Secret::new(metadata).with_data(secret::VALUE, data)
}

/// Creates `secret`, or updates its data, owners and annotations if it exists.
pub fn store_data_secret(secret: Secret, cx: &mut ReconcileContext) -> Result<(), ReconcileError> {
    match cx.get::<Secret>(secret.namespace(), secret.name())? {
        Some(stored) => cx.patch(stored.as_ref(), |stored| {
            stored.data = secret.data;
            for owner in secret.metadata.owner_references {
                stored.metadata.set_owner(owner);
            }
            stored
                .metadata
                .annotations
                .extend(secret.metadata.annotations);
        }),
        None => cx.create(&secret),
    }
    Ok(())
}

/// Sets `DataSecretAvailable` and `Ready` on `config`. Unless it `has_data`, their message is the
/// error in `outcome`.
pub fn set_conditions(
    config: &mut impl HasConditions,
    has_data: bool,
    outcome: &ReconcileResult,
    cx: &ReconcileContext,
) {
    let message = outcome
        .as_ref()
        .err()
        .filter(|_| !has_data)
        .map(ReconcileError::to_string)
        .unwrap_or_default();
    cx.set_condition(
        config,
        Condition::from_bool(names::DATA_SECRET_AVAILABLE, has_data, reason::AVAILABLE)
            .with_message(message),
    );
    let mut summary = ConditionSummary::default();
    summary.add_conditions(config.conditions(), &[names::DATA_SECRET_AVAILABLE]);
    cx.set_condition(config, summary.into_condition(names::READY, reason::READY));
}

/// Parses the `spec.version` of `machine`. Blocks if it is missing or invalid.
pub fn parse_machine_version(machine: &Machine) -> Result<KubernetesVersion, ReconcileError> {
    machine
        .spec
        .version
        .as_deref()
        .unwrap_or_default()
        .parse()
        .map_err(|error| {
            let cause = format!("the spec.version of {}: {error}", machine.display_name());
            ReconcileError::blocked(
                VERSION_INVALID,
                cause,
                "set spec.version to a Kubernetes version such as v1.34.0",
            )
        })
}
