//! The client for Talos's gRPC API, over mutual TLS. Each Machine is dialled directly, never
//! through another.

mod etcd;
mod manifests;
mod messages;
mod target;

use capyard_etcd::grpc::{Code, Dialer, Empty, GrpcResult, call_once};
use capyard_findings::Failure;
use futures::future::BoxFuture;
use prost::Message;
use serde_json::Value;

pub(crate) use self::etcd::TalosEtcdClient;
use self::messages::{
    Data, File, ListRequest, LogsRequest, ResponseItem, ServiceList, UnaryResponse,
};
pub(crate) use self::target::MachineTarget;

/// The Talos API calls other than those for etcd membership. The simulator has its own
/// implementation.
pub(crate) trait MachineApi: Send + Sync + 'static {
    /// Whether the Machine has an etcd data directory. After an error, that is unknown.
    fn has_etcd_data<'a>(
        &'a self,
        target: &'a MachineTarget,
    ) -> BoxFuture<'a, Result<bool, Failure>>;

    /// Bootstraps a new etcd cluster on the Machine. Succeeds if the Machine already has etcd data.
    fn bootstrap<'a>(&'a self, target: &'a MachineTarget) -> BoxFuture<'a, Result<(), Failure>>;

    /// Lists the name and state of each unhealthy service.
    fn list_unhealthy_services<'a>(
        &'a self,
        target: &'a MachineTarget,
    ) -> BoxFuture<'a, Result<Vec<String>, Failure>>;

    /// Lists the Kubernetes objects of the bootstrap manifests that Talos renders from its config.
    fn list_manifest_objects<'a>(
        &'a self,
        target: &'a MachineTarget,
    ) -> BoxFuture<'a, Result<Vec<Value>, Failure>>;

    /// Returns the last lines of the log of the system service `service`.
    fn read_log<'a>(
        &'a self,
        target: &'a MachineTarget,
        service: &'a str,
    ) -> BoxFuture<'a, Result<String, Failure>>;
}

pub(crate) struct GrpcMachineApi;

impl MachineApi for GrpcMachineApi {
    fn has_etcd_data<'a>(
        &'a self,
        target: &'a MachineTarget,
    ) -> BoxFuture<'a, Result<bool, Failure>> {
        Box::pin(async {
            let request = ListRequest {
                root: "/var/lib/etcd/member".into(),
            };
            let response =
                call_once::<File>(target.clone(), "/machine.MachineService/List", request).await?;
            let error = match &response {
                Ok(files) => files
                    .first()
                    .map_or("the directory listing is empty", |root| {
                        let node_error = root.metadata.as_ref().map(|metadata| &metadata.error);
                        node_error
                            .filter(|error| !error.is_empty())
                            .unwrap_or(&root.error)
                    }),
                Err(status) => status.message(),
            };
            match error {
                "" if response.is_ok() => Ok(true),
                // Talos has no status code for a missing directory.
                _ if error.contains("no such file or directory") => Ok(false),
                _ => Err(build_api_error(target, error)),
            }
        })
    }

    fn bootstrap<'a>(&'a self, target: &'a MachineTarget) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async {
            match call_once(
                target.clone(),
                "/machine.MachineService/Bootstrap",
                Empty {},
            )
            .await?
            {
                Err(status) if status.code() == Code::AlreadyExists => Ok(()),
                response => decode_single_item(target, response).map(|Empty {}| ()),
            }
        })
    }

    fn list_unhealthy_services<'a>(
        &'a self,
        target: &'a MachineTarget,
    ) -> BoxFuture<'a, Result<Vec<String>, Failure>> {
        Box::pin(async {
            let response = call_once(
                target.clone(),
                "/machine.MachineService/ServiceList",
                Empty {},
            )
            .await?;
            let ServiceList { services } = decode_single_item(target, response)?;
            let unhealthy_services = services.into_iter().filter(|service| {
                service
                    .health
                    .as_ref()
                    .is_some_and(|health| !health.unknown && !health.healthy)
            });
            Ok(unhealthy_services
                .map(|service| format!("{} ({})", service.id, service.state))
                .collect())
        })
    }

    fn list_manifest_objects<'a>(
        &'a self,
        target: &'a MachineTarget,
    ) -> BoxFuture<'a, Result<Vec<Value>, Failure>> {
        Box::pin(manifests::list_manifest_objects(target))
    }

    fn read_log<'a>(
        &'a self,
        target: &'a MachineTarget,
        service: &'a str,
    ) -> BoxFuture<'a, Result<String, Failure>> {
        Box::pin(async move {
            let request = LogsRequest {
                namespace: "system".into(),
                id: service.into(),
                tail_lines: 30,
            };
            let response =
                call_once::<Data>(target.clone(), "/machine.MachineService/Logs", request).await?;
            let chunks = response.map_err(|status| build_api_error(target, status.message()))?;
            Ok(String::from_utf8_lossy(&Vec::from_iter(
                chunks.into_iter().flat_map(|chunk| chunk.bytes),
            ))
            .into_owned())
        })
    }
}

fn decode_single_item<Response: Message + Default>(
    target: &MachineTarget,
    response: GrpcResult<UnaryResponse>,
) -> Result<Response, Failure> {
    let mut messages = response.map_err(|status| build_api_error(target, status.message()))?;
    let item = messages.pop().and_then(|mut message| message.items.pop());
    let item = item.ok_or_else(|| build_api_error(target, "the response is empty"))?;
    match ResponseItem::decode(item.as_slice())?
        .metadata
        .filter(|metadata| !metadata.error.is_empty())
    {
        Some(metadata) => Err(build_api_error(target, &metadata.error)),
        None => Ok(Response::decode(item.as_slice())?),
    }
}

fn build_api_error(target: &MachineTarget, message: &str) -> Failure {
    Failure::Transient(format!(
        "the request to {} failed: {message}",
        target.display_name()
    ))
}
