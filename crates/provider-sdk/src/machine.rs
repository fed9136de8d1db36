//! The generic InfraMachine reconciler, and the trait through which a provider extends it.

use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_api::conditions::names::{API_SERVER_POD_HEALTHY, INFRASTRUCTURE_READY, reason};
use capyard_api::names::{annotation, secret};
use capyard_api::{Cluster, HasConditions, KubernetesVersion, Machine, MachineAddress, Resource};
use capyard_controller_util::bootstrap::parse_machine_version;
use capyard_findings::Blocker;
use capyard_findings::codes::SECRET_KEY_MISSING;
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

use crate::codes::{MACHINE_LOST, MACHINE_OFF};
use crate::finalizers::{ensure_finalizer_and_owner_id, finalize};
use crate::readiness::{build_ready_condition, should_stay_ready};

/// An existing VM or server.
#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    /// The value for `spec.providerID` of the InfraMachine and the Node.
    pub provider_id: String,
    /// The instance's IP addresses and DNS names.
    pub addresses: Vec<MachineAddress>,
    /// Why the instance is not ready, for example because it is still bootstrapping. A blocker here
    /// marks the machine as failed, unless its code is `machine-off` or is transient.
    pub not_ready_reason: Option<ReconcileError>,
}

/// The owners of the instance that is being reconciled.
pub struct MachineScope<'a> {
    /// The InfraMachine's owner ID. See [`crate::get_owner_id`].
    pub owner_id: &'a str,
    /// The Machine that owns the InfraMachine.
    pub machine: &'a Machine,
    /// The Cluster that `machine` belongs to.
    pub cluster: &'a Cluster,
}

impl MachineScope<'_> {
    /// Parses the Machine's `spec.version`.
    pub fn parse_kubernetes_version(&self) -> Result<KubernetesVersion, ReconcileError> {
        parse_machine_version(self.machine)
    }
}

/// The Secret with the data that configures an instance as a Node on its first boot.
pub struct BootstrapData(Arc<Secret>);

impl BootstrapData {
    /// The payload under the key `value`, or an empty slice if the key is absent.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.get_bytes(secret::VALUE).unwrap_or_default()
    }

    /// The payload's format, such as `cloud-config` (the default) or `ignition`.
    pub fn format(&self) -> &str {
        self.0.get_str(secret::FORMAT).unwrap_or("cloud-config")
    }

    /// Returns whether the machine also accepts the payload gzipped and base64-encoded.
    pub fn accepts_gzip(&self, cx: &ReconcileContext) -> bool {
        cx.scheme().extensions.accepts_gzip(&self.0.metadata)
    }
}

/// Creates and deletes instances.
pub trait MachineProvider: Send + Sync + 'static {
    /// The provider's InfraMachine kind.
    type Object: HasConditions;

    /// The finalizer that protects the instance.
    const FINALIZER: &'static str;
    /// The finalizers that earlier upstream releases set. They are removed on deletion.
    const LEGACY_FINALIZERS: &'static [&'static str] = &[];

    /// The kinds that the provider reads or writes in addition to those of the reconciler.
    fn required_access(&self) -> Access {
        Access::default()
    }

    /// Returns the instance with the owner ID of `scope`. Returns `None` only if it certainly does
    /// not exist, and an error if that is unknown.
    fn find_instance(
        &self,
        object: &Self::Object,
        scope: &MachineScope,
        cx: &mut ReconcileContext,
    ) -> Result<Option<Instance>, ReconcileError>;

    /// Creates the instance, so that [`Self::find_instance`] returns it. Repeated calls must create
    /// only one.
    fn create_instance(
        &self,
        object: &Self::Object,
        scope: &MachineScope,
        bootstrap_data: &BootstrapData,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError>;

    /// Adds a control-plane instance to the endpoint's backends if `is_attached`, or else removes
    /// it. The machine is not ready while this returns `Waiting`.
    fn set_endpoint_attachment(
        &self,
        object: &Self::Object,
        scope: &MachineScope,
        is_attached: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError>;

    /// Deletes the instance. Succeeds once no resource or endpoint backend with `owner_id` remains.
    fn delete_instance(
        &self,
        object: &Self::Object,
        owner_id: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError>;

    /// Sets `spec.providerID` on the Node, unless a cloud controller manager will set it.
    fn reconcile_node(
        &self,
        _object: &Self::Object,
        scope: &MachineScope,
        instance: &Instance,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        if scope.machine.node_name().is_none() {
            set_node_provider_id(scope.cluster, instance, cx);
        }
        Ok(())
    }

    /// Propagates the pause of the object or its Cluster to objects of other controllers.
    fn propagate_pause(
        &self,
        _object: &Self::Object,
        _is_paused: bool,
        _cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        Ok(())
    }

    /// Returns `spec.providerID` of `object`.
    fn get_provider_id(object: &Self::Object) -> Option<&str>;

    /// Sets `spec.providerID` of `object`.
    fn set_provider_id(object: &mut Self::Object, provider_id: &str);

    /// Sets the status fields of the provider contract that mark `object` as provisioned.
    fn set_provisioned_status(object: &mut Self::Object, instance: &Instance);

    /// Sets the provider-specific status fields of a provisioned object.
    fn set_provider_status(
        &self,
        _object: &mut Self::Object,
        _cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        Ok(())
    }
}

/// The controller of an InfraMachine kind, which delegates to the [`MachineProvider`] `P`.
pub struct InfraMachineReconciler<P>(pub P);

impl<P: MachineProvider> Controller for InfraMachineReconciler<P> {
    type Object = P::Object;
    type Output = Option<Instance>;

    fn declare_access(&self) -> Access {
        self.0
            .required_access()
            .watch_with_predicate::<Cluster>()
            .read::<Machine>()
            .read::<Secret>()
    }

    fn reconcile(
        &self,
        object: &P::Object,
        cx: &mut ReconcileContext,
    ) -> Result<Option<Instance>, ReconcileError> {
        let cluster = cx.get_cluster_by_label(object)?;
        let pause_check = cx.ensure_not_paused(cluster.as_deref(), object);
        self.0.propagate_pause(object, pause_check.is_err(), cx)?;
        pause_check?;
        if object.is_deleting() {
            finalize(
                object,
                P::FINALIZER,
                P::LEGACY_FINALIZERS,
                cx,
                |owner_id, cx| self.0.delete_instance(object, owner_id, cx),
            )?;
            return Ok(None);
        }

        let machine = cx
            .get_owner::<Machine>(object)?
            .ok_or_else(|| ReconcileError::waiting("a Machine that refers to this object"))?;
        let cluster = cx.get_required::<Cluster>(object.namespace(), &machine.spec.cluster_name)?;
        let owner_id = ensure_finalizer_and_owner_id(object, P::FINALIZER, cx)?;
        let scope = MachineScope {
            owner_id,
            machine: &machine,
            cluster: &cluster,
        };
        if !cluster.is_infrastructure_provisioned() {
            return Err(ReconcileError::waiting_with_reason(
                reason::WAITING_FOR_CLUSTER_INFRASTRUCTURE,
                "the cluster's infrastructure",
            ));
        }
        let Some(mut instance) = self.0.find_instance(object, &scope, cx)? else {
            self.request_instance(object, &scope, cx)?;
            return Err(ReconcileError::waiting("the machine to start"));
        };

        cx.patch(object, |object| {
            P::set_provider_id(object, &instance.provider_id)
        });
        if machine.is_control_plane()
            && let Some(is_attached) = get_desired_attachment(&scope, &instance, cx)?
        {
            match self
                .0
                .set_endpoint_attachment(object, &scope, is_attached, cx)
            {
                // The provider may be waiting for the Node, which is looked up only after the
                // machine is reported as provisioned. So this wait must not end the reconcile.
                Err(wait @ ReconcileError::Waiting(_)) => {
                    instance.not_ready_reason.get_or_insert(wait);
                }
                result => result?,
            }
        }
        self.0.reconcile_node(object, &scope, &instance, cx)?;
        Ok(Some(instance))
    }

    fn update_status(
        &self,
        object: &mut P::Object,
        outcome: &ReconcileResult<Option<Instance>>,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let instance = outcome.as_ref().ok().and_then(Option::as_ref);
        if let Some(instance) = instance {
            P::set_provisioned_status(object, instance);
            self.0.set_provider_status(object, cx)?;
        }
        let error = outcome.as_ref().err();
        let not_ready_reason = instance.and_then(|instance| instance.not_ready_reason.as_ref());
        let mut ready_condition = build_ready_condition(object, error.or(not_ready_reason));
        let is_lost =
            matches!(error, Some(ReconcileError::Blocked(blocker)) if blocker.code == MACHINE_LOST);
        if is_lost
            || matches!(not_ready_reason, Some(ReconcileError::Blocked(blocker)) if !is_recoverable(blocker))
        {
            ready_condition.reason = reason::FAILED.into();
        }
        if !should_stay_ready(object, error) {
            cx.set_condition(object, ready_condition);
        }
        not_ready_reason.cloned().map_or(Ok(()), Err)
    }
}

impl<P: MachineProvider> InfraMachineReconciler<P> {
    /// Has the provider create the instance, once its bootstrap data is available.
    fn request_instance(
        &self,
        object: &P::Object,
        scope: &MachineScope,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let MachineScope {
            machine, cluster, ..
        } = scope;
        // Bootstrap data is valid for one boot. Running it again could initialise a second cluster.
        if let Some(provider_id) = P::get_provider_id(object) {
            let fix = format!("run `capyard replace {}`", machine.name());
            return Err(ReconcileError::blocked(
                MACHINE_LOST,
                format!("the instance {provider_id} no longer exists"),
                fix,
            ));
        }
        if machine.is_deleting() {
            return Err(ReconcileError::waiting(
                "this object to be deleted with its Machine",
            ));
        }
        let Some(name) = &machine.spec.bootstrap.data_secret_name else {
            return Err(
                if cluster.is_control_plane_initialized() || machine.is_control_plane() {
                    ReconcileError::waiting_with_reason(
                        reason::WAITING_FOR_BOOTSTRAP_DATA,
                        "bootstrap data",
                    )
                } else {
                    ReconcileError::waiting_with_reason(
                        reason::WAITING_FOR_CONTROL_PLANE,
                        "the control plane",
                    )
                },
            );
        };
        let bootstrap_data = BootstrapData(cx.get_required(object.namespace(), name)?);
        if bootstrap_data.as_bytes().is_empty() {
            let fix = "store the bootstrap data under the key `value`";
            return Err(ReconcileError::blocked(
                SECRET_KEY_MISSING,
                format!("Secret {name} contains no bootstrap data"),
                fix,
            ));
        }
        self.0.create_instance(object, scope, &bootstrap_data, cx)
    }
}

/// Whether an instance with this blocker can become ready without being replaced.
fn is_recoverable(blocker: &Blocker) -> bool {
    blocker.code == MACHINE_OFF || blocker.code.is_transient()
}

/// Whether a control-plane instance should be a backend of the endpoint. `None` means no change.
fn get_desired_attachment(
    scope: &MachineScope,
    instance: &Instance,
    cx: &mut ReconcileContext,
) -> Result<Option<bool>, ReconcileError> {
    let MachineScope {
        machine, cluster, ..
    } = scope;
    if !machine.is_deleting() {
        // The first machine needs the endpoint to finish its own bootstrap. Later machines would
        // fail client requests if they were attached before they are ready.
        return Ok((instance.not_ready_reason.is_none()
            || !cluster.is_control_plane_initialized())
        .then_some(true));
    }
    // Require a Node and a healthy API server, because a running instance can still fail to join.
    let is_serving = |other: &Arc<Machine>| {
        let is_ready =
            other.node_name().is_some() && other.conditions().is_true(INFRASTRUCTURE_READY);
        let has_api_server = other
            .conditions()
            .get(API_SERVER_POD_HEALTHY)
            .is_none_or(|condition| condition.is_true());
        is_ready && has_api_server && other.is_control_plane() && !other.is_deleting()
    };
    if cx
        .list_by_cluster::<Machine>(cluster)?
        .iter()
        .any(is_serving)
    {
        return Ok(Some(false));
    }
    // The replacement that allowed this machine to be detached may have failed since. Then this
    // machine runs the last API server, and must be attached again.
    let is_etcd_member = machine
        .metadata
        .annotations
        .keys()
        .any(|key| cx.member_removal_hooks().contains(key))
        && machine
            .metadata
            .annotation(annotation::MEMBER_REMOVAL_STARTED)
            .is_none();
    Ok(
        (is_etcd_member && machine.node_name().is_some() && instance.not_ready_reason.is_none())
            .then_some(true),
    )
}

fn set_node_provider_id(cluster: &Cluster, instance: &Instance, cx: &mut ReconcileContext) {
    // An unreachable workload cluster does not affect the instance's readiness. This object is
    // requeued when the cluster becomes reachable.
    let Ok(workload) = cx.get_workload_cluster(cluster) else {
        return;
    };
    let Ok(nodes) = workload.list_nodes(cx) else {
        return;
    };
    let mut unidentified_nodes = nodes.iter().filter(|node| node.needs_provider_id());
    if let Some(node) = unidentified_nodes.find(|node| node.matches_addresses(&instance.addresses))
    {
        workload.patch(cx, node.as_ref(), |node| {
            node.spec.provider_id.clone_from(&instance.provider_id)
        });
    }
}
