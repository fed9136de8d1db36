//! The API client and its read requests.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{self, AtomicU64};
use std::time::Duration;

use capyard_api::Resource;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::DuplexStream;

use crate::object_ref::{build_group_path, escape_url_component};
use crate::transport::{MAX_SHORT_RESPONSE_BYTES, read_body, read_status_error};
use crate::{ApiError, Body, ListParams, ObjectRef, Transport};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Limits a response body, so that one workload cluster cannot exhaust the manager's memory.
const MAX_RESPONSE_BYTES: usize = 256 << 20;
/// Limits the pages of one list. A page has up to 500 objects.
const MAX_PAGE_COUNT: usize = 2_000;
/// The field manager for writes that have no equivalent in upstream Cluster API.
pub const FIELD_MANAGER: &str = "capyard";

/// A client for one API server. Two clients are equal only if one is a clone of the other.
#[derive(Clone)]
pub struct KubeClient {
    id: u64,
    pub(crate) transport: Arc<dyn Transport>,
}

/// One entry of a discovery response.
#[derive(Deserialize)]
pub struct DiscoveredResource {
    /// The plural resource name, such as `machines`.
    pub name: String,
    pub kind: String,
    pub namespaced: bool,
}

/// The objects of all pages of a list response.
pub struct ObjectList<T = Value> {
    pub items: Vec<T>,
    pub resource_version: String,
}

impl KubeClient {
    /// Creates a client that sends its requests through `transport`.
    pub fn new(transport: impl Transport) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self {
            id: NEXT_ID.fetch_add(1, atomic::Ordering::Relaxed),
            transport: Arc::new(transport),
        }
    }

    /// Returns the object as JSON, or `None` if it does not exist.
    pub async fn get(&self, target: &ObjectRef) -> Result<Option<Value>, ApiError> {
        self.get_optional_resource(&target.build_path()).await
    }

    /// Like [`Self::get`], but leaves the JSON unparsed.
    pub async fn get_raw_object(
        &self,
        target: &ObjectRef,
    ) -> Result<Option<Box<RawValue>>, ApiError> {
        self.get_optional_resource(&target.build_path()).await
    }

    /// Returns the object as an `R`, or `None` if it does not exist.
    pub async fn get_as<R: Resource>(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<R>, ApiError> {
        self.get(&ObjectRef::new(R::KIND, namespace, name))
            .await?
            .map(decode)
            .transpose()
    }

    /// Returns the response body of a non-resource `path`, such as `/readyz`.
    pub async fn get_path(&self, path: &str) -> Result<Vec<u8>, ApiError> {
        self.fetch(build_request(Method::GET, path, "*/*", None)?)
            .await
    }

    /// Lists the resources of an API group version, without subresources. Returns an empty list if
    /// the version is not served.
    pub async fn discover_resources(
        &self,
        group: &str,
        version: &str,
    ) -> Result<Vec<DiscoveredResource>, ApiError> {
        let Some(mut response) = self
            .get_optional_resource::<Value>(&build_group_path(group, version))
            .await?
        else {
            return Ok(Vec::new());
        };
        let resources: Vec<DiscoveredResource> = decode(
            response
                .get_mut("resources")
                .map(Value::take)
                .unwrap_or_default(),
        )?;
        Ok(resources
            .into_iter()
            .filter(|resource| !resource.name.contains('/'))
            .collect())
    }

    /// Lists the objects that match `params`, following pagination.
    pub async fn list(&self, params: &ListParams) -> Result<ObjectList, ApiError> {
        self.list_at_version(params, "").await
    }

    /// Lists the objects at exactly `resource_version`, or the current objects if that is empty.
    pub async fn list_at_version(
        &self,
        params: &ListParams,
        resource_version: &str,
    ) -> Result<ObjectList, ApiError> {
        self.list_pages(params, resource_version, &parse_value)
            .await
    }

    pub(crate) async fn list_pages<T>(
        &self,
        params: &ListParams,
        resource_version: &str,
        parse_object: &ObjectParser<T>,
    ) -> Result<ObjectList<T>, ApiError> {
        #[derive(Deserialize)]
        struct Page<'a> {
            #[serde(default)]
            metadata: Value,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let mut items = Vec::new();
        let mut continue_token = String::new();
        let mut total_bytes = 0;
        for _ in 0..MAX_PAGE_COUNT {
            let pagination: &[_] = if continue_token.is_empty() && !resource_version.is_empty() {
                &[
                    ("limit", "500"),
                    ("resourceVersion", resource_version),
                    ("resourceVersionMatch", "Exact"),
                ]
            } else {
                &[("limit", "500"), ("continue", &continue_token)]
            };
            let path = params.build_path(pagination);
            let body = self
                .fetch(build_request(
                    Method::GET,
                    &path,
                    params.get_accept_header(false),
                    None,
                )?)
                .await?;
            total_bytes += body.len();
            if total_bytes > 4 * MAX_RESPONSE_BYTES {
                return Err(ApiError::body_too_large(4 * MAX_RESPONSE_BYTES));
            }
            let page: Page = parse_response(&body)?;
            for item in page.items.unwrap_or_default() {
                items.push(parse_object(item.get())?);
            }
            let get_metadata_field =
                |name: &str| page.metadata[name].as_str().unwrap_or_default().to_owned();
            continue_token = get_metadata_field("continue");
            if continue_token.is_empty() {
                return Ok(ObjectList {
                    items,
                    resource_version: get_metadata_field("resourceVersion"),
                });
            }
        }
        Err(ApiError::Malformed(format!(
            "the list has more than {MAX_PAGE_COUNT} pages"
        )))
    }

    /// Like [`Self::list`], but sets `apiVersion` and `kind` on each item. The API server omits
    /// them for built-in kinds.
    pub async fn list_with_type_meta(&self, params: &ListParams) -> Result<Vec<Value>, ApiError> {
        let kind = &params.kind;
        let mut items = self.list(params).await?.items;
        items.retain(Value::is_object);
        for item in &mut items {
            item["apiVersion"] = kind.api_version().into();
            item["kind"] = kind.name.as_ref().into();
        }
        Ok(items)
    }

    /// Lists the objects that match `params` as values of type `R`.
    pub async fn list_as<R: Resource>(&self, params: &ListParams) -> Result<Vec<R>, ApiError> {
        self.list(params)
            .await?
            .items
            .into_iter()
            .map(decode)
            .collect()
    }

    /// Sends `request` to an HTTPS `port` of `node` through the API server's proxy. Returns the
    /// status code and the body, including for an error status.
    pub async fn proxy_to_node(
        &self,
        node: &str,
        port: u16,
        mut request: Request<Vec<u8>>,
    ) -> Result<(u16, Vec<u8>), ApiError> {
        let path = format!(
            "/api/v1/nodes/https:{}:{port}/proxy{}",
            escape_url_component(node),
            request.uri()
        );
        *request.uri_mut() = path
            .parse()
            .map_err(|_| ApiError::Transport(format!("invalid request path {path}")))?;
        let (head, body) = self.transport.send(request).await?.into_parts();
        Ok((
            head.status.as_u16(),
            read_body(body, MAX_SHORT_RESPONSE_BYTES).await?,
        ))
    }

    /// Opens a port-forward to `port` of `pod`.
    pub async fn forward_port(
        &self,
        namespace: &str,
        pod: &str,
        port: u16,
    ) -> Result<DuplexStream, ApiError> {
        self.transport.forward_port(namespace, pod, port).await
    }

    async fn get_optional_resource<T: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<Option<T>, ApiError> {
        match self
            .fetch(build_request(Method::GET, path, "application/json", None)?)
            .await
        {
            Err(error) if error.is_not_found() => Ok(None),
            response => parse_response(&response?).map(Some),
        }
    }

    pub(crate) async fn fetch(&self, request: Request<Vec<u8>>) -> Result<Vec<u8>, ApiError> {
        with_timeout(async {
            read_body(self.open_stream(request).await?, MAX_RESPONSE_BYTES).await
        })
        .await
    }

    pub(crate) async fn open_stream(&self, request: Request<Vec<u8>>) -> Result<Body, ApiError> {
        let (head, body) = self.transport.send(request).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(read_status_error(head.status, body).await)
    }
}

pub(crate) async fn with_timeout<T>(
    future: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let timeout_error = || {
        ApiError::Transport(format!(
            "no response within {} s",
            REQUEST_TIMEOUT.as_secs()
        ))
    };
    tokio::time::timeout(REQUEST_TIMEOUT, future)
        .await
        .map_err(|_| timeout_error())?
}

/// Parses a JSON response body. The error does not quote the body, which may contain secrets.
pub fn parse_response<'a, T: Deserialize<'a>>(response: &'a [u8]) -> Result<T, ApiError> {
    serde_json::from_slice(response).map_err(ApiError::malformed)
}

fn decode<T: DeserializeOwned>(value: Value) -> Result<T, ApiError> {
    serde_json::from_value(value).map_err(ApiError::malformed)
}

pub(crate) fn build_request(
    method: Method,
    path: &str,
    accept: &str,
    body: Option<(&str, &Value)>,
) -> Result<Request<Vec<u8>>, ApiError> {
    let builder = Request::builder()
        .method(method)
        .uri(path)
        .header(ACCEPT, accept);
    let result = match body {
        Some((media_type, body)) => builder
            .header(CONTENT_TYPE, media_type)
            .body(body.to_string().into_bytes()),
        None => builder.body(Vec::new()),
    };
    result.map_err(|error| ApiError::Transport(error.to_string()))
}

/// Serialises `object` as a request body, including its `apiVersion` and `kind`.
pub fn to_request_json(object: &impl Resource) -> Value {
    let kind = object.kind();
    let mut value = json!(object);
    value["apiVersion"] = kind.api_version().into();
    value["kind"] = kind.name.into();
    value
}

impl fmt::Debug for KubeClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "api#{}", self.id)
    }
}

impl PartialEq for KubeClient {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for KubeClient {}

impl Hash for KubeClient {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}

impl PartialOrd for KubeClient {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for KubeClient {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}

/// Converts the JSON text of one listed or watched object to a `T`.
pub(crate) type ObjectParser<T> = dyn Fn(&str) -> Result<T, ApiError> + Send + Sync;

pub(crate) fn parse_value(text: &str) -> Result<Value, ApiError> {
    serde_json::from_str(text).map_err(ApiError::malformed)
}
