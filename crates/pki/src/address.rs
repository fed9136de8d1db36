//! IP addresses that are valid connection targets.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

/// A unicast IP address that is not link-local, zoned or unspecified, and so can be dialed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DialAddress(IpAddr);

/// The reason that an address is not a valid [`DialAddress`].
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DialAddressError {
    #[error("{0:?} is not an IP address")]
    Malformed(String),
    #[error("{0:?} has a zone ID, which is valid only on the host that has that network interface")]
    Zoned(String),
    #[error("{0} is link-local, so it cannot be reached from another network")]
    LinkLocal(IpAddr),
    #[error("{0} is a multicast or broadcast address, not the address of one host")]
    Multicast(IpAddr),
    #[error("{0} is the unspecified address, not the address of a host")]
    Unspecified(IpAddr),
}

impl DialAddress {
    /// Returns the IP address.
    pub fn ip(self) -> IpAddr {
        self.0
    }

    /// Combines the address with `port`.
    pub fn with_port(self, port: u16) -> SocketAddr {
        SocketAddr::new(self.0, port)
    }

    /// Returns whether the address is loopback or private, and so not reachable through an HTTP
    /// proxy.
    pub fn is_internal(self) -> bool {
        match self.0 {
            IpAddr::V4(ip) => ip.is_loopback() || ip.is_private(),
            IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local(),
        }
    }
}

impl TryFrom<IpAddr> for DialAddress {
    type Error = DialAddressError;

    fn try_from(ip: IpAddr) -> Result<Self, DialAddressError> {
        // Unmap addresses such as `::ffff:169.254.0.1`, so that the IPv4 checks apply to them.
        let ip = ip.to_canonical();
        match ip {
            _ if ip.is_unspecified() => Err(DialAddressError::Unspecified(ip)),
            _ if ip.is_multicast() => Err(DialAddressError::Multicast(ip)),
            IpAddr::V4(v4) if v4.is_broadcast() => Err(DialAddressError::Multicast(ip)),
            IpAddr::V4(v4) if v4.is_link_local() => Err(DialAddressError::LinkLocal(ip)),
            IpAddr::V6(v6) if v6.is_unicast_link_local() => Err(DialAddressError::LinkLocal(ip)),
            _ => Ok(Self(ip)),
        }
    }
}

impl FromStr for DialAddress {
    type Err = DialAddressError;

    fn from_str(text: &str) -> Result<Self, DialAddressError> {
        if text
            .split_once('%')
            .is_some_and(|(ip, _)| ip.parse::<IpAddr>().is_ok())
        {
            return Err(DialAddressError::Zoned(text.into()));
        }
        text.parse::<IpAddr>()
            .map_err(|_| DialAddressError::Malformed(text.into()))?
            .try_into()
    }
}

impl fmt::Display for DialAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_error(text: &str) -> DialAddressError {
        text.parse::<DialAddress>().unwrap_err()
    }

    #[test]
    fn accepts_unicast_addresses() {
        for address in ["10.0.0.7", "127.0.0.1", "2001:db8::1", "fd00::2"] {
            assert_eq!(address.parse::<DialAddress>().unwrap().to_string(), address);
        }
    }

    #[test]
    fn rejects_zoned_addresses() {
        assert!(matches!(
            parse_error("fe80::1%enp1s0"),
            DialAddressError::Zoned(_)
        ));
        assert!(matches!(
            parse_error("2001:db8::1%2"),
            DialAddressError::Zoned(_)
        ));
    }

    #[test]
    fn rejects_link_local_addresses() {
        for address in ["fe80::1", "169.254.1.1", "::ffff:169.254.1.1"] {
            assert!(
                matches!(parse_error(address), DialAddressError::LinkLocal(_)),
                "{address}"
            );
        }
    }

    #[test]
    fn rejects_multicast_and_broadcast_addresses() {
        for address in ["224.0.0.1", "ff02::1", "255.255.255.255"] {
            assert!(
                matches!(parse_error(address), DialAddressError::Multicast(_)),
                "{address}"
            );
        }
    }

    #[test]
    fn rejects_unspecified_address() {
        assert!(matches!(
            parse_error("::"),
            DialAddressError::Unspecified(_)
        ));
    }

    #[test]
    fn rejects_host_name() {
        assert!(matches!(
            parse_error("node-1"),
            DialAddressError::Malformed(_)
        ));
    }
}
