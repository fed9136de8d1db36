//! Endpoints, addresses, certificates and kubeconfigs. This crate does no I/O.
//!
//! Three types enforce invariants. An [`Endpoint`] has a valid host and port. A [`DialAddress`] is
//! a unicast address that can be dialed. [`ServingNames`], the only source of a server
//! certificate's names, always includes its endpoint.

mod address;
mod certificate;
mod endpoint;
mod error;
mod key;
mod kubeconfig;
mod random;
mod request;

pub use address::{DialAddress, DialAddressError};
pub use certificate::{
    Certificate, CertificateAuthority, CertificateInfo, Credential, Subject, Validity,
};
pub use endpoint::{Endpoint, Host, InvalidEndpoint, ServingNames, check_url_host};
pub use error::PkiError;
pub use key::{KeyAlgorithm, PrivateKey};
pub use kubeconfig::{build_kubeconfig, override_server_address};
pub use random::generate_random_bytes;
pub use request::SigningRequest;
