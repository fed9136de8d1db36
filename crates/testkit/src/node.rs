//! Code shared by the fake Kubernetes distributions: process launch, certificates and Node status.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use capyard_api::Kind;
use capyard_binary_cache::Program;
use capyard_kube_client::{ApiError, KubeClient, ObjectRef};
use capyard_pki::{
    CertificateAuthority, Credential, KeyAlgorithm, PrivateKey, ServingNames, Validity,
};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::Tools;

/// Writes `content` to the file `name` in `directory`, and returns its path.
pub fn write_file(directory: &Path, name: &str, content: &str) -> String {
    std::fs::write(directory.join(name), content).unwrap();
    directory.join(name).display().to_string()
}

/// Starts `program` with its log in `directory`. It is killed when the `Child` is dropped.
pub fn spawn_program(
    tools: &Tools,
    directory: &Path,
    program: Program,
    flags: &[(&str, &str)],
) -> Child {
    let log = std::fs::File::create(directory.join(program.name()).with_extension("log")).unwrap();
    let mut command = Command::new(tools.located.get_required(program).unwrap());
    command.env_clear().args(
        flags
            .iter()
            .map(|(name, value)| format!("--{name}={value}")),
    );
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log)
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

/// Generates an ECDSA P-256 key.
pub fn generate_key() -> PrivateKey {
    PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap()
}

/// Returns a validity period of 365 days from now.
pub fn create_one_year_validity() -> Validity {
    Validity::from_days(365, Timestamp::now())
}

/// Issues a serving certificate for `names` with a new key, valid for one year.
pub fn issue_server_certificate(
    authority: &CertificateAuthority,
    names: &ServingNames,
) -> Credential {
    authority
        .issue_server_certificate("fake", names, generate_key(), create_one_year_validity())
        .unwrap()
}

/// Sleeps for 500 ms.
pub async fn sleep_poll_interval() {
    tokio::time::sleep(Duration::from_millis(500)).await;
}

/// Creates `object`, and ignores a 409 Conflict.
pub async fn create_if_absent(
    api: &KubeClient,
    kind: Kind,
    object: &Value,
) -> Result<(), ApiError> {
    match api
        .create(
            &ObjectRef::new(
                kind,
                object["metadata"]["namespace"].as_str().unwrap_or_default(),
                "",
            ),
            object,
        )
        .await
    {
        Err(error) if error.code() != Some(409) => Err(error),
        _ => Ok(()),
    }
}

/// Builds Node conditions with no pressure, whose `Ready` status is `ready`.
pub fn build_node_conditions(ready: &str, message: &str) -> Value {
    let condition = |name, status| json!({ "type": name, "status": status, "message": message, "lastTransitionTime": Timestamp::now() });
    ["MemoryPressure", "DiskPressure", "PIDPressure"]
        .into_iter()
        .map(|name| condition(name, "False"))
        .chain([condition("Ready", ready)])
        .collect()
}
