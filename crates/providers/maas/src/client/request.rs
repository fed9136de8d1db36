//! Encodes a call to the MAAS API as an HTTP request, signed with OAuth 1.0.

use capyard_provider_sdk::transport::{Authorization, Request};
use form_urlencoded::{Serializer, byte_serialize};
use http::header::ACCEPT;
use http::{HeaderValue, Method};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

use super::credentials::{ApiKey, Credentials};

/// The names and values of a call's parameters. A list is a repeated name.
pub(crate) type Form = Vec<(&'static str, String)>;

/// One call to the API, without credentials.
pub(crate) struct ApiCall {
    pub method: Method,
    /// Relative to `/api/2.0/` and percent-encoded. It may select an operation with `?op=`.
    pub path: String,
    /// Sent as the query string of a GET request, and otherwise as the body.
    pub form: Form,
}

impl ApiCall {
    /// Builds a signed request. It is valid only once, because MAAS rejects a reused nonce.
    pub(super) fn to_request(&self, credentials: &Credentials) -> Result<Request, String> {
        let encoded_form = Serializer::new(String::new())
            .extend_pairs(&self.form)
            .finish();
        let url = Url::parse(&format!("{}{}", credentials.url, self.path))
            .map_err(|error| error.to_string())?;
        let mut request = Request::new(self.method.clone(), url);
        if self.method == Method::GET {
            request.url.set_query(Some(&encoded_form));
        } else {
            request = request.with_body("application/x-www-form-urlencoded", encoded_form);
        }
        request
            .headers
            .insert(ACCEPT, HeaderValue::from_static("application/json"));
        request.authorization = Some(Authorization::Raw(build_oauth_header(&credentials.api_key)));
        request.tls.ca.clone_from(&credentials.ca);
        Ok(request)
    }
}

/// Builds the `Authorization` value with the PLAINTEXT signature method, which MAAS documents.
fn build_oauth_header(api_key: &ApiKey) -> SecretString {
    let fields = [
        ("version", "1.0"),
        ("signature_method", "PLAINTEXT"),
        ("consumer_key", api_key.consumer_key.expose_secret()),
        ("token", api_key.token_key.expose_secret()),
        (
            "signature",
            &format!("&{}", percent_encode(api_key.token_secret.expose_secret())),
        ),
        ("nonce", &format!("{:032x}", fastrand::u128(..))),
        ("timestamp", &jiff::Timestamp::now().as_second().to_string()),
    ];
    let fields = fields.map(|(name, value)| format!("oauth_{name}=\"{}\"", percent_encode(value)));
    format!("OAuth {}", fields.join(", ")).into()
}

pub(super) fn percent_encode(text: &str) -> String {
    String::from_iter(byte_serialize(text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use capyard_api::builtin::Secret;

    use super::*;
    use crate::client::credentials::{API_KEY_VARIABLE, ENDPOINT_VARIABLE};

    fn build_request(method: Method, path: &str) -> Request {
        let secret = Secret::default()
            .with_data(ENDPOINT_VARIABLE, "http://127.0.0.1/MAAS")
            .with_data(API_KEY_VARIABLE, "a:b:c");
        let call = ApiCall {
            method,
            path: path.into(),
            form: vec![("tags", "x y".into()), ("tags", "z".into())],
        };
        call.to_request(&Credentials::from_secret(&secret).unwrap())
            .unwrap()
    }

    #[test]
    fn sends_get_parameters_in_query_string() {
        let request = build_request(Method::GET, "machines/");
        assert_eq!(
            request.url.as_str(),
            "http://127.0.0.1/MAAS/api/2.0/machines/?tags=x+y&tags=z"
        );
        assert_eq!(request.body, None);
    }

    #[test]
    fn sends_post_parameters_in_body() {
        let request = build_request(Method::POST, "machines/?op=allocate");
        assert_eq!(
            request.url.as_str(),
            "http://127.0.0.1/MAAS/api/2.0/machines/?op=allocate"
        );
        assert_eq!(request.body.as_deref(), Some("tags=x+y&tags=z"));
    }
}
