//! The embedded management cluster.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use capyard_testkit::{CommandOutput, Sandbox, wait_for, wait_until};

use crate::{CAPYARD, kill};

const CREATE_SECRET: &str =
    "create secret generic canary --from-literal=word=a-word-to-keep-secret";

#[test]
fn restarts_processes_and_preserves_state() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = sandbox.start_management_cluster();
    management.run(CREATE_SECRET).assert_success();
    for process in [
        "manager",
        "kube-controller-manager",
        "kube-apiserver",
        "etcd",
    ] {
        let old_pid = wait_for("the process runs", || sandbox.get_process_pid(process));
        kill(old_pid);
        wait_until("the process has restarted", || {
            sandbox
                .get_process_pid(process)
                .is_some_and(|new_pid| new_pid != old_pid)
        });
    }
    wait_until("the API server responds", || {
        management.run("get secret canary").status == 0
    });

    sandbox.run("plane stop").assert_success();
    let status = sandbox.run("status");
    assert_eq!(status.status, 1);
    assert!(
        status
            .stderr
            .contains("the management cluster has been down since 20"),
        "{status}"
    );
    sandbox
        .start_management_cluster()
        .run("get secret canary")
        .assert_success();

    let etcd = sandbox.get_process_pid("etcd").unwrap();
    kill(sandbox.get_process_pid("supervisor").unwrap());
    wait_until("`plane status` reports the crash", || {
        sandbox.run("plane status --format json").parse_json()["running"] == false
    });
    assert!(
        std::fs::read_link(format!("/proc/{etcd}/exe")).is_err(),
        "etcd outlived its supervisor"
    );
    sandbox
        .start_management_cluster()
        .run("get secret canary")
        .assert_success();
}

#[test]
fn home_is_private_encrypted_and_isolated() {
    let sandbox = Sandbox::new(CAPYARD);
    let run_in_other_home = |arguments| {
        CommandOutput::capture(
            sandbox
                .build_command(arguments)
                .env("CAPYARD_HOME", "home-2"),
        )
        .assert_success()
    };
    let first = sandbox.start_management_cluster();
    first.run(CREATE_SECRET).assert_success();
    run_in_other_home("plane start");
    let second = sandbox
        .create_kubectl(&sandbox.write_file("second", run_in_other_home("plane kubeconfig")));
    assert_eq!(second.list_names("secrets"), [""; 0]);
    run_in_other_home("plane stop");
    assert_eq!(first.list_names("secrets"), ["canary"]);

    let is_allowed = |access: &str| {
        first
            .run(&format!("auth can-i --as=capyard-manager {access}"))
            .stdout
            .trim()
            == "yes"
    };
    assert!(is_allowed("patch machines.cluster.x-k8s.io"));
    assert!(
        !is_allowed("create clusterrolebindings")
            && !is_allowed("create pods")
            && !is_allowed("delete namespaces")
    );

    sandbox.run("plane stop").assert_success();
    visit_files(&sandbox.get_path("home/plane"), &mut |path, content| {
        assert_eq!(
            path.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{} is not private",
            path.display()
        );
        let needle = b"a-word-to-keep-secret";
        assert!(
            !content.windows(needle.len()).any(|window| window == needle),
            "{} contains a Secret in plaintext",
            path.display()
        );
    });
}

fn visit_files(path: &Path, check: &mut impl FnMut(&Path, &[u8])) {
    // etcd preallocates 64 MB for each WAL file and writes from the start, so 4 MiB suffices.
    let mut content = std::fs::read(path).unwrap_or_default();
    content.truncate(4 << 20);
    check(path, &content);
    for entry in std::fs::read_dir(path).into_iter().flatten() {
        visit_files(&entry.unwrap().path(), check);
    }
}

#[test]
fn systemd_unit_has_home_and_no_secrets() {
    let mut sandbox = Sandbox::new(CAPYARD);
    sandbox
        .variables
        .push(("MAAS_API_KEY", "a:secret:key".into()));
    let unit = sandbox.run("plane service").assert_success();
    let directory = sandbox.get_path("").display().to_string();
    insta::assert_snapshot!(unit.replace(&directory, "/sandbox/"));
}

mod long {
    use super::*;

    #[test]
    fn acknowledged_writes_survive_full_disk_and_crash() {
        let sandbox = Sandbox::new(CAPYARD);
        std::fs::create_dir(sandbox.get_path("home")).unwrap();
        CommandOutput::capture(
            sandbox
                .build_busybox_command("mount -t tmpfs -o size=256m,mode=700 tmpfs")
                .arg(sandbox.get_path("home")),
        )
        .assert_success();
        let (management, mut stored) = (sandbox.start_management_cluster(), Vec::new());
        let payload = sandbox.write_file("filling", "a".repeat(900_000));
        let mut create_secret = |index: u32| {
            let name = format!("s{index:03}");
            let result = management.run(&format!(
                "create secret generic {name} --from-file={} --request-timeout=10s",
                payload.display()
            ));
            stored.extend((result.status == 0).then_some(name));
            result.status == 0
        };
        assert!(create_secret(0));
        let filler_file = sandbox.get_path("home/ballast");
        CommandOutput::capture(
            sandbox
                .build_busybox_command("dd if=/dev/zero bs=64k")
                .arg(format!("of={}", filler_file.display())),
        );
        assert!(
            (1..200).any(|index| !create_secret(index)),
            "the disk never filled"
        );

        let processes = [
            "supervisor",
            "manager",
            "kube-controller-manager",
            "kube-apiserver",
            "etcd",
        ];
        for pid in processes
            .map(|name| sandbox.get_process_pid(name))
            .into_iter()
            .flatten()
        {
            // Killing the supervisor also kills its children, so `pid` may no longer exist.
            let _ =
                nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), nix::sys::signal::SIGKILL);
        }
        wait_until("`plane status` reports the crash", || {
            sandbox.run("plane status --format json").parse_json()["running"] == false
        });
        std::fs::remove_file(filler_file).unwrap();
        let found = sandbox.start_management_cluster().list_names("secrets");
        assert!(
            stored.iter().all(|name| found.contains(name)),
            "{stored:?} {found:?}"
        );
    }
}
