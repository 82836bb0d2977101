//! Keys, encryption and decryption: the only code that touches a secret key.
//!
//! Secrets and errors are wiped when dropped, and no branch or index depends on them.

#[cfg(test)]
mod audit;
mod decrypt;
mod encrypt;
mod flood;
mod sample;
mod secret;

pub use decrypt::Garbled;
pub use encrypt::{Encryptor, Fresh};
pub use flood::Flood;
pub use sample::Generator;
pub use secret::{SECRET_KEY, SecretKey, refuse_secret};
