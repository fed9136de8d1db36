//! Validated server endpoints, and the subject alternative names of their certificates.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use crate::{DialAddress, DialAddressError};

/// A DNS name, or an IP address that can be dialed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Name(String),
    Address(DialAddress),
}

/// The validated host and TCP port of a server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    host: Host,
    port: u16,
}

/// The reason that a host or a port is not valid in an [`Endpoint`].
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidEndpoint {
    #[error("{0:?} is a URL; expected a DNS name or an IP address")]
    Url(String),
    #[error("{0:?} is neither a DNS name nor an IP address")]
    Host(String),
    #[error("{0:?} is not a TCP port")]
    Port(String),
    #[error(transparent)]
    Address(#[from] DialAddressError),
}

impl FromStr for Host {
    type Err = InvalidEndpoint;

    fn from_str(text: &str) -> Result<Self, InvalidEndpoint> {
        if text.contains("://") {
            return Err(InvalidEndpoint::Url(text.into()));
        }
        let unbracketed_text = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .unwrap_or(text);
        match unbracketed_text.parse() {
            Ok(address) => Ok(Self::Address(address)),
            Err(DialAddressError::Malformed(_)) if is_dns_name(text) => {
                Ok(Self::Name(text.trim_end_matches('.').to_ascii_lowercase()))
            }
            Err(DialAddressError::Malformed(_)) => Err(InvalidEndpoint::Host(text.into())),
            Err(error) => Err(error.into()),
        }
    }
}

/// Rejects the `host` of a URL if it is an IP address that is not a valid [`DialAddress`]. A DNS
/// name is checked when it is resolved.
pub fn check_url_host(host: &str) -> Result<(), DialAddressError> {
    match host.parse::<Host>() {
        Err(InvalidEndpoint::Address(error)) => Err(error),
        _ => Ok(()),
    }
}

fn is_dns_name(text: &str) -> bool {
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_')
    };
    // Resolvers interpret a name such as `10.1` as an IPv4 address.
    let ends_in_number = name
        .rsplit('.')
        .next()
        .is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
    name.len() <= 253 && name.split('.').all(is_label) && !ends_in_number
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

impl Endpoint {
    /// Validates `host` and `port`. The port must be in `1..=65535`.
    pub fn new(host: &str, port: impl Into<i64>) -> Result<Self, InvalidEndpoint> {
        let port = port.into();
        let valid_port = u16::try_from(port).ok().filter(|port| *port != 0);
        Ok(Self {
            host: host.parse()?,
            port: valid_port.ok_or_else(|| InvalidEndpoint::Port(port.to_string()))?,
        })
    }

    /// Parses `host:port`, or `host` with `default_port`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, InvalidEndpoint> {
        match text.rsplit_once(':') {
            Some((host, port))
                if host.ends_with(']') || !(host.contains(':') || port.starts_with("//")) =>
            {
                Self::new(
                    host,
                    port.parse::<i64>()
                        .map_err(|_| InvalidEndpoint::Port(port.into()))?,
                )
            }
            _ => Self::new(text, default_port),
        }
    }

    /// Returns the host.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Returns the TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Returns `https://host:port`.
    pub fn url(&self) -> String {
        format!("https://{self}")
    }
}

/// Formats the endpoint as `host:port`, with an IPv6 address in brackets.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(address) => address.with_port(self.port).fmt(f),
            Host::Name(name) => write!(f, "{name}:{}", self.port),
        }
    }
}

/// The subject alternative names of a server certificate. They always include the host of the
/// server's endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct ServingNames(Vec<String>);

impl ServingNames {
    /// Creates a list that contains the host of `endpoint`.
    pub fn from_endpoint(endpoint: &Endpoint) -> Self {
        Self(vec![endpoint.host.to_string()])
    }

    /// Appends user-supplied `names`, which may be wildcards. Each is normalized, and duplicates
    /// are skipped.
    pub fn with_names<S: AsRef<str>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        for name in names {
            let name = name.as_ref();
            let canonical_name = name
                .parse::<IpAddr>()
                .map_or_else(|_| name.to_ascii_lowercase(), |ip| ip.to_string());
            if !self.0.contains(&canonical_name) {
                self.0.push(canonical_name);
            }
        }
        self
    }

    /// Returns the names, starting with the endpoint's host.
    pub fn to_vec(&self) -> Vec<String> {
        self.0.clone()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn normalizes_endpoint_url() {
        let parse_to_url = |text| Endpoint::parse(text, 6443).unwrap().url();
        assert_eq!(
            parse_to_url("API.Example.com."),
            "https://api.example.com:6443"
        );
        assert_eq!(parse_to_url("10.0.0.1:443"), "https://10.0.0.1:443");
        assert_eq!(parse_to_url("2001:db8::1"), "https://[2001:db8::1]:6443");
        assert_eq!(
            parse_to_url("[2001:db8::1]:8443"),
            "https://[2001:db8::1]:8443"
        );
    }

    #[test]
    fn rejects_invalid_endpoints() {
        assert!(matches!(
            Endpoint::parse("https://api.example.com", 6443),
            Err(InvalidEndpoint::Url(_))
        ));
        assert!(matches!(
            Endpoint::new("fe80::1", 6443),
            Err(InvalidEndpoint::Address(_))
        ));
        assert!(matches!(
            Endpoint::new("api", 70_000),
            Err(InvalidEndpoint::Port(_))
        ));
        for host in [
            "",
            "a b",
            "api:6443",
            "-a.example",
            "10.1",
            "a/b",
            "$(reboot)",
        ] {
            assert!(
                matches!(Endpoint::new(host, 6443), Err(InvalidEndpoint::Host(_))),
                "{host:?}"
            );
        }
    }

    #[test]
    fn serving_names_start_with_endpoint_and_omit_duplicates() {
        let names = ServingNames::from_endpoint(&Endpoint::new("2001:db8::1", 6443).unwrap());
        let names = names.with_names(["*.Example.com", "2001:DB8:0::1", "*.example.com"]);
        assert_eq!(names.to_vec(), ["2001:db8::1", "*.example.com"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn valid_endpoints_round_trip(text in r"[a-f0-9:.\[\]%-]{0,12}|\PC{0,8}") {
            if let Ok(endpoint) = Endpoint::parse(&text, 6443) {
                prop_assert_eq!(Endpoint::parse(&endpoint.to_string(), 1), Ok(endpoint));
            }
        }
    }
}
