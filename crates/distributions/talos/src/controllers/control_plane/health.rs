//! The health of a control-plane machine: Talos's services, and Kubernetes' static pods.

use std::sync::Arc;
use std::time::Duration;

use capyard_api::conditions::format_name_list;
use capyard_api::conditions::names::reason;
use capyard_api::{Condition, ConditionStatus, Machine};
use capyard_control_plane::logs::{LogSource, read_log};
use capyard_control_plane::pods;
use capyard_findings::Failure;
use capyard_runtime::{Query, ReconcileContext, ReconcileError};

use super::Scope;
use crate::api::TalosConfig;
use crate::client::{MachineApi, MachineTarget};
use crate::config::MachineConfig;
use crate::secrets::talosconfig::Talosconfig;

const SERVICES_HEALTHY: &str = "TalosServicesHealthy";

/// The config section that can disable each pod, in the order of `pods::KUBERNETES_COMPONENTS`.
const COMPONENT_SECTIONS: [Option<&str>; 3] = [
    None,
    Some("machine.controlPlane.controllerManager"),
    Some("machine.controlPlane.scheduler"),
];

pub(super) fn list_condition_types() -> Vec<&'static str> {
    [SERVICES_HEALTHY]
        .into_iter()
        .chain(pods::KUBERNETES_COMPONENTS.map(|(condition, _)| condition))
        .collect()
}

pub(super) fn get_conditions(
    machine_api: &Arc<dyn MachineApi>,
    scope: &Scope,
    machine: &Machine,
    cx: &mut ReconcileContext,
) -> Result<Vec<Condition>, ReconcileError> {
    let target = MachineTarget::new(machine, &Talosconfig::get_required(scope.cluster, cx)?);
    let services = match cx.run_query(UnhealthyServicesQuery {
        machine_api: machine_api.clone(),
        target,
    })? {
        Ok(unhealthy) if unhealthy.is_empty() => {
            Condition::from_bool(SERVICES_HEALTHY, true, reason::HEALTHY)
        }
        Ok(unhealthy) => Condition::from_bool(SERVICES_HEALTHY, false, reason::HEALTHY)
            .with_message(format!(
                "Waiting for the service {}",
                format_name_list(unhealthy)
            )),
        Err(failure) => Condition::new(
            SERVICES_HEALTHY,
            ConditionStatus::Unknown,
            reason::INSPECTION_FAILED,
        )
        .with_message(failure.cause()),
    };

    let mut pod_conditions =
        pods::get_pod_conditions(scope.cluster, machine, pods::KUBERNETES_COMPONENTS, cx)?;
    for (condition, section) in pod_conditions.iter_mut().zip(COMPONENT_SECTIONS) {
        if let Some(section) = section
            && condition.reason == pods::POD_DOES_NOT_EXIST_REASON
            && let Some(bootstrap_config) = cx.get_bootstrap_config::<TalosConfig>(machine)?
            && MachineConfig::build_sample_with_fallback(&bootstrap_config.spec)
                .is_some_and(|config| config.is_component_disabled(section))
        {
            *condition = Condition::new(&condition.name, true, "Disabled");
        }
    }
    Ok([services].into_iter().chain(pod_conditions).collect())
}

struct UnhealthyServicesQuery {
    machine_api: Arc<dyn MachineApi>,
    target: MachineTarget,
}

impl Query for UnhealthyServicesQuery {
    type Output = Vec<String>;

    fn format_id(&self) -> String {
        format!("talos/services/{}", self.target.key())
    }

    fn get_refresh_interval(&self, unhealthy_services: &Vec<String>) -> Option<Duration> {
        Some(Duration::from_secs(if unhealthy_services.is_empty() {
            30
        } else {
            2
        }))
    }

    async fn fetch(&self) -> Result<Vec<String>, Failure> {
        self.machine_api.list_unhealthy_services(&self.target).await
    }
}

pub(super) fn read_service_log(
    machine_api: &Arc<dyn MachineApi>,
    scope: &Scope,
    machine: &Machine,
    service: &'static str,
    cx: &mut ReconcileContext,
) -> Option<String> {
    let target = MachineTarget::new(machine, &Talosconfig::get_required(scope.cluster, cx).ok()?);
    read_log(
        ServiceLog {
            machine_api: machine_api.clone(),
            target,
            service,
        },
        cx,
    )
}

struct ServiceLog {
    machine_api: Arc<dyn MachineApi>,
    target: MachineTarget,
    service: &'static str,
}

impl LogSource for ServiceLog {
    fn cache_key(&self) -> String {
        format!("talos/log/{}/{}", self.service, self.target.key())
    }

    async fn fetch_log(&self) -> Result<String, Failure> {
        self.machine_api.read_log(&self.target, self.service).await
    }
}
