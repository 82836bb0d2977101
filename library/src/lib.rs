//! Computes on encrypted data. You write arithmetic on tensors, and the compiler turns it into a CKKS circuit at 128-bit
//! security that keeps the error bound which you ask for.
//!
//! ```
//! use cer::{Program, Server};
//!
//! let source = "
//!     input price: secret[3] in 0 .. 10
//!     input amount: secret[3] in 0 .. 5
//!     output total = price @ amount within 1e-3
//! ";
//! let bundle = Program::from_source(source).compile()?;
//! let client = bundle.client();
//! let keys = client.keygen()?;
//! let query = client.encrypt(&keys.public, [("price", [1.0, 2.0, 4.0]), ("amount", [3.0, 0.0, 5.0])])?;
//! let result = Server::new(&bundle, &keys.eval)?.run([&query])?;
//! let outputs = client.decrypt(&keys.secret, &result)?;
//! assert!((outputs["total"].data()[0] - 23.0).abs() < 1e-3);
//! # Ok::<(), cer::Error>(())
//! ```
//!
//! | Who | Step | Gives |
//! | --- | --- | --- |
//! | server | [`Program::compile`] | a [`Bundle`], whose [`Client`] goes to the client |
//! | client | [`Client::keygen`] | [`Keys`], whose [`EvalKeys`] go to the server |
//! | client | [`Client::encrypt`] | [`Encrypted`] inputs |
//! | server | [`Server::run`] | [`Encrypted`] outputs |
//! | client | [`Client::decrypt`] | [`Outputs`] |
//!
//! The bytes of each are the files of the `cer` command. [`ops`] has single operations on ciphertexts, with no program.
//!
//! [`Remote`] asks a running `cer serve`. Without the default features `remote` and `server`, only the client's steps are built.

#![warn(missing_docs)]
#![forbid(unsafe_code)]

#[cfg(feature = "server")]
mod bundle;
mod client;
#[cfg(feature = "server")]
mod device;
mod error;
mod files;
mod keys;
#[cfg(feature = "server")]
mod onnx;
#[cfg(feature = "server")]
pub mod ops;
#[cfg(feature = "server")]
mod program;
#[cfg(feature = "remote")]
mod remote;
#[cfg(feature = "server")]
mod server;
mod tensor;

#[cfg(feature = "server")]
pub use bundle::Bundle;
pub use client::Client;
#[cfg(feature = "server")]
pub use device::Device;
pub use error::{Error, ErrorKind, Flagged, Result};
pub use files::Encrypted;
pub use keys::{EncryptionKey, EvalKeys, Keys, PublicKey, SecretKey};
#[cfg(feature = "server")]
pub use onnx::Onnx;
#[cfg(feature = "server")]
pub use program::Program;
#[cfg(feature = "remote")]
pub use remote::{Connection, Remote};
#[cfg(feature = "server")]
pub use server::{Input, Server};
pub use tensor::{Outputs, Tensor};

#[cfg(doctest)]
#[doc = include_str!("../../docs/reference/rust.md")]
struct Manual;

/// For the steps' progress, which a library does not show.
fn quietly(_done: usize, _parts: usize) {}
