//! The admission and conversion webhooks, and the rotation of their serving certificate.

mod admission;
mod authentication;
mod certificate_rotator;
mod conversion;
mod crd_protection;
mod deletion_protection;
mod keyring;
mod namespace_protection;
mod online_validation;
mod review;
mod server;
mod server_state;

pub use admission::build_admission_configuration;
pub use authentication::WebhookTokens;
pub use certificate_rotator::{
    CertificateRotator, SERVICE_NAME, WEBHOOK_CONFIGURATION_KINDS, build_service_client_config,
};
pub use namespace_protection::build_namespace_policy;
pub use online_validation::{ContractVersions, validate_online};
pub use server::WebhookServer;
pub use server_state::{InvalidCredential, WebhookServerState};
