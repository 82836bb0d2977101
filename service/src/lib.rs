//! One loaded model for many clients over HTTP, and the client of it. `openapi.yaml` has the protocol.

pub mod client;
mod protocol;
#[cfg(feature = "server")]
pub mod server;
