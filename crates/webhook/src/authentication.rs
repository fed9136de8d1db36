//! Authenticates the API server to the webhook, whose port every local user or pod can reach.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::Request;
use http::header::AUTHORIZATION;

/// The secrets that identify the embedded API server. Has no `Debug`, so that it cannot be logged.
pub struct WebhookTokens {
    /// The bearer token from kube-apiserver's admission kubeconfig.
    pub admission: String,
    /// The URL path of conversion requests, for which kube-apiserver cannot be given credentials.
    /// kube-apiserver quotes the URL in its errors, so this token authorizes only conversion, which
    /// reads no stored object.
    pub conversion: String,
}

/// The kinds of review that a request may ask for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TokenScope {
    Conversion,
    All,
}

impl WebhookTokens {
    /// Returns `None` if `request` has neither token.
    pub(crate) fn authenticate<B>(&self, request: &Request<B>) -> Option<TokenScope> {
        let header = request
            .headers()
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok());
        if matches_token(
            header.and_then(|value| value.strip_prefix("Bearer ")),
            &self.admission,
        ) {
            Some(TokenScope::All)
        } else if matches_token(request.uri().path().strip_prefix('/'), &self.conversion) {
            Some(TokenScope::Conversion)
        } else {
            None
        }
    }
}

/// Authenticates `request` in a Kubernetes cluster, whose API server sends no credentials to
/// webhooks by default. Admission requires `admission_token` as the URL path. Conversion reads no
/// stored object, and requires no token.
pub(crate) fn authenticate_by_path<B>(request: &Request<B>, admission_token: &str) -> TokenScope {
    if matches_token(request.uri().path().strip_prefix('/'), admission_token) {
        TokenScope::All
    } else {
        TokenScope::Conversion
    }
}

fn matches_token(presented: Option<&str>, expected: &str) -> bool {
    let presented = presented.filter(|token| !token.is_empty());
    presented
        .is_some_and(|token| verify_slices_are_equal(token.as_bytes(), expected.as_bytes()).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_token_authenticates_no_request() {
        let tokens = WebhookTokens {
            admission: String::new(),
            conversion: String::new(),
        };
        let request = Request::post("/")
            .header(AUTHORIZATION, "Bearer ")
            .body(())
            .unwrap();
        assert_eq!(tokens.authenticate(&request), None);
    }

    #[test]
    fn in_cluster_admission_requires_token_in_path() {
        for (uri, token, expected) in [
            ("/abc?timeout=10s", "abc", TokenScope::All),
            ("/?timeout=10s", "abc", TokenScope::Conversion),
            ("/ab", "abc", TokenScope::Conversion),
            ("/", "", TokenScope::Conversion),
        ] {
            let request = Request::post(uri).body(()).unwrap();
            assert_eq!(authenticate_by_path(&request, token), expected, "{uri}");
        }
    }
}
