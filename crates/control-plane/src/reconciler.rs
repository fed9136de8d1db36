//! The control-plane controller: it observes the state, calls the planner and applies its action.

use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_api::names::{annotation, label, to_label_value};
use capyard_api::{Cluster, ConditionGate, KubernetesVersion, Machine, Resource};
use capyard_controller_util::cluster::get_endpoint;
use capyard_controller_util::machine_factory::{MachineFactory, ProviderTemplate};
use capyard_controller_util::ownership::set_template_owner;
use capyard_controller_util::{kubeconfig, status_debounce};
use capyard_findings::codes::VERSION_SKEW;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

use crate::etcd_upgrade::check_upgrade_path;
use crate::machine_state::{ControlPlaneMachine, JoinPhase};
use crate::observation::{get_members, list_outdated_fields, list_readiness_gates};
use crate::planner::{ControlPlaneAction, ObservedState};
use crate::scope::{adopt_machines, reconcile_delete, remove_pre_terminate_hook};
use crate::secrets::format_secret_name;
use crate::{
    BootstrapRole, ControlPlane, ControlPlaneScope, ControlPlaneSpec, Distribution, diagnosis,
    expiry, key_provenance, remediation, status,
};

/// The controller of the control-plane kind of the [`Distribution`] `D`.
pub struct ControlPlaneReconciler<D>(pub D);

impl<D: Distribution> Controller for ControlPlaneReconciler<D> {
    type Object = D::ControlPlane;
    type Output = ();

    fn declare_access(&self) -> Access {
        self.0
            .declare_access()
            .manage_providers()
            .manage::<Machine>()
            .patch_status::<Machine>()
            .manage::<Secret>()
            .watch_with_predicate::<Cluster>()
    }

    fn reconcile(
        &self,
        object: &D::ControlPlane,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let cluster = cx.get_owner::<Cluster>(object)?;
        cx.ensure_not_paused(cluster.as_deref(), object)?;
        if object.is_deleting() {
            return reconcile_delete(object, cluster.as_deref(), cx);
        }
        let cluster = cluster.ok_or_else(|| {
            ReconcileError::waiting("a Cluster whose spec.controlPlaneRef names this object")
        })?;
        cx.add_finalizer(object, D::ControlPlane::FINALIZER);
        let scope = ControlPlaneScope::load(object, &cluster, cx)?;
        let desired = object.get_desired_spec();
        let factory = self.build_machine_factory(&scope, &desired);
        adopt_machines(&scope, cx)?;
        for machine in &scope.machines {
            factory.sync_machine(cx, machine)?;
        }
        // A missing template prevents creating and replacing Machines, but must not stop a member
        // removal that is in progress. So the error is returned later.
        let template_result =
            set_template_owner(cx, &cluster, &factory.template.spec.infrastructure_ref);

        key_provenance::reconcile_key_provenance(&scope, cx)?;
        // Keys are generated while the infrastructure is still being provisioned.
        self.0.ensure_secrets(&scope, scope.is_new(), cx)?;
        if !cluster.is_infrastructure_provisioned() {
            return Err(ReconcileError::waiting("the cluster's infrastructure"));
        }
        get_endpoint(&cluster)?;
        let client_ca_name = format_secret_name(&cluster, D::ControlPlane::CLIENT_CA_SUFFIX);
        kubeconfig::ensure_kubeconfig_signed_by(
            cx,
            &cluster,
            object,
            desired.key_algorithm,
            &client_ca_name,
        )?;
        let is_initializing = !scope.is_initialized() && !scope.machines.is_empty();
        // A first Machine that initializes after its hook was removed is about to be terminated.
        // Its cluster does not count, and the next Machine initializes a new one.
        let is_retained = |machine: &Arc<Machine>| {
            !machine.is_deleting()
                || machine
                    .metadata
                    .annotation(D::ControlPlane::PRE_TERMINATE_HOOK)
                    .is_some()
        };
        if is_initializing
            && (cluster.is_control_plane_initialized()
                || (scope.machines.iter().any(is_retained) && self.0.is_initialized(&scope, cx)?))
        {
            cx.set_annotation(object, annotation::INITIALIZED, "");
            return Ok(());
        }
        if cluster.is_deleting() {
            return Ok(());
        }
        expiry::record_expiry_dates(&self.0, &scope, cx)?;
        remediation::move_annotation_to_replacement(&scope, cx);
        let initialization_result = if is_initializing {
            self.0.initialize_cluster(&scope, cx)
        } else {
            Ok(())
        };
        // The planner runs even if initialization fails, so that the first Machine can be replaced.
        match self.reconcile_machines(&scope, &factory, &desired, template_result, cx) {
            result @ (Ok(()) | Err(ReconcileError::Waiting(_))) => {
                initialization_result.and(result)
            }
            error => error,
        }
    }

    fn can_defer_status(&self, stored: &D::ControlPlane, updated: &D::ControlPlane) -> bool {
        status_debounce::is_progress_only(stored, updated)
    }

    fn update_status(
        &self,
        object: &mut D::ControlPlane,
        outcome: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        status::update_status(&self.0, object, outcome, cx)
    }
}

impl<D: Distribution> ControlPlaneReconciler<D> {
    fn reconcile_machines(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        factory: &MachineFactory<D::ControlPlane>,
        desired: &ControlPlaneSpec,
        template_result: Result<(), ReconcileError>,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let replicas = usize::try_from(desired.replicas)
            .ok()
            .filter(|replicas| *replicas > 0)
            .ok_or_else(|| {
                ReconcileError::blocked(
                    INVALID_VALUE,
                    "a control plane needs at least one replica",
                    "set spec.replicas to 1, 3 or 5",
                )
            })?;
        let template_ref = &factory.template.spec.infrastructure_ref;
        for kind in [
            D::BOOTSTRAP_CONFIG_KIND,
            ProviderTemplate::resolve_object_kind(cx, template_ref)?,
        ] {
            factory.delete_orphans(cx, &kind, &scope.machines)?;
        }
        let mut machines = Vec::new();
        for machine in &scope.machines {
            let is_outdated = scope.control_plane.is_rollout_enabled()
                && !list_outdated_fields(&self.0, scope, desired, machine, cx)?.is_empty();
            machines.push(ControlPlaneMachine::new(machine.clone(), is_outdated, cx));
        }
        let members = get_members(&self.0, scope, cx);
        if let Err(error) = &members
            && error.is_incomplete()
        {
            return Err(error.clone());
        }
        let state = ObservedState {
            replicas,
            // With fewer than three replicas, deleting a Machine first would risk the quorum.
            is_surge_enabled: desired.is_surge_enabled || replicas < 3,
            machines: &machines,
            failure_domains: &scope.cluster.status.failure_domains,
            is_initialized: scope.is_initialized(),
            members: members.as_ref().map(Option::as_ref).map_err(Clone::clone),
            readiness_gates: &list_readiness_gates(&self.0, scope.control_plane),
            pre_terminate_hook: D::ControlPlane::PRE_TERMINATE_HOOK,
        };
        let spec_result = template_result.and_then(|()| check_version_skew(scope, desired));
        let action = match state.plan_next_action().map_err(ReconcileError::from) {
            Ok(action) => action,
            Err(blocker @ ReconcileError::Blocked(_)) => return Err(blocker),
            Err(wait) => {
                spec_result?;
                diagnosis::check_blockers(&self.0, scope, &state, cx)?;
                return Err(wait);
            }
        };
        match action {
            ControlPlaneAction::RemoveMember {
                member,
                leader_candidate,
            } => {
                for machine in scope
                    .machines
                    .iter()
                    .filter(|machine| member.belongs_to(machine))
                {
                    cx.set_annotation(machine.as_ref(), annotation::MEMBER_REMOVAL_STARTED, "");
                }
                return self.0.remove_member(scope, member, leader_candidate, cx);
            }
            ControlPlaneAction::RemoveHook(machine) => {
                remove_pre_terminate_hook::<D::ControlPlane>(machine, cx)
            }
            ControlPlaneAction::DisarmStaleAlarms => self.0.disarm_stale_alarms(scope, cx)?,
            // The remaining actions require a spec from which a Machine can be created.
            _ if spec_result.is_err() => return spec_result,
            ControlPlaneAction::CreateMachine {
                role,
                failure_domain,
            } => {
                let etcd_warning = self.check_etcd_upgrade(scope, &state, cx)?;
                if role == BootstrapRole::Join {
                    self.0.prepare_join(
                        scope,
                        machines.iter().any(|machine| machine.is_outdated),
                        cx,
                    )?;
                }
                let infrastructure =
                    ProviderTemplate::load(cx, scope.cluster.namespace(), template_ref)?;
                factory.create_machine(
                    cx,
                    Some(&self.0.build_bootstrap_config(scope, role)),
                    &infrastructure,
                    failure_domain,
                )?;
                record_etcd_warning(scope.control_plane, etcd_warning, cx);
            }
            ControlPlaneAction::DeleteMachine(machine) => {
                // Without surge the Machine is deleted before its replacement is created, so any
                // error that would prevent the replacement from joining must be returned first.
                let is_joined_and_outdated = machines.iter().any(|other| {
                    other.name() == machine.name()
                        && other.is_outdated
                        && other.phase == JoinPhase::Joined
                });
                if !state.is_surge_enabled && is_joined_and_outdated {
                    let etcd_warning = self.check_etcd_upgrade(scope, &state, cx)?;
                    self.0.prepare_join(scope, true, cx)?;
                    record_etcd_warning(scope.control_plane, etcd_warning, cx);
                }
                cx.delete(machine);
            }
            ControlPlaneAction::Remediate(machine) => {
                let is_outdated = machines
                    .iter()
                    .any(|other| other.name() == machine.name() && other.is_outdated);
                remediation::start_remediation(
                    scope,
                    machine,
                    is_outdated,
                    desired.remediation,
                    cx,
                )?;
            }
            ControlPlaneAction::NoOp if scope.is_initialized() => {
                let rollout_result = self.0.finish_rollout(scope, cx);
                diagnosis::check_blockers(&self.0, scope, &state, cx)?;
                rollout_result?;
            }
            ControlPlaneAction::NoOp => {}
        }
        Ok(())
    }

    /// Checks the next step of a rollout against etcd's upgrade path, and returns its warning. A
    /// repair is never checked.
    fn check_etcd_upgrade(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        state: &ObservedState,
        cx: &mut ReconcileContext,
    ) -> Result<Option<String>, ReconcileError> {
        if state.is_rollout_without_repair()
            && let Some(members) = state.get_known_members()
            && let Some(desired) = self.0.get_desired_etcd(scope, cx)?
        {
            return check_upgrade_path(members, &desired).map_err(ReconcileError::Blocked);
        }
        Ok(None)
    }

    fn build_machine_factory<'a>(
        &self,
        scope: &ControlPlaneScope<'a, D::ControlPlane>,
        desired: &'a ControlPlaneSpec,
    ) -> MachineFactory<'a, D::ControlPlane> {
        let mut template = desired.template.clone();
        template.metadata.labels.extend([
            (label::CONTROL_PLANE.into(), String::new()),
            (
                label::CONTROL_PLANE_NAME.into(),
                to_label_value(scope.control_plane.name()),
            ),
        ]);
        template.spec.cluster_name = scope.cluster.name().into();
        let required_types = list_readiness_gates(&self.0, scope.control_plane);
        let gates = &mut template.spec.readiness_gates;
        gates.retain(|gate| !required_types.contains(&gate.condition_type.as_str()));
        let required_gates = required_types.into_iter().map(|name| ConditionGate {
            condition_type: name.into(),
            polarity: None,
        });
        gates.splice(0..0, required_gates);
        MachineFactory {
            owner: scope.control_plane,
            field_manager: D::ControlPlane::FIELD_MANAGER,
            template,
            naming: &desired.naming,
            deletion_hook: Some(D::ControlPlane::PRE_TERMINATE_HOOK),
        }
    }
}

fn record_etcd_warning(
    control_plane: &impl Resource,
    warning: Option<String>,
    cx: &mut ReconcileContext,
) {
    if let Some(message) = warning {
        cx.record_warning_event(control_plane, "EtcdUpgradePath", &message);
    }
}

/// Fails if a Machine with a Node is more than one minor version from the desired version.
/// Admission cannot check this: a second upgrade may be applied before the first has rolled out.
fn check_version_skew<C>(
    scope: &ControlPlaneScope<C>,
    desired: &ControlPlaneSpec,
) -> Result<(), ReconcileError> {
    let parse_version =
        |version: &Option<String>| version.as_deref()?.parse::<KubernetesVersion>().ok();
    let Some(desired_version) = parse_version(&desired.template.spec.version) else {
        return Ok(());
    };
    let joined_machines = scope
        .machines
        .iter()
        .filter(|machine| machine.node_name().is_some());
    for version in joined_machines.filter_map(|machine| parse_version(&machine.spec.version)) {
        if version
            .major_minor()
            .1
            .abs_diff(desired_version.major_minor().1)
            > 1
        {
            let cause = format!(
                "a control-plane machine runs {version}, which is more than one minor version from {desired_version}"
            );
            let fix = "change spec.version by one minor version at a time, and wait for each rollout to finish";
            return Err(ReconcileError::blocked(VERSION_SKEW, cause, fix));
        }
    }
    Ok(())
}
