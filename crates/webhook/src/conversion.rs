//! The conversion webhook.

use capyard_api::Kind;
use capyard_api::conversion::ConversionWarning;
use capyard_kube_client::raw_json::RawResource;
use capyard_manifest::Scheme;
use serde_json::{Value, json};

use crate::online_validation::ContractVersions;
use crate::review::Request;

/// Returns the `response` of a `ConversionReview`.
pub(crate) fn convert_objects(
    scheme: &Scheme,
    contracts: &ContractVersions,
    request: Request,
) -> Value {
    let desired_version = &request.desired_api_version;
    let convert = |object: RawResource| {
        let object = object
            .to_value()
            .map_err(|_| "capyard cannot parse this object")?;
        let kind = object["kind"].as_str().unwrap_or_default();
        let definition = scheme.find_definition(Kind::split_api_version(desired_version).0, kind);
        let definition = definition
            .ok_or_else(|| format!("capyard does not serve {kind} as {desired_version}"))?;
        let (stored, warnings) = definition.convert_to_storage_version(object);
        match warnings
            .iter()
            .find(|(_, warning)| *warning == ConversionWarning::InvalidDuration)
        {
            Some((path, _)) => Err(format!(
                "{path} is not a duration such as 90s, 10m or 1h30m"
            )),
            None => Ok(
                definition.convert_to_version(stored, desired_version, &|group, kind| {
                    contracts.get_version(group, kind)
                }),
            ),
        }
    };
    match request
        .objects
        .into_iter()
        .map(convert)
        .collect::<Result<Value, _>>()
    {
        Ok(objects) => Value::from_iter([
            ("result", json!({ "status": "Success" })),
            ("convertedObjects", objects),
        ]),
        Err(message) => json!({ "result": { "status": "Failure", "message": message } }),
    }
}
