//! The TalosConfig controller. It writes a Machine's config once, and a MachinePool's whenever it
//! changes.

use capyard_api::builtin::Secret;
use capyard_api::{Cluster, Machine, MachinePool, Resource};
use capyard_controller_util::bootstrap::{
    build_data_secret, find_data_secret, get_owners_allowing_pool, has_bootstrapped_control_plane,
    is_owned_by_pool, parse_machine_version, set_conditions, store_data_secret,
};
use capyard_controller_util::cluster::get_endpoint;
use capyard_controller_util::codes::VERSION_INVALID;
use capyard_manifest::codes::UNSUPPORTED;
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

use crate::api::{TalosConfig, TalosControlPlane};
use crate::codes::TALOS_CONFIG_INVALID;
use crate::config::{Bundle, ConfigInputs, MachineConfig, VersionContract};
use crate::secrets::contract_annotation::TALOS_CONTRACT;
use crate::secrets::{self, bundle};
use crate::validation::explain_unsupported_contract;

pub(crate) struct TalosConfigReconciler;

impl Controller for TalosConfigReconciler {
    type Object = TalosConfig;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
            .manage::<Secret>()
            .watch_with_predicate::<Cluster>()
            .set_as_owner::<Cluster>()
            .read::<Machine>()
            .read::<MachinePool>()
    }

    fn reconcile(
        &self,
        config: &TalosConfig,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Some((machine, cluster)) = get_owners_allowing_pool(config, cx)? else {
            return Ok(());
        };
        // A TalosControlPlane creates the cluster's Secrets itself.
        if cluster
            .spec
            .control_plane_ref
            .as_ref()
            .is_none_or(|reference| reference.kind != TalosControlPlane::KIND.name)
            && machine.is_control_plane()
        {
            let is_new_cluster =
                !has_bootstrapped_control_plane(&cx.list_by_cluster::<Machine>(&cluster)?);
            if is_new_cluster {
                capyard_control_plane::key_provenance::reject_inherited_secrets(
                    &cluster,
                    cluster.as_ref(),
                    cx,
                )?;
            }
            secrets::ensure_secrets(&cluster, &config.spec, is_new_cluster, cx)?;
        }
        let name = get_data_secret_name(config);
        if find_data_secret(config, &name, cx)?.is_some() && !is_owned_by_pool(config) {
            return Ok(());
        }
        if !cluster.is_infrastructure_provisioned() {
            return Err(ReconcileError::waiting("the cluster's infrastructure"));
        }

        let inputs = collect_inputs(config, &machine, &cluster, cx)?;
        let mut secret = build_data_secret(
            config,
            &cluster,
            &name,
            MachineConfig::build(&config.spec, &inputs)?.to_yaml(),
        );
        let contract = if config.spec.is_user_supplied() {
            config.spec.parse_contract()
        } else {
            Some(inputs.contract)
        };
        secret
            .metadata
            .annotations
            .extend(contract.map(|contract| (TALOS_CONTRACT.into(), contract.to_string())));
        store_data_secret(secret, cx)
    }

    fn update_status(
        &self,
        config: &mut TalosConfig,
        outcome: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let name = find_data_secret(config, &get_data_secret_name(config), cx)?;
        set_conditions(config, name.is_some(), outcome, cx);
        if name.is_some() {
            config.status.data_secret_name = name;
            config.status.initialization.data_secret_created = Some(true);
        }
        Ok(())
    }
}

/// Uses the Machine's name, as upstream does. The TalosConfig's name may differ.
fn get_data_secret_name(config: &TalosConfig) -> String {
    format!(
        "{}-bootstrap-data",
        config
            .metadata
            .find_owner(&Machine::KIND)
            .map_or(config.name(), |owner| &owner.name)
    )
}

fn collect_inputs(
    config: &TalosConfig,
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<ConfigInputs, ReconcileError> {
    let spec = &config.spec;
    if is_owned_by_pool(config) && !spec.hostname.source.is_empty() {
        let cause =
            "with hostname.source, every instance of the MachinePool would have the same hostname";
        return Err(ReconcileError::blocked(
            TALOS_CONFIG_INVALID,
            cause,
            "remove spec.hostname",
        ));
    }
    let (bundle, recorded_contract) = if spec.is_user_supplied() {
        (Bundle::default(), VersionContract::MAX_SUPPORTED)
    } else {
        bundle::get_required_bundle(cluster, spec, cx)?
    };
    let contract = if spec.talos_version.is_empty() {
        Some(recorded_contract)
    } else {
        spec.parse_contract()
    };
    let contract = contract.ok_or_else(|| {
        ReconcileError::blocked(
            VERSION_INVALID,
            format!("{:?} is not a Talos version", spec.talos_version),
            "set talosVersion to a version such as v1.12",
        )
    })?;
    let kubernetes_version = parse_machine_version(machine)?;
    if let Some((cause, fix)) =
        explain_unsupported_contract(contract, spec, Some(&kubernetes_version))
            .filter(|_| !spec.is_user_supplied())
    {
        return Err(ReconcileError::blocked(UNSUPPORTED, cause, fix));
    }
    Ok(ConfigInputs {
        cluster_name: cluster.name().into(),
        endpoint: get_endpoint(cluster)?,
        network: cluster.spec.cluster_network.clone(),
        kubernetes_version,
        contract,
        bundle,
        machine_name: machine.name().into(),
        infrastructure_name: machine.spec.infrastructure_ref.name.clone(),
    })
}
