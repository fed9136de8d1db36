//! A request to Ironic, before the endpoint and the credentials are added.

use http::Method;
use serde_json::Value;

pub(crate) struct IronicRequest {
    pub method: Method,
    /// The path relative to `/v1/`, with the query string.
    pub path: String,
    /// The JSON body, or null for a request without one.
    pub body: Value,
}
