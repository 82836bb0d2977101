//! Requests to one server, and the patience to repeat them.

use std::io::{self, Read};
use std::ops::Sub;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cer_bundle::host::available_memory;
use cer_bundle::interrupt::checkpoint;
use serde::de::DeserializeOwned;
use ureq::http::{self, Method, StatusCode, Uri, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, SendBody};

use crate::protocol::{CLIENT, Reason, TIMING, is_loopback};

const CONNECTING: Duration = Duration::from_secs(15);
/// A connection that moves nothing for so long is dead. The longest silence is the server's check of some gigabytes of keys.
const SILENCE: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// An answer is held in memory. From this size on, it must fit half of what is free.
const SMALL_ANSWER: u64 = 16 << 20;
/// Of a server's reason, so many characters are shown.
const LONGEST_REASON: usize = 2000;

pub struct Address {
    pub url: String,
    pub token: Option<String>,
    /// How long a busy server, or one that has gone, is waited for.
    pub patience: Duration,
}

impl Address {
    /// With the token in `CER_TOKEN`, since a flag would show in the list of processes.
    pub fn new(url: String) -> Self {
        Self { url, token: std::env::var("CER_TOKEN").ok(), patience: Duration::from_secs(300) }
    }
}

/// Bytes of bodies.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub up: u64,
    pub down: u64,
}

impl Sub for Traffic {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self { up: self.up - other.up, down: self.down - other.down }
    }
}

pub struct Link {
    agent: Agent,
    root: String,
    token: Option<String>,
    patience: Duration,
    up: AtomicU64,
    down: AtomicU64,
}

pub struct Body<'a> {
    pub reader: &'a mut dyn Read,
    /// The bytes to take of it.
    pub count: u64,
    /// Is told how many have gone.
    pub tell: &'a dyn Fn(u64),
}

pub struct Request<'a> {
    pub method: Method,
    /// After `/v1/`.
    pub path: &'a str,
    pub client: Option<&'a str>,
    pub if_none_match: Option<&'a str>,
    /// Where the body starts in its file, and that file's length.
    pub range: Option<(u64, u64)>,
    /// Whether the connection ends with it.
    pub closes: bool,
}

impl<'a> Request<'a> {
    pub fn get(path: &'a str) -> Self {
        Self { method: Method::GET, path, client: None, if_none_match: None, range: None, closes: false }
    }

    pub fn of(method: Method, path: &'a str, client: &'a str) -> Self {
        Self { method, client: Some(client), ..Self::get(path) }
    }
}

pub struct Answer {
    pub status: StatusCode,
    pub body: Vec<u8>,
    pub run_seconds: Option<f64>,
}

impl Answer {
    /// Whether the same request may succeed later. A proxy answers 502 or 504 for a server that is away.
    pub fn is_passing(&self) -> bool {
        matches!(self.status.as_u16(), 429 | 502..=504)
    }

    /// In the server's words, which cannot steer a terminal.
    pub fn reason(&self) -> String {
        let Ok(Reason { error }) = serde_json::from_slice(&self.body) else {
            return format!("the server answers {}, as `cer serve` would not; is the URL right?", self.status);
        };
        let plain = error.chars().map(|c| if c.is_control() && c != '\n' { ' ' } else { c }).take(LONGEST_REASON);
        let help = if self.status == StatusCode::UNAUTHORIZED { "\nhelp: set CER_TOKEN to your token" } else { "" };
        format!("the server answers {}: {}{help}", self.status.as_u16(), String::from_iter(plain))
    }

    pub fn success(self) -> Result<Self> {
        if self.status.is_success() { Ok(self) } else { Err(anyhow!(self.reason())) }
    }

    pub fn json<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_slice(&self.success()?.body)
            .map_err(|_| anyhow!("the server's answer is not one of `cer serve`"))
    }
}

struct Counted<'a> {
    reader: io::Take<&'a mut dyn Read>,
    sent: u64,
    tell: &'a dyn Fn(u64),
}

impl Read for Counted<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        checkpoint();
        let count = self.reader.read(bytes)?;
        self.sent += count as u64;
        (self.tell)(self.sent);
        Ok(count)
    }
}

impl Link {
    pub fn new(Address { url, token, patience }: &Address) -> Result<Self> {
        let uri = url
            .parse::<Uri>()
            .ok()
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none());
        let uri = uri.with_context(|| {
            format!("`{url}` is not a server's URL, such as http://127.0.0.1:8080 or https://example.org")
        })?;
        let is_local = uri.host().is_some_and(is_loopback);
        if uri.scheme_str() == Some("http") && !is_local {
            bail!(
                "{url} has no TLS, so anyone on the way could take the token or stand in for the server\nhelp: use https"
            );
        }
        let token = token.as_ref().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
        ensure!(
            token.iter().flat_map(|token| token.bytes()).all(|byte| byte.is_ascii_graphic()),
            "a token is one word of ASCII"
        );
        #[expect(
            deprecated,
            reason = "the other provider takes minutes to build, and the data is encrypted under lattices already"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
            .http_status_as_error(false)
            // The token and the identifier go to this server alone.
            .max_redirects(0)
            .timeout_connect(Some(CONNECTING))
            .timeout_per_read(Some(SILENCE))
            .timeout_per_write(Some(SILENCE));
        let root = url.trim_end_matches('/').into();
        Ok(Self { agent: config.build().into(), root, token, patience: *patience, up: 0.into(), down: 0.into() })
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/v1/{path}", self.root)
    }

    pub fn traffic(&self) -> Traffic {
        Traffic { up: self.up.load(Ordering::Relaxed), down: self.down.load(Ordering::Relaxed) }
    }

    pub fn patience(&self) -> Patience {
        Patience { limit: self.patience, since: None, pause: FIRST_PAUSE }
    }

    /// For the first requests: a server that is not there at all is not waited for.
    pub fn once(&self, request: Request) -> Result<Answer> {
        self.send(Request { closes: true, ..request })
    }

    /// It fails only if no whole answer came.
    pub fn send(&self, request: Request) -> Result<Answer> {
        self.exchange(request, None).map_err(|error| self.unreachable(&error))
    }

    pub fn send_body(&self, request: Request, body: Body) -> Result<Answer> {
        self.exchange(request, Some(body)).map_err(|error| self.unreachable(&error))
    }

    fn unreachable(&self, cause: &anyhow::Error) -> anyhow::Error {
        anyhow!("cannot reach {}: {cause}", self.root)
    }

    fn exchange(
        &self,
        Request { method, path, client, if_none_match, range, closes }: Request,
        body: Option<Body>,
    ) -> Result<Answer> {
        let count = body.as_ref().map(|body| body.count);
        let range =
            range.zip(count).map(|((first, length), count)| format!("bytes {first}-{}/{length}", first + count - 1));
        let headers = [
            (header::AUTHORIZATION, self.token.as_ref().map(|token| format!("Bearer {token}"))),
            (header::HeaderName::from_static(CLIENT), client.map(String::from)),
            (header::IF_NONE_MATCH, if_none_match.map(String::from)),
            (header::CONTENT_LENGTH, count.map(|count| count.to_string())),
            (header::CONTENT_RANGE, range),
            // A refusal then comes before the body has gone.
            (header::EXPECT, count.map(|_| "100-continue".into())),
            (header::CONNECTION, closes.then(|| "close".into())),
        ];
        let mut request = http::Request::builder().method(method).uri(self.url(path));
        for (name, value) in headers.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            request = request.header(name, value);
        }
        let mut body = body.map(|Body { reader, count, tell }| Counted { reader: reader.take(count), sent: 0, tell });
        let response = match &mut body {
            Some(body) => self.agent.run(request.body(SendBody::from_reader(body))?),
            None => self.agent.run(request.body(())?),
        };
        self.up.fetch_add(body.map_or(0, |body| body.sent), Ordering::Relaxed);

        let mut response = response?;
        let timing = response.headers().get(TIMING).and_then(|value| value.to_str().ok()?.strip_prefix("run;dur="));
        let run_seconds =
            timing.and_then(|milliseconds| milliseconds.parse::<f64>().ok()).map(|milliseconds| milliseconds / 1e3);
        let is_small = response.body().content_length().is_some_and(|length| length < SMALL_ANSWER);
        let most = if is_small { SMALL_ANSWER } else { available_memory().map_or(u64::MAX, |free| free / 2) };
        let body = response.body_mut().with_config().limit(most).read_to_vec()?;
        self.down.fetch_add(body.len() as u64, Ordering::Relaxed);
        Ok(Answer { status: response.status(), body, run_seconds })
    }
}

/// Waits ever longer between attempts, until the failures have lasted too long.
pub struct Patience {
    limit: Duration,
    since: Option<Instant>,
    pause: Duration,
}

impl Patience {
    /// After a failure that may pass.
    pub fn wait(&mut self, failure: &str) -> Result<()> {
        ensure!(self.since.get_or_insert_with(Instant::now).elapsed() < self.limit, "{failure}");
        std::thread::sleep(self.pause);
        checkpoint();
        self.pause = (2 * self.pause).min(LONGEST_PAUSE);
        Ok(())
    }

    /// Repeats a request that does no harm twice.
    pub fn insist(&mut self, send: impl Fn() -> Result<Answer>) -> Result<Answer> {
        loop {
            match send() {
                Ok(answer) if answer.is_passing() => self.wait(&answer.reason())?,
                Ok(answer) => return Ok(answer),
                Err(cut) => self.wait(&cut.to_string())?,
            }
        }
    }
}
