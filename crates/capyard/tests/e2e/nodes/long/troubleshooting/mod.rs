//! Fault injection on local clusters.

mod endpoints;
mod machines;
mod objects;
