//! The in-memory cloud, with the query that reads it and the action that changes it. A real
//! provider sends HTTP requests here.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use capyard_findings::Failure;
use capyard_runtime::{Action, ActionKey, Query, QueryKey, ReconcileContext, ReconcileError};
use parking_lot::Mutex;

/// Instances get consecutive addresses after this one.
const BASE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 0);
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

/// A handle to an in-memory cloud. Its clones share the same resources.
#[derive(Clone, Default)]
pub struct CloudClient {
    pub(crate) cloud: Arc<Mutex<Cloud>>,
}

/// The resources that exist. Each is keyed by its owner ID, so a repeated request creates only one.
#[derive(Default)]
pub(crate) struct Cloud {
    pub load_balancers: BTreeSet<String>,
    pub instances: BTreeMap<String, CloudInstance>,
    allocated_address_count: u32,
}

#[derive(Clone, PartialEq)]
pub(crate) struct CloudInstance {
    pub spec: InstanceSpec,
    pub address: Ipv4Addr,
    /// Whether the instance is a backend of its cluster's load balancer.
    pub is_attached: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) struct InstanceSpec {
    pub name: String,
    pub instance_type: String,
    pub kubernetes_version: String,
    pub user_data: Vec<u8>,
}

/// The resources that have one owner ID.
#[derive(Clone, PartialEq)]
pub(crate) struct OwnedResources {
    pub has_load_balancer: bool,
    pub instance: Option<CloudInstance>,
}

/// An idempotent change to the resources of one owner ID.
pub(crate) enum Request {
    CreateLoadBalancer,
    DeleteLoadBalancer,
    CreateInstance(InstanceSpec),
    AttachInstance,
    DetachInstance,
    DeleteInstance,
}

impl Request {
    fn name(&self) -> &'static str {
        match self {
            Self::CreateLoadBalancer => "create-load-balancer",
            Self::DeleteLoadBalancer => "delete-load-balancer",
            Self::CreateInstance(_) => "create-instance",
            Self::AttachInstance => "attach-instance",
            Self::DetachInstance => "detach-instance",
            Self::DeleteInstance => "delete-instance",
        }
    }
}

impl CloudClient {
    /// Returns the cached resources of `owner_id`. The object is requeued when they change.
    pub(crate) fn get_resources(
        &self,
        owner_id: &str,
        cx: &mut ReconcileContext,
    ) -> Result<OwnedResources, ReconcileError> {
        Ok(cx.run_query(self.build_query(owner_id))??)
    }

    /// Queues `request` for `owner_id`. Returns `Waiting` until it has succeeded.
    pub(crate) fn send_request(
        &self,
        owner_id: &str,
        request: Request,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let name = request.name();
        let key = ActionKey::new(format!("example/{name}/{owner_id}"));
        let action = RequestAction {
            query: self.build_query(owner_id),
            request,
        };
        cx.start_action(key, action)
            .or_wait(format_args!("the {name} request"))
    }

    fn build_query(&self, owner_id: &str) -> ResourceQuery {
        ResourceQuery {
            client: self.clone(),
            owner_id: owner_id.into(),
        }
    }
}

impl Cloud {
    fn handle_request(&mut self, owner_id: String, request: Request) {
        match request {
            Request::CreateLoadBalancer => {
                self.load_balancers.insert(owner_id);
            }
            Request::DeleteLoadBalancer => {
                self.load_balancers.remove(&owner_id);
            }
            Request::CreateInstance(spec) => {
                self.allocated_address_count += 1;
                let address =
                    Ipv4Addr::from_bits(BASE_ADDRESS.to_bits() + self.allocated_address_count);
                self.instances.entry(owner_id).or_insert(CloudInstance {
                    spec,
                    address,
                    is_attached: false,
                });
            }
            Request::AttachInstance | Request::DetachInstance => {
                if let Some(instance) = self.instances.get_mut(&owner_id) {
                    instance.is_attached = matches!(request, Request::AttachInstance);
                }
            }
            Request::DeleteInstance => {
                self.instances.remove(&owner_id);
            }
        }
    }
}

struct ResourceQuery {
    client: CloudClient,
    owner_id: String,
}

impl Query for ResourceQuery {
    type Output = OwnedResources;

    fn format_id(&self) -> String {
        format!("example/{}", self.owner_id)
    }

    fn get_refresh_interval(&self, _: &OwnedResources) -> Option<Duration> {
        Some(REFRESH_INTERVAL)
    }

    async fn fetch(&self) -> Result<OwnedResources, Failure> {
        let cloud = self.client.cloud.lock();
        Ok(OwnedResources {
            has_load_balancer: cloud.load_balancers.contains(&self.owner_id),
            instance: cloud.instances.get(&self.owner_id).cloned(),
        })
    }
}

struct RequestAction {
    /// The query that `request` invalidates.
    query: ResourceQuery,
    request: Request,
}

impl Action for RequestAction {
    type Output = ();

    fn invalidated_keys(&self) -> Vec<QueryKey> {
        vec![self.query.query_key()]
    }

    async fn run(self) -> Result<(), Failure> {
        let ResourceQuery { client, owner_id } = self.query;
        client.cloud.lock().handle_request(owner_id, self.request);
        Ok(())
    }
}
