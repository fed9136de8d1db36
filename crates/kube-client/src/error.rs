//! Errors of API requests and of building a client.

use capyard_api::conditions::format_name_list;
use capyard_pki::{DialAddressError, InvalidEndpoint};
use serde::Deserialize;
use serde_json::Value;

/// Why an API request failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ApiError {
    /// The API server responded with an error status.
    #[error("{}", .0.message)]
    Status(StatusError),
    /// No response arrived, so a write may or may not have been applied.
    #[error("{0}")]
    Transport(String),
    /// The response cannot be parsed or exceeds a limit.
    #[error("invalid response from the API server: {0}")]
    Malformed(String),
}

/// An error response of the API server (`metav1.Status`).
#[derive(Clone, Debug, PartialEq)]
pub struct StatusError {
    /// The HTTP status code.
    pub code: u16,
    pub message: String,
    pub causes: Vec<StatusCause>,
}

/// One entry of `details.causes` in an error response.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct StatusCause {
    /// The path of the invalid field.
    pub field: String,
    pub message: String,
}

impl StatusError {
    pub(crate) fn from_body(code: u16, body: &[u8]) -> Self {
        // `/readyz` responds in plain text, with one line per check.
        let text = String::from_utf8_lossy(body);
        let failed_checks: Vec<_> = text
            .lines()
            .filter_map(|line| line.strip_prefix("[-]")?.split(' ').next())
            .collect();
        if !failed_checks.is_empty() {
            return Self {
                code,
                message: format!("its health check {} fails", format_name_list(failed_checks)),
                causes: Vec::new(),
            };
        }
        Self::from_status(code, &serde_json::from_slice(body).unwrap_or_default())
    }

    /// Whether the call to an admission webhook failed, in which case nothing was written.
    pub fn is_webhook_failure(&self) -> bool {
        self.code == 500 && self.message.contains("failed calling webhook")
    }

    pub(crate) fn from_status(code: u16, status: &Value) -> Self {
        // Some servers serialise Go's `StatusError`, which wraps the status in `ErrStatus`.
        let status = status.get("ErrStatus").unwrap_or(status);
        let mut causes: Vec<StatusCause> =
            Vec::deserialize(&status["details"]["causes"]).unwrap_or_default();
        for cause in &mut causes {
            cause.message = remove_webhook_path(&cause.message);
        }
        Self {
            code,
            message: status["message"]
                .as_str()
                .map_or_else(|| format!("HTTP status {code}"), remove_webhook_path),
            causes,
        }
    }
}

/// Removes the path and query from the URL that the API server quotes after a failed webhook call,
/// because the path of capyard's webhook is a token.
fn remove_webhook_path(message: &str) -> String {
    const URL_PREFIX: &str = "Post \"https://";
    let mut parts = message.split(URL_PREFIX);
    let mut redacted = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (url, suffix) = part.split_at(part.find('"').unwrap_or(part.len()));
        let host = url.split_once('/').map_or(url, |(host, _)| host);
        redacted.extend([URL_PREFIX, host, suffix]);
    }
    redacted
}

impl ApiError {
    /// Reports only the position, because the parser's message may quote a secret value.
    pub(crate) fn malformed(error: serde_json::Error) -> Self {
        Self::Malformed(format!(
            "{:?} error at line {}, column {}",
            error.classify(),
            error.line(),
            error.column()
        ))
    }

    pub(crate) fn body_too_large(max_bytes: usize) -> Self {
        Self::Malformed(format!("the body is longer than {} MiB", max_bytes >> 20))
    }

    /// Returns the HTTP status code, if the API server responded with an error status.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status(status) => Some(status.code),
            _ => None,
        }
    }

    /// Whether the status code is 404.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the call to an admission webhook failed, in which case nothing was written.
    pub fn is_webhook_failure(&self) -> bool {
        matches!(self, Self::Status(status) if status.is_webhook_failure())
    }

    /// Describes the error by its status code and field paths. Use it for an object with secret
    /// content, because the API server's message quotes invalid values.
    pub fn describe_without_values(&self) -> String {
        match self {
            Self::Status(status) if !self.is_namespace_missing() => {
                let fields = status
                    .causes
                    .iter()
                    .map(|cause| format!(", at {}", cause.field));
                format!("status {}{}", status.code, String::from_iter(fields))
            }
            _ => self.to_string(),
        }
    }

    /// Returns whether the API server rejected the written object, so that a retry cannot succeed.
    pub fn is_object_rejected(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 413 | 415 | 422))
    }

    /// Whether the request failed because its namespace does not exist.
    pub fn is_namespace_missing(&self) -> bool {
        matches!(self, Self::Status(StatusError { code: 404, message, .. }) if message.starts_with("namespaces \""))
    }
}

/// Why a client cannot be built from a kubeconfig or the in-cluster configuration.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// Has no source, because the parser's message could quote private keys.
    #[error("the kubeconfig is not valid YAML or does not match the kubeconfig schema")]
    Syntax,
    #[error(
        "the kubeconfig runs a program or reads a file, which is not allowed for a kubeconfig from a Secret"
    )]
    NotSelfContained,
    #[error("the kubeconfig is incomplete")]
    Incomplete(#[from] kube::config::KubeconfigError),
    #[error("the kubeconfig's server is not a permitted connection target")]
    Server(#[from] InvalidEndpoint),
    #[error("the kubeconfig's proxy-url, or HTTPS_PROXY, is not a permitted connection target")]
    ProxyAddress(#[source] DialAddressError),
    #[error("the kubeconfig's proxy-url, or HTTPS_PROXY, must have the scheme http or https")]
    ProxyScheme,
    #[error("the kubeconfig's credentials cannot be used")]
    Credentials(#[from] kube::Error),
    #[error("this process does not run in a pod with a ServiceAccount token")]
    NotInPod(#[from] kube::config::InClusterError),
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn removes_token_from_failed_webhook_call() {
        let message =
            r#"failed calling webhook "a": Post "https://hook.svc:443/0a1b?timeout=10s": EOF"#;
        let status =
            json!({ "message": message, "details": { "causes": [{ "message": message }] } });
        let error = StatusError::from_status(500, &status);
        let expected = r#"failed calling webhook "a": Post "https://hook.svc:443": EOF"#;
        assert_eq!([&error.message, &error.causes[0].message], [expected; 2]);
        assert!(error.is_webhook_failure());
    }
}
