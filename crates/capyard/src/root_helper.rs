//! Starts the `local` provider's root helper through sudo.

use std::process::Command;

use anyhow::Result;
use capyard_api::Resource;
use capyard_kube_client::{KubeClient, ListParams};
use capyard_local::api::LocalCluster;
use capyard_local::client;
use capyard_local::client::HelperError;
use capyard_operations::user_error;
use tokio::net::UnixStream;

use crate::home::get_executable_path;
use crate::output::{is_interactive, print_message, prompt_yes_no};

/// Starts the helper after a reboot if `api` has local clusters, whose machines cannot restart
/// without it. A failure is printed and not returned, because other clusters do not need the
/// helper.
pub(crate) async fn resume_local_clusters(api: &KubeClient) -> Result<()> {
    // A manager that runs as root starts the helper itself.
    if nix::unistd::geteuid().is_root()
        || api
            .list(&ListParams::all(LocalCluster::KIND))
            .await?
            .items
            .is_empty()
    {
        return Ok(());
    }
    if let Err(error) = ensure_helper_running(true).await {
        print_message(format_args!(
            "Local clusters stay down until you run `capyard local start`: {error}"
        ));
    }
    Ok(())
}

/// Connects to the helper, and starts it if necessary. It keeps running while the returned
/// connection is open.
pub(crate) async fn ensure_helper_running(may_prompt: bool) -> Result<UnixStream> {
    match client::connect().await {
        Err(HelperError::NotRunning) => {}
        result => return Ok(result?),
    }
    print_message(
        "Local machines use namespaces, mounts and cgroups, which only root may set up. capyard runs one helper\n\
         as root for that, through sudo. It exits when your last local cluster is deleted. It accepts only your\n\
         requests, but while it runs, any of your programs can become root through it.",
    );
    let fix = "run `capyard local start` in a terminal where sudo works, or run capyard as root";
    if may_prompt && is_interactive() && !prompt_yes_no("Start the helper?")? {
        return Err(user_error("local machines need the root helper", fix));
    }
    let executable = get_executable_path()?;
    let arguments = client::build_start_arguments(nix::unistd::geteuid().as_raw());
    match Command::new("sudo")
        .arg("--")
        .arg(executable)
        .args(arguments)
        .status()
    {
        Ok(status) if status.success() => Ok(client::connect().await?),
        Ok(status) => Err(user_error(
            format!("sudo did not start the root helper ({status})"),
            fix,
        )),
        Err(error) => Err(user_error(format!("cannot run sudo: {error}"), fix)),
    }
}

/// Prints a warning if an older capyard started the helper at the other end of `connection`. A
/// helper runs for as long as its user has a local cluster, and only root can stop it.
pub(crate) async fn warn_if_outdated(connection: &UnixStream) {
    if client::is_helper_outdated().await
        && let Some(pid) = connection.peer_cred().ok().and_then(|peer| peer.pid())
    {
        print_message(format_args!(
            "warning: an older capyard started the root helper, so new machines may lack images. \
             Restart it with `sudo kill {pid}` and `capyard local start`; its clusters keep running."
        ));
    }
}
