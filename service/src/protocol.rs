//! What both sides of `openapi.yaml` share.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// The header with a client's identifier.
pub const CLIENT: &str = "cer-client";
/// The header with the time of a job's run.
pub const TIMING: &str = "server-timing";

#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub public_inputs: Vec<String>,
    pub derives_keys: bool,
    pub most_job_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyState {
    Absent,
    Partial,
    Ready,
}

#[derive(Serialize, Deserialize)]
pub struct KeyStatus {
    pub state: KeyState,
    pub received: u64,
    pub length: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Queued,
    LoadingKeys,
    Running,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct JobStatus {
    pub state: JobState,
    pub done: usize,
    pub total: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Reason {
    pub error: String,
}

/// Whether the host of a URL can only be this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

/// The `ETag` of a `client.json`.
pub fn entity_tag(bytes: &[u8]) -> String {
    format!("\"{}\"", &blake3::hash(bytes).to_hex()[..32])
}
