//! Verifies the fake MAAS API with python-libmaas, and the generated user data with cloud-init.

use std::process::Command;

use capyard_maas_fake::FakeMaas;
use capyard_testkit::{CommandOutput, Python, Sandbox};
use serde_json::{Value, json};

use crate::CAPYARD;

const LIBMAAS_SCRIPT: &str = r#"
import asyncio, base64, json, os
from maas.client import bones, enum, utils

async def main():
    url, key = os.environ["MAAS_ENDPOINT"] + "/api/2.0/", utils.creds.Credentials.parse(os.environ["MAAS_API_KEY"])
    maas = await bones.SessionAPI.fromURL(url, credentials=key)
    unauthorized = await bones.SessionAPI.fromURL(url, credentials=utils.creds.Credentials("a", "b", "c"))
    async def get_error_status(call):
        try: await call
        except bones.CallError as error: return error.status
    status = lambda machine: enum.NodeStatus(machine["status"]).name
    allocated = await maas.Machines.allocate(cpu_count=2, tags=["worker", "ssd"], agent_name="own")
    id = allocated["system_id"]
    record = await maas.DNSResources.create(fqdn="a.maas", ip_addresses="")
    print(json.dumps([
        allocated["hostname"], status(allocated),
        [machine["system_id"] == id for machine in await maas.Machines.read(agent_name="own")],
        (await maas.Machine.update(system_id=id, swap_size=0))["swap_size"],
        await get_error_status(maas.Machine.deploy(system_id=id, distro_series="warty")),
        status(await maas.Machine.deploy(system_id=id, distro_series="ubuntu", user_data=base64.b64encode(b"x").decode())),
        await get_error_status(maas.Machine.deploy(system_id=id)),
        (await maas.DNSResource.update(id=record["id"], ip_addresses="10.9.0.1 10.9.0.2"))["ip_addresses"],
        status(await maas.Machine.release(system_id=id)),
        (await maas.DNSResources.read(fqdn="a.maas"))[0]["ip_addresses"],
        await get_error_status(maas.DNSResource.delete(id=record["id"])),
        await get_error_status(maas.DNSResources.read(fqdn="a.nowhere")),
        await get_error_status(maas.Machines.allocate(mem=999999)),
        await get_error_status(maas.Machines.allocate(tags=["gpu"])),
        await get_error_status(unauthorized.Machines.read()),
    ]))
asyncio.run(main())
"#;

#[test]
fn fake_api_works_with_libmaas() {
    let (python, sandbox) = (Python::fetch(), Sandbox::new(CAPYARD));
    let maas = sandbox.block_on(FakeMaas::start_api_only());
    let (first_address, second_address) =
        (json!({ "ip": "10.9.0.1" }), json!({ "ip": "10.9.0.2" }));
    assert_eq!(
        CommandOutput::capture(
            python
                .build_command(LIBMAAS_SCRIPT)
                .envs(maas.get_variables())
        )
        .parse_json(),
        json!(["rack-11", "ALLOCATED", [true], 0, 400, "DEPLOYING", 409, [first_address, second_address], "RELEASING", [{ "ip": null }, second_address], null, 404, 409, 400, 401])
    );
    assert_eq!(maas.lock_region().list_resources(), [""; 0]);
}

/// Renders user data and validates it against cloud-init's schema. Prints it as JSON, with `runcmd`
/// converted to one script.
const CLOUD_INIT_SCRIPT: &str = r#"
import json, sys, yaml
from cloudinit import util
from cloudinit.config.schema import get_schema, validate_cloudconfig_schema
from cloudinit.handlers.jinja_template import render_jinja_payload

text = render_jinja_payload(open(sys.argv[1]).read(), "user-data", {"ds": {"meta_data": {"local-hostname": "rack-0.maas"}}})
assert text.startswith('#cloud-config') and "CI_MISSING_JINJA_VAR" not in text
config = yaml.safe_load(text)
validate_cloudconfig_schema(config, get_schema(), strict=True)
print(json.dumps({**config, "script": util.shellify(config["runcmd"])}))
"#;

/// User data rendered by the real cloud-init, as JSON.
pub(crate) struct RenderedUserData(pub Value);

impl RenderedUserData {
    #[track_caller]
    pub(crate) fn render(python: &Python, sandbox: &Sandbox, user_data: &str) -> Self {
        Self(
            CommandOutput::capture(
                python
                    .build_command(CLOUD_INIT_SCRIPT)
                    .arg(sandbox.write_file("user-data", user_data)),
            )
            .parse_json(),
        )
    }

    #[track_caller]
    pub(crate) fn get_file(&self, path: &str) -> &str {
        self.0["write_files"]
            .as_array()
            .unwrap()
            .iter()
            .find(|file| file["path"] == path)
            .unwrap()["content"]
            .as_str()
            .unwrap()
    }

    /// Runs `runcmd` under a temporary root with stub commands, of which `failing_command` fails.
    /// Returns the logged calls, /etc/environment and the success marker, line by line.
    pub(crate) fn run_with_stubs(&self, sandbox: &Sandbox, failing_command: &str) -> Vec<String> {
        let root = tempfile::tempdir_in(sandbox.get_path("")).unwrap();
        let (root, name) = (
            root.path().display().to_string(),
            root.path().file_name().unwrap().display().to_string(),
        );
        let prefix_paths = |text: &str| {
            ["/capi/", "/run/cluster-api", "/etc/environment", "/home/"]
                .iter()
                .fold(text.into(), |text: String, path| {
                    text.replace(path, &format!("{root}{path}"))
                })
        };
        for file in self.0["write_files"].as_array().unwrap() {
            let path = sandbox.write_file(
                &format!("{name}{}", file["path"].as_str().unwrap()),
                prefix_paths(file["content"].as_str().unwrap()),
            );
            std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700))
                .unwrap();
        }
        sandbox.write_file(&format!("{name}/etc/environment"), "");
        for command in ["snap", "k8s", "systemctl", "curl", "sleep"] {
            sandbox.write_script(
                &format!("{name}/bin/{command}"),
                &format!(
                    "echo {command} \"$@\" >> {root}/log; [ {command} != '{failing_command}' ]"
                ),
            );
        }
        let mut shell = Command::new("sh");
        CommandOutput::capture(
            shell
                .env_clear()
                .env("PATH", format!("{root}/bin:/usr/bin:/bin"))
                .arg("-c")
                .arg(prefix_paths(self.0["script"].as_str().unwrap())),
        );
        let read_file = |file: &str| {
            std::fs::read_to_string(format!("{root}/{file}"))
                .unwrap_or_default()
                .replace(&root, "")
        };
        [
            "log",
            "etc/environment",
            "run/cluster-api/bootstrap-success.complete",
        ]
        .map(read_file)
        .concat()
        .lines()
        .map(String::from)
        .collect()
    }
}

#[test]
fn user_data_honors_snap_and_proxy_settings() {
    let (python, mut sandbox) = (Python::fetch(), Sandbox::new(CAPYARD));
    let maas = sandbox.block_on(FakeMaas::start_api_only());
    sandbox.variables.extend(maas.get_variables());
    let management = sandbox.start_management_cluster();
    let render = |name: &str, settings: &[&str]| {
        let manifest = sandbox
            .run(&format!(
                "new {name} --provider maas --workers 0 --kubernetes v1.34.3"
            ))
            .assert_success();
        let default_settings =
            "controlPlane:\n      nodeTaints: [node-role.kubernetes.io/control-plane:NoSchedule]";
        let manifest = manifest.replace(default_settings, &settings.join("\n    "));
        let deployed_count = maas.lock_region().list_guests().len();
        management
            .apply(
                Vec::from_iter(
                    manifest
                        .split("---\n")
                        .filter(|document| !document.contains("kind: Secret")),
                )
                .join("---\n"),
            )
            .assert_success();
        let guest = capyard_testkit::wait_for("a machine is deployed", || {
            maas.lock_region()
                .list_guests()
                .into_iter()
                .nth(deployed_count)
        });
        RenderedUserData::render(&python, &sandbox, &guest.user_data)
    };
    let list_calls = |rendered: &RenderedUserData, failing_command, substring: &str| {
        Vec::from_iter(
            rendered
                .run_with_stubs(&sandbox, failing_command)
                .into_iter()
                .filter(|line| line.contains(substring)),
        )
    };

    let plain = render(
        "plain",
        &[
            "additionalUserData: {packages: '[jq]'}",
            "postRunCommands: [curl after]",
        ],
    );
    assert_eq!(
        list_calls(&plain, "", "snap"),
        ["snap install --classic k8s --channel 1.34-classic/stable"]
    );
    assert_eq!(
        (
            &plain.0["packages"],
            list_calls(&plain, "", "after").len(),
            list_calls(&plain, "", "success").len()
        ),
        (&json!(["jq"]), 1, 1)
    );
    assert_eq!(
        plain.run_with_stubs(&sandbox, "k8s").last().unwrap(),
        "k8s bootstrap --name  --address :2380 --file /capi/etc/config.yaml"
    );
    assert_eq!(
        (
            list_calls(&plain, "snap", "snap install").len(),
            list_calls(&plain, "snap", "k8s bootstrap").len()
        ),
        (5, 0)
    );

    let proxied = render(
        "proxied",
        &[
            "revision: '12; curl no'",
            "httpsProxy: http://proxy:3128",
            "snapstoreProxyDomain: store",
            "snapstoreProxyId: id",
        ],
    );
    assert_eq!(
        list_calls(&proxied, "", "snap "),
        [
            "snap ack /dev/stdin",
            "snap set core proxy.store=id",
            "snap install --classic k8s --revision 12; curl no"
        ]
    );
    assert_eq!(
        list_calls(&proxied, "", "3128"),
        [
            "https_proxy=http://proxy:3128",
            "HTTPS_PROXY=http://proxy:3128"
        ]
    );

    let files = "files: [{path: /home/snaps/a.snap, content: a}, {path: /home/snaps/a.assert, content: a}, {path: /capi/manifests/a.yaml, content: a}]";
    let local = render("local", &["localPath: /home/snaps", files]);
    assert_eq!(
        list_calls(&local, "", "/a."),
        [
            "snap ack /home/snaps/a.assert",
            "snap install --classic /home/snaps/a.snap",
            "k8s kubectl apply -f /capi/manifests/a.yaml"
        ]
    );

    let air_gapped = render(
        "apart",
        &[
            "airGapped: true",
            "preRunCommands: [curl first, curl second]",
        ],
    );
    assert_eq!(
        (
            list_calls(&air_gapped, "", "snap").len(),
            air_gapped.run_with_stubs(&sandbox, "curl")
        ),
        (0, vec!["curl first".into()])
    );

    management
        .run("create secret generic servers --from-literal=value=https://a:2379,https://b:2379")
        .assert_success();
    for name in ["external-etcd", "external-apiserver-etcd-client"] {
        management
            .run(&format!("create secret generic {name} --from-literal=tls.crt={name} --from-literal=tls.key=key"))
            .assert_success();
    }
    let external = render(
        "external",
        &[
            "bootstrapConfig: {content: 'datastore-type: external'}",
            "controlPlane: {datastoreServersSecretRef: {name: servers}}",
        ],
    );
    let config = external.get_file("/capi/etc/config.yaml");
    assert!(
        [
            "- https://b:2379",
            "datastore-ca-crt: external-etcd",
            "datastore-client-key: key"
        ]
        .iter()
        .all(|line| config.contains(line))
            && !config.contains("etcd-port")
    );
}
