//! Reads the bootstrap manifests that Talos renders from a machine's config, through its COSI
//! resource API.

use capyard_etcd::grpc::collect_stream;
use capyard_findings::Failure;
use prost::Message;
use serde_json::{Map, Value};

use super::target::MachineTarget;

/// The maximum nesting depth of an object.
const MAX_DEPTH: usize = 128;
/// The largest magnitude up to which an `f64` represents every integer.
const MAX_EXACT_INTEGER: f64 = (1_u64 << 53) as f64;

#[derive(Clone, PartialEq, Message)]
struct ListRequest {
    #[prost(string, tag = "1")]
    namespace: String,
    #[prost(string, tag = "2")]
    resource_type: String,
}

#[derive(Clone, PartialEq, Message)]
struct ListResponse {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
}

#[derive(Clone, PartialEq, Message)]
struct Resource {
    #[prost(message, optional, tag = "2")]
    spec: Option<ResourceSpec>,
}

#[derive(Clone, PartialEq, Message)]
struct ResourceSpec {
    /// Declared as `bytes` in COSI, which has the same encoding as an embedded message.
    #[prost(message, optional, tag = "1")]
    manifest: Option<ManifestSpec>,
}

#[derive(Clone, PartialEq, Message)]
struct ManifestSpec {
    #[prost(message, repeated, tag = "1")]
    items: Vec<ManifestItem>,
}

#[derive(Clone, PartialEq, Message)]
struct ManifestItem {
    /// An encoded [`ProtobufStruct`].
    #[prost(bytes = "vec", tag = "1")]
    object: Vec<u8>,
}

/// `google.protobuf.Struct`. Nested values stay encoded, because the schema of a CRD can exceed
/// prost's recursion limit.
#[derive(Clone, PartialEq, Message)]
struct ProtobufStruct {
    #[prost(message, repeated, tag = "1")]
    fields: Vec<ProtobufField>,
}

#[derive(Clone, PartialEq, Message)]
struct ProtobufField {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    value: Option<ProtobufValue>,
}

/// `google.protobuf.Value`, which is null if no field is set.
#[derive(Clone, PartialEq, Message)]
struct ProtobufValue {
    #[prost(double, optional, tag = "2")]
    number: Option<f64>,
    #[prost(string, optional, tag = "3")]
    text: Option<String>,
    #[prost(bool, optional, tag = "4")]
    flag: Option<bool>,
    #[prost(bytes = "vec", optional, tag = "5")]
    object: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "6")]
    list: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
struct ProtobufList {
    #[prost(message, repeated, tag = "1")]
    values: Vec<ProtobufValue>,
}

/// Lists the objects of all of the machine's manifests, in Talos's order.
pub(super) async fn list_manifest_objects(target: &MachineTarget) -> Result<Vec<Value>, Failure> {
    let request = ListRequest {
        namespace: "controlplane".into(),
        resource_type: "Manifests.kubernetes.talos.dev".into(),
    };
    let build_error = |cause: &str| {
        Failure::Transient(format!(
            "cannot read the bootstrap manifests of Machine {}: {cause}",
            target.machine
        ))
    };
    let responses =
        collect_stream::<ListResponse>(target.clone(), "/cosi.resource.State/List", request)
            .await?
            .map_err(|status| build_error(status.message()))?;
    // Every control-plane machine has at least the manifests for kubelet bootstrapping.
    if responses.is_empty() {
        return Err(build_error("Talos has not rendered them yet"));
    }
    responses
        .into_iter()
        .filter_map(|response| response.resource?.spec?.manifest)
        .flat_map(|manifest| manifest.items)
        .map(|item| decode_object(&item.object, 0))
        .collect()
}

fn decode_object(encoded: &[u8], depth: usize) -> Result<Value, Failure> {
    let mut object = Map::new();
    for ProtobufField { name, value } in ProtobufStruct::decode(encoded)?.fields {
        object.insert(name, convert_value(value.unwrap_or_default(), depth + 1)?);
    }
    Ok(object.into())
}

fn convert_value(value: ProtobufValue, depth: usize) -> Result<Value, Failure> {
    if depth > MAX_DEPTH {
        return Err(Failure::Transient(format!(
            "a bootstrap manifest is nested more than {MAX_DEPTH} levels deep"
        )));
    }
    Ok(match value {
        ProtobufValue {
            object: Some(encoded),
            ..
        } => decode_object(&encoded, depth)?,
        ProtobufValue {
            list: Some(encoded),
            ..
        } => {
            let items = ProtobufList::decode(encoded.as_slice())?.values.into_iter();
            items
                .map(|item| convert_value(item, depth + 1))
                .collect::<Result<Value, _>>()?
        }
        // Protobuf has only floating-point numbers here, and Kubernetes's fields are integers.
        ProtobufValue {
            number: Some(number),
            ..
        } if number.fract() == 0.0 && number.abs() <= MAX_EXACT_INTEGER => (number as i64).into(),
        ProtobufValue {
            number: Some(number),
            ..
        } => number.into(),
        ProtobufValue {
            text: Some(text), ..
        } => text.into(),
        ProtobufValue { flag, .. } => flag.into(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn decodes_protobuf_struct() {
        let encoded = hex::decode(concat!(
            "0a310a0161122c322a0a091100000000000000400a0911000000000000e03f0a021a000a0220",
            "000a0208000a022a000a0232000a170a016212122a100a0e0a01631209110000000000000000"
        ))
        .unwrap();
        let expected = json!({ "a": [2, 0.5, "", false, null, {}, []], "b": { "c": 0 } });
        assert_eq!(decode_object(&encoded, 0), Ok(expected));
    }

    #[test]
    fn rejects_excessive_nesting() {
        let nest = |object, _| {
            let value = Some(ProtobufValue {
                object: Some(object),
                ..ProtobufValue::default()
            });
            let fields = vec![ProtobufField {
                name: "a".into(),
                value,
            }];
            ProtobufStruct { fields }.encode_to_vec()
        };
        let encoded = (0..=MAX_DEPTH).fold(Vec::new(), nest);
        assert!(decode_object(&encoded, 0).is_err());
    }
}
