//! Prints the cause and the fix of a failed command, and selects its exit code.

use std::process::ExitCode;

use capyard_backup::TransferError;
use capyard_backup::archive::ArchiveError;
use capyard_binary_cache::FetchError;
use capyard_embedded_cluster::EmbeddedClusterError;
use capyard_findings::{ErrorLine, format_error_chain, to_printable};
use capyard_kube_client::ApiError;
use capyard_operations::UserError;
use console::style;

use crate::output::print_message;
use crate::remote::RemoteArgs;

/// The exit code for an invalid command line or an unreadable file.
const USAGE_EXIT_CODE: u8 = 2;

/// Prints `error` with the first fix in its chain of sources, and returns the exit code.
pub(crate) fn report_error(error: &anyhow::Error, remote: &RemoteArgs) -> ExitCode {
    let message = to_printable(&format_error_chain(error.as_ref()));
    let line = ErrorLine(&message).encode(|label| style(label).for_stderr().red().bold());
    print_message(format_args!("{line}"));
    if let Some(fix) = error.chain().find_map(get_fix) {
        print_message(format_args!(
            "  {} {}",
            style("fix:").for_stderr().cyan().bold(),
            to_printable(&remote.add_flags_to_commands(fix))
        ));
    }
    match error.downcast_ref::<UserError>() {
        Some(error) if error.is_usage_error => USAGE_EXIT_CODE.into(),
        _ => ExitCode::FAILURE,
    }
}

fn get_fix<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a str> {
    if let Some(error) = error.downcast_ref::<UserError>() {
        Some(&error.fix)
    } else if let Some(error) = error.downcast_ref::<EmbeddedClusterError>() {
        error.fix()
    } else if let Some(error) = error.downcast_ref::<FetchError>() {
        Some(error.fix())
    } else if let Some(error) = error.downcast_ref::<TransferError>() {
        Some(error.get_fix())
    } else if let Some(error) = error.downcast_ref::<ArchiveError>() {
        Some(error.get_fix())
    } else if let Some(ApiError::Transport(_)) = error.downcast_ref() {
        Some("check that the management cluster is running, with `capyard doctor`")
    } else {
        None
    }
}
