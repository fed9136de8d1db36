//! What capyard reports to users: findings in manifests, blockers on live objects, and their stable codes.

mod blocker;
mod bootstrap_command;
mod code;
pub mod codes;
mod error_line;
mod failure;
mod finding;
mod redaction;
mod sarif;
mod source;

pub use blocker::Blocker;
pub use bootstrap_command::BootstrapCommand;
pub use code::{Code, CodeClass, CodeDeclaration};
pub use error_line::ErrorLine;
pub use failure::{Failure, format_error_chain};
pub use finding::{Finding, Severity};
#[doc(hidden)]
pub use inventory;
pub use redaction::{redact_secrets, to_printable};
pub use sarif::to_sarif;
pub use source::{Location, Source, split_yaml_documents};
