//! Metal3 faults, each injected into a separate cluster.

use std::time::Duration;

use serde_json::json;

use super::build_manifest_with_ip_pool;
use crate::metal3::{EXAMPLE, Metal3Fixture};
use crate::troubleshooting::{
    FaultCase, assert_doctor_agrees, assert_faults_reported, assert_faults_reported_with_timeout,
};

#[test]
fn reports_metal3_faults() {
    let fixture = Metal3Fixture::new(6);
    let Metal3Fixture {
        rack,
        management,
        sandbox,
    } = &fixture;
    rack.lock_servers()[0].ipv4 = None;
    rack.lock_servers()[1].is_disconnected = true;
    management.run("create secret generic mistyped --from-literal=username=operator --from-literal=password=slip").assert_success();
    let host_faults = [
        json!({}),
        json!({}),
        json!({ "bmc": { "credentialsName": "mistyped" } }),
        json!({ "rootDeviceHints": { "deviceName": "/dev/nvme0n1" } }),
        json!({}),
        json!({ "bmc": { "address": "redfish-virtualmedia+http://127.0.0.1:9/redfish/v1/Systems/1" } }),
    ];
    let mut objects = capyard_manifest::parse_values(&capyard_findings::Source::new(
        "",
        rack.build_hosts_manifest(),
    ))
    .unwrap();
    for (index, fault) in host_faults.into_iter().enumerate() {
        let labels = json!({ "number": index.to_string() });
        json_patch::merge(
            &mut objects[index + 1],
            &json!({ "metadata": { "labels": labels }, "spec": fault }),
        );
    }
    for object in &objects {
        fixture.apply(&object.to_string());
    }

    let inject_fault = |heading, cluster, label, host: u8, manifest: &str| {
        let selector =
            format!("      hostSelector: {{matchLabels: {{number: '{host}'}}}}\n      image:\n");
        fixture.apply(
            &manifest
                .replace("my-cluster", cluster)
                .replace("      image:\n", &selector),
        );
        FaultCase {
            heading,
            cluster,
            label,
        }
    };
    let exhausted_pool = build_manifest_with_ip_pool()
        .replace(".109", ".100")
        .replace(
            "  prefix: 24",
            "  prefix: 24\n  preAllocations: {other: 192.168.122.100}",
        );
    let cases = [
        inject_fault(
            "Host has only link-local addresses",
            "local",
            "error[no-usable-address]",
            0,
            EXAMPLE,
        ),
        inject_fault(
            "Ramdisk callback timeout",
            "silent",
            "error[ramdisk-silent]",
            1,
            EXAMPLE,
        ),
        inject_fault(
            "BMC credentials rejected",
            "login",
            "error[bmc-credentials-refused]",
            2,
            EXAMPLE,
        ),
        inject_fault(
            "No disk matches rootDeviceHints",
            "disk",
            "error[root-disk-missing]",
            3,
            EXAMPLE,
        ),
        inject_fault(
            "IP pool exhausted",
            "pool",
            "error[pool-exhausted]",
            4,
            &exhausted_pool,
        ),
        inject_fault(
            "BMC unreachable",
            "offline",
            "error[bmc-unreachable]",
            5,
            EXAMPLE,
        ),
    ];
    // One fault appears only after Ironic has inspected, cleaned and provisioned a host. That takes
    // over five minutes on two slow cores, because Ironic builds an ISO for each of six hosts.
    assert_faults_reported_with_timeout(Duration::from_mins(15), sandbox, &cases);
    for case in &cases {
        assert_doctor_agrees(sandbox, case);
    }
    assert_faults_reported(
        sandbox,
        &[inject_fault(
            "No available host",
            "no-host",
            "error[no-free-host]",
            0,
            EXAMPLE,
        )],
    );
    assert!(
        rack.lock_servers()[1..]
            .iter()
            .all(|server| !server.log.contains(&"write"))
    );

    management
        .patch(
            "secret/mistyped",
            &json!({ "stringData": { "password": capyard_metal3_fake::PASSWORD } }),
        )
        .assert_success();
    capyard_testkit::wait_until("the corrected password is used without delay", || {
        rack.lock_servers()[2].log.contains(&"inspect")
    });
    sandbox.run("down --all --yes").assert_success();
}
