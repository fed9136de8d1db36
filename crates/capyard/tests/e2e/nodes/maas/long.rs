//! MAAS tests of the `full` profile.

use capyard_maas_fake::{FakeMaas, KEY};
use capyard_testkit::{Kubectl, Python, Sandbox, wait_for, wait_until};
use serde_json::{Value, json};

use super::{CLUSTER_NAME, MaasFixture, REPORT};
use crate::maas::RenderedUserData;
use crate::nodes::long::use_demo_kubeadm_config;
use crate::troubleshooting::{
    FaultCase, assert_doctor_agrees, assert_faults_reported, assert_page_section,
};
use crate::{CAPYARD, mask_volatile_values};

const CONTROL_PLANE: &str = "ck8scontrolplane/mycank8scluster-control-plane";

#[test]
fn report_maas_ck8s() {
    let (python, mut fixture) = (Python::fetch(), MaasFixture::new());
    fixture.maas.lock_region().dropped_responses = vec!["POST dnsresources", "allocate", "deploy"];
    fixture.run_kubectl("apply");
    fixture.wait_for_machines(2);
    assert_eq!(
        fixture.get_status()["warnings"][0]["code"],
        "name-unresolved"
    );

    fixture.maas.serve_resolver(&fixture.sandbox);
    let MaasFixture {
        maas,
        management,
        sandbox,
    } = &fixture;
    let cluster = sandbox.connect_workload_cluster(CLUSTER_NAME);
    assert_eq!(cluster.list_names("nodes"), ["rack-0.maas", "rack-8.maas"]);
    wait_until("the API server has created its Service", || {
        cluster.list_names("services") == ["kubernetes"]
    });
    assert_eq!(
        cluster.get("service/kubernetes")["spec"]["clusterIP"],
        "10.152.0.1"
    );
    fixture.assert_serving_certificate_names(1);
    wait_until("the warning is cleared", || {
        fixture.get_status()["warnings"][0].is_null()
    });
    assert!(
        sandbox
            .run(&format!("doctor {CLUSTER_NAME}"))
            .assert_success()
            .contains("has one healthy member")
    );

    // The snap channel installs a different patch version than the spec requests.
    assert_eq!(
        cluster.get("node/rack-0.maas")["status"]["nodeInfo"]["kubeletVersion"],
        "v1.33.7"
    );
    assert!(
        sandbox
            .run("up -f report.yaml")
            .stderr
            .contains("Nothing to change")
    );
    let guests = maas.lock_region().list_guests();
    let [first, worker] =
        [0, 1].map(|index| RenderedUserData::render(&python, sandbox, &guests[index].user_data));
    assert_eq!(
        [
            first.get_file("/capi/etc/node-name"),
            worker.get_file("/capi/etc/snap-channel")
        ],
        ["rack-0.maas", "1.33-classic/stable"]
    );
    let config = first.get_file("/capi/etc/config.yaml");
    assert!(
        [
            "192.168.100.200-192.168.100.210",
            "reclaim-policy: Retain",
            "--watch-storage-available"
        ]
        .iter()
        .all(|setting| config.contains(setting))
    );
    assert!(
        !sandbox
            .run("plane logs manager")
            .assert_success()
            .contains(KEY.rsplit(':').next().unwrap())
    );

    fixture.run_kubectl("delete --ignore-not-found");
    fixture.assert_no_leaks();
    fixture.run_kubectl("apply --server-side");
    fixture.wait_for_machines(2);
    assert_eq!(
        management.get(&format!("maasmachinetemplate/{CLUSTER_NAME}-md-0"))["spec"]["template"]["spec"]
            ["resourcePool"],
        Value::Null
    );
    assert_eq!(
        sandbox
            .connect_workload_cluster(CLUSTER_NAME)
            .count_ready("nodes"),
        2
    );
}

#[test]
fn report_maas_ck8s_day2_operations() {
    let (python, mut fixture) = (Python::fetch(), MaasFixture::new());
    fixture.maas.serve_resolver(&fixture.sandbox);
    let MaasFixture {
        maas,
        management,
        sandbox,
    } = &fixture;
    sandbox.run("up -f report.yaml").assert_success();
    sandbox.write_file(
        "three.yaml",
        REPORT.replacen("replicas: 1", "replicas: 3", 1),
    );
    assert!(
        sandbox
            .run("up -f three.yaml")
            .stderr
            .contains("Machines: 2 to create")
    );
    fixture.wait_for_machines(4);
    fixture.assert_serving_certificate_names(3);
    let join_user_data = maas.lock_region().list_guests().remove(3).user_data;
    assert!(
        RenderedUserData::render(&python, sandbox, &join_user_data)
            .get_file("/capi/etc/config.yaml")
            .contains(&fixture.get_endpoint_host())
    );

    let machines = management.list_names("machines");
    management
        .run("annotate machines --all v1beta2.k8sd.io/refresh-certificates=90d")
        .assert_success();
    let all_have_annotation = |kind: &str, key: &str, value: &str| {
        management.list(kind).iter().all(|object| {
            object["metadata"]["annotations"][format!("v1beta2.k8sd.io/{key}")] == value
        })
    };
    wait_until("each Machine has refreshed its certificates", || {
        all_have_annotation("machines", "refresh-certificates-status", "done")
    });
    let expected_expiry = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(90 * 24))
        .strftime("valid until %Y-%m")
        .to_string();
    wait_until("the new certificates are served", || {
        sandbox
            .run(&format!("doctor {CLUSTER_NAME}"))
            .stdout
            .contains(&expected_expiry)
    });
    fixture.assert_serving_certificate_names(3);

    let (release, cluster) = (
        "channel=1.34-classic/stable",
        sandbox.connect_workload_cluster(CLUSTER_NAME),
    );
    for pool in ["ck8scontrolplanes", "machinedeployments"] {
        management
            .run(&format!(
                "annotate {pool} --all v1beta2.k8sd.io/in-place-upgrade-to={release}"
            ))
            .assert_success();
        if let Some(pid) = sandbox.get_process_pid("manager") {
            crate::kill(pid);
        }
        wait_until("the pool is upgraded", || {
            all_have_annotation(pool, "in-place-upgrade-release", release)
        });
    }
    assert!(
        cluster
            .list("nodes")
            .iter()
            .all(|node| node["status"]["nodeInfo"]["kubeletVersion"] == "v1.34.7")
    );
    assert_eq!(management.list_names("machines"), machines);

    scale_control_plane_down(&fixture, &cluster);

    *maas.get_snaps().requires_worker_name.lock() = true;
    management
        .run("scale machinedeployments --all --replicas=2")
        .assert_success();
    assert_faults_reported(
        sandbox,
        &[FaultCase {
            heading: "k8sd rejects the join token request",
            cluster: CLUSTER_NAME,
            label: "error[k8sd-refused]",
        }],
    );
    sandbox
        .run(&format!("down {CLUSTER_NAME} --yes"))
        .assert_success();
    fixture.assert_no_leaks();
}

fn scale_control_plane_down(fixture: &MaasFixture, cluster: &Kubectl) {
    let MaasFixture {
        maas, management, ..
    } = fixture;
    management
        .run(&format!("scale {CONTROL_PLANE} --replicas=1"))
        .assert_success();
    wait_until("two Machines are deleted", || {
        management.list_names("machines").len() == 2
    });
    fixture.wait_for_machines(2);
    fixture.assert_serving_certificate_names(1);
    assert_eq!(
        (maas.get_snaps().list_members(), cluster.list_names("nodes")),
        (
            vec!["rack-2.maas".into()],
            vec!["rack-2.maas".into(), "rack-8.maas".into()]
        )
    );
}

fn create_running_cluster() -> MaasFixture {
    let mut fixture = MaasFixture::new();
    fixture.maas.serve_resolver(&fixture.sandbox);
    fixture.sandbox.run("up -f report.yaml").assert_success();
    fixture
}

/// Returns a cluster with k8sd's version check enabled, as upstream creates it.
fn create_cluster_with_version_check() -> MaasFixture {
    let fixture = create_running_cluster();
    fixture.maas.get_snaps().set_version_check_enabled(true);
    fixture
        .management
        .run("annotate secrets --all capyard.io/k8sd-version-check-")
        .assert_success();
    fixture
}

fn scale_control_plane_up(fixture: &MaasFixture) {
    fixture
        .management
        .run(&format!("scale {CONTROL_PLANE} --replicas=3"))
        .assert_success();
}

#[test]
fn ck8s_control_plane_scales_after_channel_changes_patch_version() {
    let fixture = create_running_cluster();
    *fixture.maas.get_snaps().channel_patch_version.lock() = 8;
    scale_control_plane_up(&fixture);
    fixture.wait_for_machines(4);
}

#[test]
fn ck8s_join_disables_version_check_of_existing_cluster() {
    let fixture = create_cluster_with_version_check();
    scale_control_plane_up(&fixture);
    wait_until("the version check is disabled", || {
        !fixture.maas.get_snaps().is_version_check_enabled()
    });
}

#[test]
fn ck8s_mixed_patch_versions_block_join_until_version_check_is_disabled() {
    let fixture = create_cluster_with_version_check();
    let MaasFixture {
        maas,
        management,
        sandbox,
    } = &fixture;
    *maas.get_snaps().channel_patch_version.lock() = 8;
    management
        .run("annotate machinedeployments --all v1beta2.k8sd.io/in-place-upgrade-to=channel=1.33-classic/stable")
        .assert_success();
    let cluster = sandbox.connect_workload_cluster(CLUSTER_NAME);
    wait_until("the worker is upgraded", || {
        cluster.get("node/rack-8.maas")["status"]["nodeInfo"]["kubeletVersion"] == "v1.33.8"
    });
    scale_control_plane_up(&fixture);
    wait_until("`status` reports k8sd-version-check", || {
        fixture.get_status()["blockers"][0]["code"] == "k8sd-version-check"
    });
    assert_eq!(management.list_names("machines").len(), 2);

    maas.get_snaps().set_version_check_enabled(false);
    management
        .run(&format!(
            "annotate {CONTROL_PLANE} capyard.io/k8sd-version-check=disabled"
        ))
        .assert_success();
    fixture.wait_for_machines(4);
}

#[test]
fn doctor_explains_reported_certificate() {
    let mut fixture = MaasFixture::new();
    fixture.maas.serve_resolver(&fixture.sandbox);
    let MaasFixture { maas, sandbox, .. } = &fixture;
    let objects =
        capyard_manifest::parse_values(&capyard_findings::Source::new("", REPORT)).unwrap();
    *maas.get_snaps().replaced_config.lock() =
        objects[2]["spec"]["spec"]["bootstrapConfig"]["content"]
            .as_str()
            .map(Into::into);
    fixture.run_kubectl("apply");

    let findings = wait_for("doctor reports certificate-name", || {
        let findings = sandbox
            .run(&format!("doctor {CLUSTER_NAME} --format json"))
            .parse_json()["findings"]
            .as_array()
            .cloned()?;
        findings
            .iter()
            .any(|finding| finding["code"] == "certificate-name")
            .then_some(findings)
    });
    let get_message = |code: &str| {
        findings
            .iter()
            .find(|finding| finding["code"] == code)
            .unwrap()["message"]
            .as_str()
            .unwrap()
    };
    let names = "kubernetes, kubernetes.default, kubernetes.default.svc, kubernetes.default.svc.cluster, kubernetes.default.svc.cluster.local, 10.152.183.1";
    assert!(
        get_message("certificate-name")
            .contains(&format!("lacks the name {}", fixture.get_endpoint_host()))
            && get_message("certificate-name").ends_with(names)
    );
    let foreign_ca_message =
        get_message("certificate-foreign").replace(&fixture.get_endpoint_host(), "lab-012345.maas");
    assert_page_section(
        "Missing SANs in a cluster that upstream created from a bootstrapConfig",
        &textwrap::fill(&mask_volatile_values(&foreign_ca_message), 80),
    );
}

#[test]
fn kubeadm_on_maas_runs_pods() {
    let mut sandbox = Sandbox::with_nodes(CAPYARD);
    let maas = FakeMaas::in_sandbox(&mut sandbox);
    let generated_manifest = sandbox
        .run("new demo --provider maas --kubernetes v1.34.3 --distribution kubeadm")
        .assert_success();
    sandbox.write_file(
        "demo.yaml",
        use_demo_kubeadm_config(&generated_manifest, "MaasMachineTemplate"),
    );
    sandbox.run("up -f demo.yaml").assert_success();
    let cluster = sandbox.create_kubectl(&sandbox.write_file(
        "by-address",
        sandbox.run("kubeconfig demo --by-address").assert_success(),
    ));
    assert_eq!(
        cluster.get("node/rack-1.maas")["spec"]["providerID"],
        "maas:///default/m4x001"
    );
    wait_until("CoreDNS runs", || {
        cluster.count_ready("pods -n kube-system -l k8s-app=kube-dns") == 2
    });
    sandbox.run("down demo --yes").assert_success();
    assert_eq!(maas.lock_region().list_resources(), [""; 0]);
}

#[test]
fn troubleshooting_reports_maas_faults() {
    let sandbox = Sandbox::new(CAPYARD);
    let (maas, management) = (
        sandbox.block_on(FakeMaas::start_api_only()),
        sandbox.start_management_cluster(),
    );
    maas.lock_region().machines[8].is_faulty = true;
    let inject_fault = |heading, cluster: &'static str, label, (old, new): (&str, &str)| {
        let manifest = sandbox
            .run(&format!(
                "new {cluster} -n {cluster} --provider maas --kubernetes v1.34.3"
            ))
            .assert_success()
            .replace(old, new);
        management
            .apply(
                json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": cluster } }),
            )
            .assert_success();
        management
            .apply(
                maas.get_variables()
                    .iter()
                    .fold(manifest, |text, (name, value)| {
                        text.replace(&format!("${{{name}}}"), value)
                    }),
            )
            .assert_success();
        FaultCase {
            heading,
            cluster,
            label,
        }
    };
    let conflicting_config =
        "    bootstrapConfig: {content: 'pod-cidr: 10.1.0.0/16'}\n    controlPlane:\n";
    let cases = [
        inject_fault(
            "Invalid API key",
            "key",
            "error[credentials-refused]",
            ("${MAAS_API_KEY}", "a:b:c"),
        ),
        inject_fault(
            "DNS domain not found",
            "domain",
            "error[domain-unknown]",
            ("dnsDomain: maas", "dnsDomain: lab"),
        ),
        inject_fault(
            "No machine matches the allocation constraints",
            "large",
            "error[no-machine-matches]",
            ("minCPU: 2", "minCPU: 64\n      tags: [worker, ssd]"),
        ),
        inject_fault(
            "MAAS image not found",
            "image",
            "error[image-missing]",
            ("ubuntu/noble", "ubuntu/warty"),
        ),
        inject_fault(
            "Deployment failed",
            "disk",
            "error[deployment-failed]",
            ("minCPU: 2", "minCPU: 2\n      tags: [worker]"),
        ),
        inject_fault(
            "bootstrapConfig conflicts with the Cluster",
            "range",
            "error[bootstrap-config-invalid]",
            ("    controlPlane:\n", conflicting_config),
        ),
    ];
    assert_faults_reported(&sandbox, &cases);
    for case in &cases {
        assert_doctor_agrees(&sandbox, case);
    }
    sandbox.run("down --all --yes").assert_success();
    assert_eq!(maas.lock_region().list_resources(), [""; 0]);
}
