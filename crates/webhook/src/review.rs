//! The wire format of `AdmissionReview` and `ConversionReview`.

use capyard_kube_client::raw_json::RawResource;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReviewRequest<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    #[serde(borrow)]
    pub request: Request<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReviewResponse<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub response: Value,
}

/// The `request` of either review. `desired_api_version` and `objects` belong to conversion.
/// Objects are parsed without `managedFields`, which the API server ignores in a response.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Request<'a> {
    pub uid: String,
    pub operation: String,
    pub resource: Value,
    pub sub_resource: String,
    pub namespace: String,
    pub name: String,
    #[serde(borrow)]
    pub object: Option<RawResource<'a>>,
    pub old_object: Option<RawResource<'a>>,
    #[serde(rename = "desiredAPIVersion")]
    pub desired_api_version: String,
    pub objects: Vec<RawResource<'a>>,
}

/// Builds an admission response that denies the request with status 403 and `message`.
pub(crate) fn build_denial(message: String) -> Value {
    json!({ "allowed": false, "status": { "code": 403, "reason": "Forbidden", "message": message } })
}
