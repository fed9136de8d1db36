//! Connects to one Machine's Talos API, at the first of its addresses that completes the handshake.

use std::io;
use std::time::Duration;

use capyard_api::{Machine, Resource};
use capyard_etcd::grpc::Dialer;
use capyard_etcd::tls;
use capyard_findings::Failure;
use capyard_pki::{DialAddress, DialAddressError};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rustls::CertificateError;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::addresses::parse_machine_addresses;
use crate::codes::TALOS_UNCONFIGURED;
use crate::secrets::talosconfig::Talosconfig;

const TALOS_API_PORT: u16 = 50000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(4);

/// The addresses and credentials for the Talos API of one Machine.
#[derive(Clone)]
pub(crate) struct MachineTarget {
    pub machine: String,
    addresses: Vec<Result<DialAddress, DialAddressError>>,
    talosconfig: Talosconfig,
}

impl MachineTarget {
    pub(crate) fn new(machine: &Machine, talosconfig: &Talosconfig) -> Self {
        Self {
            machine: machine.name().into(),
            addresses: parse_machine_addresses(machine).collect(),
            talosconfig: talosconfig.clone(),
        }
    }

    /// Returns a key that changes with the Machine's name, addresses or client certificate.
    pub(crate) fn key(&self) -> String {
        let addresses = Vec::from_iter(self.addresses.iter().flatten().map(ToString::to_string));
        format!(
            "{}@{}/{:x}",
            self.machine,
            addresses.join("+"),
            self.talosconfig.fingerprint()
        )
    }
}

impl Dialer for MachineTarget {
    fn display_name(&self) -> String {
        format!("Talos on {}", self.machine)
    }

    /// Dials all addresses concurrently, so that an unreachable one does not delay the others.
    async fn dial(self) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static, Failure> {
        let (ca, client) = self.talosconfig.parse_credentials()?;
        let connector = tls::build_connector(ca.as_bytes(), Some(&client))?;
        let dial = |address: DialAddress| {
            let connector = connector.clone();
            let handshake = async move {
                connector
                    .connect(
                        address.ip().into(),
                        TcpStream::connect(address.with_port(TALOS_API_PORT)).await?,
                    )
                    .await
            };
            async move {
                timeout(HANDSHAKE_TIMEOUT, handshake)
                    .await
                    .unwrap_or(Err(io::ErrorKind::TimedOut.into()))
                    .map_err(|error| (address, error))
            }
        };
        let mut attempts: FuturesUnordered<_> =
            self.addresses.iter().flatten().copied().map(dial).collect();
        let mut errors = Vec::new();
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(stream) => return Ok(stream),
                Err(error) => errors.push(error),
            }
        }
        errors.sort_by_key(|(address, _)| *address);
        Err(self.explain_dial_errors(&errors))
    }
}

impl MachineTarget {
    fn explain_dial_errors(&self, errors: &[(DialAddress, io::Error)]) -> Failure {
        let is_untrusted_certificate = |error: &io::Error| {
            let cause = error.get_ref().and_then(|inner| inner.downcast_ref());
            matches!(
                cause,
                Some(rustls::Error::InvalidCertificate(
                    CertificateError::UnknownIssuer
                        | CertificateError::BadSignature
                        | CertificateError::Other(_)
                ))
            )
        };
        // From the manager's network, a private address may belong to an unrelated host.
        let is_private =
            |address: &DialAddress| address.is_internal() && !address.ip().is_loopback();
        let is_all_private = errors.iter().all(|(address, _)| is_private(address));
        if let Some((address, _)) = errors.iter().find(|(address, error)| {
            is_untrusted_certificate(error) && (is_all_private || !is_private(address))
        }) {
            let cause = format!(
                "{} has a certificate from another CA at {address}, as in maintenance mode: it has not applied its config",
                self.display_name()
            );
            return Failure::blocked(
                TALOS_UNCONFIGURED,
                cause,
                "use an image for this platform that is no older than talosVersion; the machine's console shows the config error",
            );
        }
        let dial_errors = errors
            .iter()
            .map(|(address, error)| format!("{}: {error}", address.with_port(TALOS_API_PORT)));
        let address_errors = self
            .addresses
            .iter()
            .filter_map(|address| Some(address.as_ref().err()?.to_string()));
        match Vec::from_iter(dial_errors.chain(address_errors)).join("; ") {
            causes if causes.is_empty() => {
                Failure::Transient("the Machine has no IP address yet".into())
            }
            causes => Failure::Transient(causes),
        }
    }
}

#[cfg(test)]
mod tests {
    use capyard_api::{AddressKind, MachineAddress};

    use super::*;

    const DIALABLE_ADDRESS: &str = "192.0.2.7";
    const ADDRESSES: [&str; 4] = [
        "fe80::5054:ff:fe07:37d1%enp1s0",
        "<nil>",
        "169.254.0.7",
        DIALABLE_ADDRESS,
    ];

    fn build_machine() -> Machine {
        let mut machine = Machine::default();
        machine.status.addresses = ADDRESSES
            .map(|address| MachineAddress {
                kind: AddressKind::InternalIP,
                address: address.into(),
            })
            .into();
        machine
    }

    #[test]
    fn skips_link_local_and_malformed_addresses() {
        let dial_addresses = Vec::from_iter(parse_machine_addresses(&build_machine()).flatten());
        assert_eq!(dial_addresses, [DIALABLE_ADDRESS.parse().unwrap()]);
    }

    #[test]
    fn names_every_address_in_dial_error() {
        let errors = [(
            DIALABLE_ADDRESS.parse().unwrap(),
            io::ErrorKind::TimedOut.into(),
        )];
        let failure = MachineTarget::new(&build_machine(), &Talosconfig::default())
            .explain_dial_errors(&errors);
        assert!(
            ADDRESSES
                .iter()
                .all(|address| failure.cause().contains(address)),
            "{failure:?}"
        );
    }
}
