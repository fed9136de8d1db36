//! Tests of the conversion between v1alpha1 and v1beta1 of BareMetalHost and HardwareData.

use capyard_api::crd::CrdDefinition;
use serde_json::{Value, json};

use super::list_crd_definitions;

const V1ALPHA1: &str = "metal3.io/v1alpha1";
const V1BETA1: &str = "metal3.io/v1beta1";

fn find_definition(object: &Value) -> CrdDefinition {
    let mut definitions = list_crd_definitions().into_iter();
    definitions
        .find(|definition| object["kind"] == *definition.kind.name)
        .unwrap()
}

fn convert_to_v1beta1(stored_object: &Value) -> Value {
    find_definition(stored_object).convert_to_version(stored_object.clone(), V1BETA1, &|_, _| None)
}

fn convert_to_v1alpha1(object: &Value) -> Value {
    find_definition(object)
        .convert_to_storage_version(object.clone())
        .0
}

fn build_object(api_version: &str, kind: &str, spec: Value) -> Value {
    let metadata = json!({ "namespace": "team", "name": "a" });
    json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec })
}

/// Returns a v1alpha1 host with each field that v1beta1 renames or lacks.
fn build_stored_host() -> Value {
    let image =
        json!({ "url": "http://a/b", "checksum": "0", "checksumType": "md5", "format": "vmdk" });
    let spec = json!({
        "online": true,
        "consumerRef": { "apiVersion": "example.com/v2", "kind": "Consumer", "namespace": "team", "name": "b", "uid": "1" },
        "image": image,
        "userData": { "namespace": "team", "name": "bootstrap" },
        "rootDeviceHints": { "deviceName": "/dev/sdb", "model": "m", "vendor": "v" },
        "firmware": { "sriovEnabled": true },
    });
    let mut host = build_object(V1ALPHA1, "BareMetalHost", spec);
    host["status"] = json!({
        "poweredOn": false,
        "hardware": { "nics": [{ "name": "eno1" }] },
        "hardwareProfile": "unknown",
        "provisioning": { "ID": "node-1", "state": "provisioned", "image": image },
    });
    host
}

/// Applies `spec_patch` to the v1beta1 form of [`build_stored_host`], and returns the stored spec.
fn patch_in_v1beta1(spec_patch: Value) -> Value {
    let mut host = convert_to_v1beta1(&build_stored_host());
    json_patch::merge(&mut host["spec"], &spec_patch);
    convert_to_v1alpha1(&host)["spec"].take()
}

#[test]
fn converts_host_spec_to_v1beta1() {
    let expected = json!({
        "powerState": "poweredOn",
        "consumerRef": { "apiGroup": "example.com", "kind": "Consumer", "namespace": "team", "name": "b" },
        "image": { "url": "http://a/b", "checksum": "0" },
        "userDataName": "bootstrap",
        "rootDeviceHints": { "devicePath": "/dev/sdb", "modelContains": "m", "vendorContains": "v" },
    });
    assert_eq!(convert_to_v1beta1(&build_stored_host())["spec"], expected);
}

#[test]
fn converts_host_status_to_v1beta1() {
    let image = json!({ "url": "http://a/b", "checksum": "0" });
    let provisioning = json!({ "id": "node-1", "state": "provisioned", "image": image });
    assert_eq!(
        convert_to_v1beta1(&build_stored_host())["status"],
        json!({ "powerState": "poweredOff", "provisioning": provisioning })
    );
}

#[test]
fn stored_host_survives_round_trip() {
    let host = build_stored_host();
    assert_eq!(convert_to_v1alpha1(&convert_to_v1beta1(&host)), host);
}

#[test]
fn edit_in_v1beta1_preserves_other_fields() {
    let mut expected = build_stored_host()["spec"].take();
    expected["online"] = false.into();
    assert_eq!(
        patch_in_v1beta1(json!({ "powerState": "poweredOff" })),
        expected
    );
}

#[test]
fn new_image_does_not_inherit_checksum_type_or_format() {
    let image = json!({ "url": "http://a/c", "checksum": "1" });
    assert_eq!(patch_in_v1beta1(json!({ "image": image }))["image"], image);
}

#[test]
fn removed_fields_are_not_partially_restored() {
    let spec =
        patch_in_v1beta1(json!({ "image": null, "consumerRef": null, "userDataName": null }));
    for field in ["image", "consumerRef", "userData"] {
        assert_eq!(spec.get(field), None, "{field}");
    }
}

#[test]
fn new_consumer_has_api_group_without_version() {
    let spec = patch_in_v1beta1(json!({ "consumerRef": { "name": "c" } }));
    assert_eq!(
        spec["consumerRef"],
        json!({ "apiVersion": "example.com/", "kind": "Consumer", "namespace": "team", "name": "c" })
    );
}

#[test]
fn host_created_in_v1beta1_has_empty_hardware_profile() {
    let host = build_object(
        V1BETA1,
        "BareMetalHost",
        json!({ "powerState": "poweredOff" }),
    );
    assert_eq!(
        convert_to_v1alpha1(&host)["spec"],
        json!({ "online": false, "hardwareProfile": "empty" })
    );
}

#[test]
fn unobserved_power_state_is_unknown() {
    let mut host = build_stored_host();
    host["status"] = json!({ "operationalStatus": "discovered" });
    assert_eq!(convert_to_v1beta1(&host)["status"]["powerState"], "unknown");
}

#[test]
fn converts_hardware_data_in_both_directions() {
    let build_data = |api_version, cpu: Value, nics: Value| {
        build_object(
            api_version,
            "HardwareData",
            json!({ "hardware": { "cpu": cpu, "nics": nics } }),
        )
    };
    let stored_data = build_data(
        V1ALPHA1,
        json!({ "count": 8 }),
        json!([{ "model": "0x8086 0x1572" }, { "model": "0x1572" }, { "model": "0x8086 " }]),
    );
    let v1beta1_data = build_data(
        V1BETA1,
        json!({ "threadCount": 8 }),
        json!([{ "vendor": "0x8086", "deviceID": "0x1572" }, { "deviceID": "0x1572" }, { "vendor": "0x8086" }]),
    );
    assert_eq!(convert_to_v1beta1(&stored_data), v1beta1_data);
    assert_eq!(convert_to_v1alpha1(&v1beta1_data), stored_data);
}
