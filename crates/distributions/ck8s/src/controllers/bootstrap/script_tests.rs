//! Runs the bootstrap scripts in a temporary directory, with stubs for the snap's commands.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::process::Command;

use tempfile::TempDir;

/// The root directory of a fake machine.
struct MachineRoot(TempDir);

impl MachineRoot {
    fn new() -> Self {
        let root = Self(TempDir::new().unwrap());
        root.write_file("bin/sleep", "#!/bin/sh");
        for name in ["join-token", "node-name", "microcluster-address"] {
            root.write_file(&format!("capi/etc/{name}"), name);
        }
        root
    }

    fn write_file(&self, path: &str, content: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
    }

    /// Runs `script` with its absolute paths made relative to this directory. Returns whether it
    /// succeeded, and the file `calls` that the stubs write.
    fn run_script(&self, script: &str) -> (bool, String) {
        let script =
            ["capi", "snap", "var", "run"]
                .iter()
                .fold(script.to_owned(), |script, name| {
                    script
                        .replace(&format!(" /{name}/"), &format!(" ./{name}/"))
                        .replace(&format!("=/{name}/"), &format!("=./{name}/"))
                });
        let output = Command::new("bash")
            .args(["-c", &script])
            .current_dir(self.0.path())
            .env_clear()
            .env("PATH", "./bin:/usr/bin:/bin")
            .output()
            .unwrap();
        let calls = fs::read_to_string(self.0.path().join("calls")).unwrap();
        (output.status.success(), calls)
    }
}

/// Runs `script` with a `k8s` that fails with each of `errors` in turn, and then succeeds. Returns
/// whether the script succeeded, and the number of `k8s` calls.
fn run_with_k8s_errors(script: &str, errors: &[&str]) -> (bool, usize) {
    let root = MachineRoot::new();
    root.write_file("errors", &errors.join("\n"));
    root.write_file(
        "bin/k8s",
        "#!/bin/sh\necho >>calls\n! sed -n \"$(wc -l <calls)p\" errors | grep . >&2",
    );
    let (is_success, calls) = root.run_script(script);
    (is_success, calls.lines().count())
}

const JOIN_SCRIPT: &str = include_str!("scripts/join-cluster.sh");
const OUTAGE_ERROR: &str = "1 join attempts were unsuccessful. Last error: connection refused";

#[test]
fn join_is_retried_after_outage() {
    assert_eq!(
        run_with_k8s_errors(JOIN_SCRIPT, &[OUTAGE_ERROR; 2]),
        (true, 3)
    );
}

#[test]
fn join_fails_after_five_attempts() {
    assert_eq!(
        run_with_k8s_errors(JOIN_SCRIPT, &[OUTAGE_ERROR; 9]),
        (false, 5)
    );
}

#[test]
fn join_is_not_retried_with_spent_token() {
    for error in [
        "failed to handle rollout-upgrade: the joining node has a different patch version than cluster nodes",
        "1 join attempts were unsuccessful. Last error: CoreTokenRecord not found",
        "HTTP request for worker node info failed: invalid token",
    ] {
        assert_eq!(
            run_with_k8s_errors(JOIN_SCRIPT, &[error]),
            (false, 1),
            "{error}"
        );
    }
}

#[test]
fn failure_to_disable_version_check_does_not_fail_bootstrap() {
    let script = include_str!("scripts/disable-version-check.sh");
    assert_eq!(run_with_k8s_errors(script, &["timeout"; 9]), (true, 3));
}

/// Asserts that images are imported through the socket in `socket_directory`, if
/// `containerd-base-dir` is `base`.
#[track_caller]
fn assert_images_use_socket_in(socket_directory: &str) {
    let root = MachineRoot::new();
    root.write_file("capi/etc/containerd-base-dir", "base");
    root.write_file("capi/images/image.tar", "");
    root.write_file("snap/k8s/current/bin/ctr", "#!/bin/sh\necho \"$@\" >>calls");
    fs::create_dir_all(root.0.path().join(socket_directory)).unwrap();
    let socket = format!("{socket_directory}/containerd.sock");
    let _listener = UnixListener::bind(root.0.path().join(&socket)).unwrap();
    let (_, calls) = root.run_script(include_str!("scripts/load-images.sh"));
    assert!(calls.contains(&format!("--address {socket} ")), "{calls}");
}

#[test]
fn loads_images_through_socket_of_1_35() {
    assert_images_use_socket_in("base/k8s-containerd/run/containerd");
}

#[test]
fn loads_images_through_socket_of_1_36() {
    assert_images_use_socket_in("base/run/containerd");
}
