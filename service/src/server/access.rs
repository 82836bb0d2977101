//! Who is asking. The server keeps only hashes of tokens and of identifiers.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, Uri, header};
use blake3::Hash;
use cer_bundle::files::text;

use super::Service;
use super::refusal::Refusal;
use crate::protocol::{CLIENT, is_loopback};

/// A shorter token could be guessed.
const LEAST_TOKEN: usize = 16;
/// The digits of a hash in a folder's name.
const NAME_DIGITS: usize = 32;

pub struct Access {
    tokens: Option<Vec<Hash>>,
    pub origins: Vec<HeaderValue>,
}

fn hash(purpose: &str, parts: &[&[u8]]) -> Hash {
    parts.iter().fold(&mut blake3::Hasher::new_derive_key(purpose), |hasher, part| hasher.update(part)).finalize()
}

fn token_hash(token: &str) -> Hash {
    hash("cer token 1", &[token.as_bytes()])
}

impl Access {
    pub fn new(tokens: Option<&Path>, origins: &[String]) -> Result<Self> {
        let origin = |given: &String| {
            let origin = given.trim_end_matches('/').to_ascii_lowercase();
            let is_site = origin.parse::<Uri>().is_ok_and(|uri| uri.scheme().is_some() && uri.path() == "/");
            ensure!(is_site, "`{given}` is not an origin, such as https://example.org");
            Ok(origin.parse()?)
        };
        let read = |path: &Path| read_tokens(path).with_context(|| path.display().to_string());
        Ok(Self { tokens: tokens.map(read).transpose()?, origins: origins.iter().map(origin).collect::<Result<_>>()? })
    }
}

/// A line's first word is its token. A `#` starts a comment.
fn read_tokens(path: &Path) -> Result<Vec<Hash>> {
    let mut tokens = Vec::new();
    for (line, number) in text(&std::fs::read(path)?).lines().zip(1..) {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        let Some(token) = words.next() else { continue };
        let is_sound = token.len() >= LEAST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(is_sound, "line {number}: a token needs at least {LEAST_TOKEN} ASCII characters");
        ensure!(words.next().is_none(), "line {number}: a token has no spaces; a comment starts with `#`");
        tokens.push(token_hash(token));
    }
    ensure!(!tokens.is_empty(), "it has no token");
    Ok(tokens)
}

/// A request that may use the server, with its token if there are any.
pub struct Account(Option<Hash>);

impl FromRequestParts<Arc<Service>> for Account {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self, Refusal> {
        let header = |name| parts.headers.get(name).and_then(|value| value.to_str().ok());
        let Some(tokens) = &service.access.tokens else {
            // A site can point its own name at this machine, and so reach the server from its visitor's browser.
            let named = parts.uri.authority().cloned().or_else(|| header(header::HOST)?.parse::<Authority>().ok());
            return match named.is_some_and(|named| is_loopback(named.host())) {
                true => Ok(Self(None)),
                false => Err(Refusal::new(StatusCode::FORBIDDEN, "a server without tokens answers only as localhost")),
            };
        };
        let given = header(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let given = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token_hash(token.trim()));
        // Hashes are compared in constant time.
        match given {
            Some(token) if tokens.contains(&token) => Ok(Self(Some(token))),
            Some(_) => Err(Refusal::new(StatusCode::UNAUTHORIZED, "the token is not one of this server's")),
            None => Err(Refusal::new(StatusCode::UNAUTHORIZED, "this server needs a token")),
        }
    }
}

/// The name under which one identifier's files are kept: that of its share, a dash, and its own.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ClientName(String);

impl ClientName {
    pub fn parse(name: &str) -> Option<Self> {
        let is_hash = |part: &str| part.len() == NAME_DIGITS && part.bytes().all(|byte| byte.is_ascii_hexdigit());
        name.split_once('-').filter(|(share, own)| is_hash(share) && is_hash(own)).map(|_| Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// All who have one token have one share of the queue and of the disk, since identifiers cost nothing.
    pub fn share(&self) -> &str {
        &self.0[..NAME_DIGITS]
    }
}

impl FromRequestParts<Arc<Service>> for ClientName {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self, Refusal> {
        let Account(token) = Account::from_request_parts(parts, service).await?;
        let given = parts.headers.get(CLIENT).and_then(|value| Hash::from_hex(value).ok());
        let identifier =
            given.ok_or_else(|| Refusal::malformed("the header `Cer-Client` must have 64 hexadecimal digits"))?;
        let own = hash("cer client 1", &[identifier.as_bytes(), token.as_ref().map_or(&[], |token| token.as_bytes())]);
        let [share, own] = [token.unwrap_or(own), own].map(|hash| hash.to_hex());
        Ok(Self(format!("{}-{}", &share[..NAME_DIGITS], &own[..NAME_DIGITS])))
    }
}
