//! The list and get queries. Reconcilers that run the same query with the same token share its
//! result.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use capyard_findings::Failure;
use capyard_runtime::Query;
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::project::{ProjectClient, decode_field};
use super::resources::ListableResource;

/// Exceeds the rate limiter's delay plus the retries of a request.
const QUERY_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_RETRY_DELAY: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(120);

/// Lists the resources of type `T` that match a query string.
pub(crate) struct ListQuery<T> {
    client: ProjectClient,
    query_string: String,
    resource_type: PhantomData<fn() -> T>,
}

impl<T> ListQuery<T> {
    pub(crate) fn by_name(client: &ProjectClient, name: &str) -> Self {
        Self::by_parameter(client, "name", name)
    }

    pub(crate) fn by_label(client: &ProjectClient, selector: &str) -> Self {
        Self::by_parameter(client, "label_selector", selector)
    }

    /// Sorts by ID, so that a resource created during pagination shifts no page.
    pub(crate) fn unfiltered(client: &ProjectClient) -> Self {
        Self::new(client, "sort=id:asc".into())
    }

    fn by_parameter(client: &ProjectClient, parameter: &str, value: &str) -> Self {
        Self::new(
            client,
            format!(
                "{parameter}={}",
                utf8_percent_encode(value, NON_ALPHANUMERIC)
            ),
        )
    }

    fn new(client: &ProjectClient, query_string: String) -> Self {
        Self {
            client: client.clone(),
            query_string,
            resource_type: PhantomData,
        }
    }
}

impl<T: ListableResource> Query for ListQuery<T> {
    type Output = Arc<[T]>;

    const TIMEOUT: Duration = QUERY_TIMEOUT;
    const MIN_RETRY_DELAY: Duration = MIN_RETRY_DELAY;
    const MAX_RETRY_DELAY: Duration = MAX_RETRY_DELAY;

    fn format_id(&self) -> String {
        format!(
            "hetzner/{}/{}?{}",
            self.client.fingerprint,
            T::PLURAL,
            self.query_string
        )
    }

    fn get_refresh_interval(&self, items: &Arc<[T]>) -> Option<Duration> {
        Some(Duration::from_secs(T::get_refresh_seconds(items)))
    }

    async fn fetch(&self) -> Result<Arc<[T]>, Failure> {
        let resources = self
            .client
            .list_all_pages(T::PLURAL, &self.query_string)
            .await
            .map_err(|error| {
                self.client.map_error(
                    &format!("list the project's {}", T::PLURAL.replace('_', " ")),
                    error,
                )
            })?;
        Ok(resources.into())
    }
}

/// Gets one resource by its ID. Only this query proves that a resource was deleted, because a list
/// is filtered by labels and paginated.
pub(crate) struct GetQuery<T> {
    client: ProjectClient,
    id: i64,
    resource_type: PhantomData<fn() -> T>,
}

impl<T> GetQuery<T> {
    pub(crate) fn new(client: &ProjectClient, id: i64) -> Self {
        Self {
            client: client.clone(),
            id,
            resource_type: PhantomData,
        }
    }
}

impl<T: ListableResource> Query for GetQuery<T> {
    type Output = Option<T>;

    const TIMEOUT: Duration = QUERY_TIMEOUT;
    const MIN_RETRY_DELAY: Duration = MIN_RETRY_DELAY;
    const MAX_RETRY_DELAY: Duration = MAX_RETRY_DELAY;

    fn format_id(&self) -> String {
        format!(
            "hetzner/{}/{}/{}",
            self.client.fingerprint,
            T::PLURAL,
            self.id
        )
    }

    fn get_refresh_interval(&self, item: &Option<T>) -> Option<Duration> {
        Some(Duration::from_secs(T::get_refresh_seconds(item.as_slice())))
    }

    async fn fetch(&self) -> Result<Option<T>, Failure> {
        let singular = T::PLURAL.trim_end_matches('s');
        match self
            .client
            .send_request(
                Method::GET,
                &format!("/{}/{}", T::PLURAL, self.id),
                &Value::Null,
            )
            .await
        {
            Err(error) if error.api_code == "not_found" => Ok(None),
            result => result
                .and_then(|mut response| decode_field(&mut response, singular).map(Some))
                .map_err(|error| {
                    self.client
                        .map_error(&format!("read {singular} {}", self.id), error)
                }),
        }
    }
}
