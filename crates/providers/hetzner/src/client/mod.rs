//! The Hetzner Cloud API client: pagination, asynchronous actions and a rate limiter for each
//! token.

mod error;
mod mutation;
mod project;
mod queries;
mod rate_limit;
pub(crate) mod resources;

pub(crate) use self::mutation::{Mutation, MutationRequest};
pub use self::project::ClientPool;
pub(crate) use self::project::ProjectClient;
pub(crate) use self::queries::{GetQuery, ListQuery};
