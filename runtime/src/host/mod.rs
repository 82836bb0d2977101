//! The server's arithmetic outside any plan: what it makes of a client's keys, and of a result before that is sent.
//!
//! It always runs on the host, so every device gets and gives the same words.

mod derive;
pub(crate) mod klss;
mod switch;
mod trim;

pub(crate) use derive::each_key;
pub(crate) use trim::Trimmer;
