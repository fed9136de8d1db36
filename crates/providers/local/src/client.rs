//! The client of the root helper. A request and a response are each one line of JSON on a Unix
//! socket, and both sides check the peer's credentials.

use std::io;
use std::time::Duration;

use capyard_findings::Failure;
use capyard_manifest::codes::UNSUPPORTED;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::codes::{HELPER_NOT_RUNNING, HOST_REFUSED};
pub use crate::protocol::*;

/// The maximum delay before retrying an unavailable helper. It must be shorter than the idle
/// timeout after which a new helper exits.
pub(crate) const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

/// An error from a request to the root helper.
#[derive(Debug, thiserror::Error)]
pub enum HelperError {
    /// The operating system is not Linux.
    #[error("local machines require Linux")]
    Unsupported,
    /// Nothing listens on the socket, and this process is not root, so it cannot start the helper.
    #[error("the root helper for local machines is not running")]
    NotRunning,
    /// The process that listens on the socket does not run as root.
    #[error("a non-root process is listening on the root helper's socket")]
    PeerNotRoot,
    /// The connection failed or timed out, or the response was invalid.
    #[error("cannot communicate with the root helper")]
    Io(#[from] io::Error),
    /// The helper could not start, or returned this error message.
    #[error("{0}")]
    Failed(String),
}

impl HelperError {
    pub(crate) fn into_failure(self) -> Failure {
        match self {
            Self::Unsupported => Failure::blocked(
                UNSUPPORTED,
                self.to_string(),
                "use a Linux host, or another provider",
            ),
            Self::NotRunning => Failure::blocked(
                HELPER_NOT_RUNNING,
                self.to_string(),
                "run `capyard local start`",
            ),
            Self::PeerNotRoot | Self::Failed(_) => Failure::blocked(
                HOST_REFUSED,
                self.to_string(),
                "correct this error on the host; capyard retries automatically",
            ),
            Self::Io(_) => self.into(),
        }
    }
}

/// Sends `request` on a new connection and decodes the response, whose type [`Request`] documents.
pub async fn send_request<T: DeserializeOwned>(request: &Request) -> Result<T, HelperError> {
    let timeout = request.timeout();
    let to_timeout_error = |_| {
        io::Error::new(
            io::ErrorKind::TimedOut,
            format!("no response within {} s", timeout.as_secs()),
        )
    };
    tokio::time::timeout(timeout, send_and_receive(request))
        .await
        .map_err(to_timeout_error)?
}

/// Returns whether the running helper has an earlier revision than this binary.
pub async fn is_helper_outdated() -> bool {
    is_revision_outdated(&send_request(&Request::Revision).await)
}

fn is_revision_outdated(response: &Result<u32, HelperError>) -> bool {
    match response {
        Ok(revision) => *revision < HELPER_REVISION,
        // A helper without a revision cannot parse the request.
        Err(error) => matches!(error, HelperError::Failed(_)),
    }
}

async fn send_and_receive<T: DeserializeOwned>(request: &Request) -> Result<T, HelperError> {
    let mut stream = BufReader::new(connect().await?);
    stream
        .write_all(format!("{}\n", serde_json::json!(request)).as_bytes())
        .await?;
    let mut response = String::new();
    if stream.read_line(&mut response).await? == 0 {
        return Err(io::Error::new(
            io::ErrorKind::UnexpectedEof,
            "the helper closed the connection without a response",
        )
        .into());
    }
    serde_json::from_str::<Result<T, String>>(&response)
        .map_err(io::Error::from)?
        .map_err(HelperError::Failed)
}

/// Connects to the helper, and starts it first if this process is root. The helper does not exit
/// while a connection is open.
#[cfg(target_os = "linux")]
pub async fn connect() -> Result<UnixStream, HelperError> {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixStream as BlockingStream};

    let uid = nix::unistd::geteuid();
    let address = SocketAddr::from_abstract_name(socket_name(uid.as_raw()))?;
    let stream = match BlockingStream::connect_addr(&address) {
        Ok(stream) => stream,
        Err(_) if uid.is_root() => {
            let start_result = tokio::task::spawn_blocking(|| crate::host::start_helper(0))
                .await
                .map_err(io::Error::other)?;
            start_result.map_err(|error| HelperError::Failed(format!("{error:#}")))?;
            BlockingStream::connect_addr(&address)?
        }
        Err(_) => return Err(HelperError::NotRunning),
    };
    stream.set_nonblocking(true)?;
    let stream = UnixStream::from_std(stream)?;
    // Send requests only to root, because bootstrap data contains the cluster's private keys.
    if stream.peer_cred()?.uid() == 0 {
        Ok(stream)
    } else {
        Err(HelperError::PeerNotRoot)
    }
}

/// Always fails, because the helper requires Linux.
#[cfg(not(target_os = "linux"))]
pub async fn connect() -> Result<UnixStream, HelperError> {
    Err(HelperError::Unsupported)
}

/// Returns the arguments with which this binary, run as root, starts a helper for the user `uid`.
pub fn build_start_arguments(uid: u32) -> [String; 3] {
    [
        crate::ROLE_COMMAND.into(),
        "start-helper".into(),
        uid.to_string(),
    ]
}

/// Returns the arguments with which this binary, run as root, executes a command in `machine`. The
/// caller appends the command.
pub fn build_shell_arguments(machine: &OwnerId) -> [String; 3] {
    [
        crate::ROLE_COMMAND.into(),
        "shell".into(),
        machine.to_string(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helper_is_outdated_only_with_earlier_or_no_revision() {
        let responses = [
            Ok(HELPER_REVISION - 1),
            Err(HelperError::Failed("cannot parse this request".into())),
            Ok(HELPER_REVISION),
            Err(HelperError::NotRunning),
        ];
        assert_eq!(
            responses.each_ref().map(is_revision_outdated),
            [true, true, false, false]
        );
    }
}
