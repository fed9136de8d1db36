//! The health of the static pods on a control-plane machine.

use capyard_api::builtin::{Node, Pod};
use capyard_api::conditions::names::{API_SERVER_POD_HEALTHY, reason};
use capyard_api::{Cluster, Condition, ConditionStatus, HasConditions, Machine, Resource};
use capyard_findings::Failure;
use capyard_kube_client::KubeClient;
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde_json::{Value, json};

use crate::logs::{LogSource, read_log};

/// The type of a health condition, and the name of the component whose pod it describes.
pub type Component = (&'static str, &'static str);

/// The Kubernetes components that run as static pods.
pub const KUBERNETES_COMPONENTS: [Component; 3] = [
    (API_SERVER_POD_HEALTHY, "kube-apiserver"),
    ("ControllerManagerPodHealthy", "kube-controller-manager"),
    ("SchedulerPodHealthy", "kube-scheduler"),
];

/// etcd, where it runs as a static pod.
pub const ETCD_COMPONENT: Component = ("EtcdPodHealthy", "etcd");

/// The restart count that indicates a crash loop. A healthy component that starts before etcd or
/// the API server is available restarts once or twice.
const CRASH_LOOP_RESTART_COUNT: i32 = 3;
/// The restart count is cumulative, so a pod must also have been unhealthy for this long.
const MIN_UNHEALTHY_SECONDS: i64 = 90;

/// The condition reason for a pod that does not exist.
pub const POD_DOES_NOT_EXIST_REASON: &str = "DoesNotExist";

/// Returns the health condition of each of `components` on `machine`.
pub fn get_pod_conditions(
    cluster: &Cluster,
    machine: &Machine,
    components: impl IntoIterator<Item = Component>,
    cx: &mut ReconcileContext,
) -> Result<Vec<Condition>, ReconcileError> {
    let workload = cx.get_workload_cluster(cluster)?;
    let node_name = machine.node_name().unwrap_or_default();
    let is_node_reporting = workload
        .get_node(cx, node_name)?
        .is_some_and(|node| is_node_reporting(&node));
    let mut conditions = Vec::new();
    for (condition_type, component) in components {
        if is_node_reporting {
            let pod = workload.get_control_plane_pod(cx, &format!("{component}-{node_name}"))?;
            conditions.push(build_pod_condition(
                condition_type,
                component,
                pod.as_deref(),
            ));
        } else {
            conditions.push(build_node_unreachable_condition(condition_type, node_name));
        }
    }
    Ok(conditions)
}

/// Returns the first component whose pod is in a crash loop or cannot pull its image, with the
/// pod's log or the kubelet's message.
///
/// etcd is checked first and the API server second, because the other components depend on them.
pub(crate) fn find_failing_pod(
    cluster: &Cluster,
    machine: &Machine,
    cx: &mut ReconcileContext,
) -> Option<(&'static str, Option<String>)> {
    let node = machine.node_name()?;
    [ETCD_COMPONENT]
        .into_iter()
        .chain(KUBERNETES_COMPONENTS)
        .find_map(|(condition, component)| {
            let health = machine
                .conditions()
                .get(condition)
                .filter(|health| health.status == ConditionStatus::False)?;
            if !cx.has_elapsed_or_requeue(health.last_transition_time, MIN_UNHEALTHY_SECONDS) {
                return None;
            }
            let workload = cx.get_workload_cluster(cluster).ok()?;
            let pod = workload
                .get_control_plane_pod(cx, &format!("{component}-{node}"))
                .ok()??;
            let container = pod
                .status
                .container_statuses
                .first()
                .filter(|_| !pod.is_ready())?;
            match &container.state.waiting {
                Some(wait)
                    if matches!(
                        &*wait.reason,
                        "ErrImageNeverPull" | "ImagePullBackOff" | "InvalidImageName"
                    ) =>
                {
                    Some((component, Some(wait.message.clone())))
                }
                _ if container.restart_count >= CRASH_LOOP_RESTART_COUNT => Some((
                    component,
                    read_log(
                        PodLog {
                            api: workload.client(),
                            pod: pod.name().into(),
                        },
                        cx,
                    ),
                )),
                _ => None,
            }
        })
}

struct PodLog {
    api: KubeClient,
    pod: String,
}

impl LogSource for PodLog {
    fn cache_key(&self) -> String {
        format!("pod/log/{:?}/{}", self.api, self.pod)
    }

    async fn fetch_log(&self) -> Result<String, Failure> {
        let path = format!(
            "/api/v1/namespaces/kube-system/pods/{}/log?tailLines=60&limitBytes=65536",
            self.pod
        );
        let log = self.api.get_path(&path).await?;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }
}

/// Whether the kubelet of `node` posts its status. If not, the status of its pods is stale too.
pub fn is_node_reporting(node: &Node) -> bool {
    node.condition("Ready")
        .is_some_and(|ready| ready.status != ConditionStatus::Unknown)
}

/// Builds an `Unknown` condition for a Node that does not exist or does not post its status.
pub fn build_node_unreachable_condition(condition_type: &str, node_name: &str) -> Condition {
    Condition::new(
        condition_type,
        ConditionStatus::Unknown,
        reason::INSPECTION_FAILED,
    )
    .with_message(format!(
        "Node {node_name} does not exist, or its kubelet has stopped posting status"
    ))
}

/// Builds the ready mirror pod of a component on `node`, for the simulator and for fakes.
pub fn build_mirror_pod((_, component): Component, node: &str) -> Value {
    let labels = json!({ "tier": "control-plane" });
    let annotations = json!({ "kubernetes.io/config.mirror": "" });
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "namespace": "kube-system", "name": format!("{component}-{node}"), "labels": labels, "annotations": annotations },
        "spec": { "nodeName": node },
        "status": { "conditions": [{ "type": "Ready", "status": "True" }] },
    })
}

fn build_pod_condition(condition_type: &str, component: &str, pod: Option<&Pod>) -> Condition {
    let Some(pod) = pod else {
        return Condition::new(condition_type, false, POD_DOES_NOT_EXIST_REASON)
            .with_message(format!("Waiting for the {component} pod"));
    };
    if pod.is_ready() {
        return Condition::new(condition_type, true, "Running");
    }
    let waiting_states = pod
        .status
        .container_statuses
        .iter()
        .filter_map(|container| container.state.waiting.as_ref());
    match waiting_states
        .map(|state| state.reason.as_str())
        .find(|reason| !matches!(*reason, "ContainerCreating" | "PodInitializing"))
    {
        Some(reason) => Condition::new(condition_type, false, "Failed")
            .with_message(format!("The {component} pod cannot start: {reason}")),
        None if pod.has_finished() => Condition::new(condition_type, false, "Failed")
            .with_message(format!("The {component} pod has terminated")),
        None => Condition::new(condition_type, false, "Provisioning")
            .with_message(format!("Waiting for {component} to be ready")),
    }
}
