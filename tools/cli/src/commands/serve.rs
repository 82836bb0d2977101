//! `cer serve`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use cer_bundle::files::Bundle;
use cer_service::server::{Limits, Server, Settings};
use serde_json::json;

use crate::arguments::{Named, RunFlags, count, named};
use crate::inputs;
use crate::machine::Machine;
use crate::report::warn_if_unfit;
use crate::terminal::print;

#[derive(clap::Args)]
#[command(after_help = "Example: cer serve score.bundle --listen 127.0.0.1:8080 --state state")]
pub struct Arguments {
    /// The folder that `cer compile` wrote
    bundle: PathBuf,
    /// HOST:PORT, or a port alone. Any host but loopback needs TLS and tokens
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = address)]
    listen: SocketAddr,
    /// The folder for clients' evaluation keys and results
    #[arg(long, value_name = "FOLDER")]
    state: PathBuf,
    /// A public input that the server gives. Each job brings the others
    #[arg(long, value_name = "NAME=DATA", value_parser = named)]
    input: Vec<Named>,
    /// The folder of the mapped weights, if they are not in the bundle
    #[arg(long, value_name = "FOLDER")]
    weights: Option<PathBuf>,
    /// The folder of the browser's client, to offer at `/`
    #[arg(long, value_name = "FOLDER")]
    page: Option<PathBuf>,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    run: RunFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
struct AccessFlags {
    /// A file with a token on each line. A request must have one of them
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,
    /// The server's certificates, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Their private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Clients come only through a proxy that does TLS
    #[arg(long)]
    behind_proxy: bool,
    /// A site whose pages may call this server, such as https://example.org
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// The most unfinished jobs
    #[arg(long, value_name = "N", default_value = "64", value_parser = count(1_000_000))]
    queue: usize,
    /// The most of one token, or without tokens of one client
    #[arg(long, value_name = "N", default_value = "16", value_parser = count(1_000_000))]
    client_queue: usize,
    /// The most in the state's folder, such as 50GB [default: half of the free space]
    #[arg(long, value_name = "SIZE")]
    disk: Option<ByteSize>,
    /// The most of one token, or without tokens of one client [default: a quarter of that]
    #[arg(long, value_name = "SIZE")]
    client_disk: Option<ByteSize>,
    /// For the keys that stay loaded; one client's always do [default: half of the free memory]
    #[arg(long, value_name = "SIZE")]
    key_memory: Option<ByteSize>,
    /// How long unused keys are kept
    #[arg(long, value_name = "TIME", default_value = "30days", value_parser = humantime::parse_duration)]
    keep_keys: Duration,
    /// How long results and unfinished uploads are kept
    #[arg(long, value_name = "TIME", default_value = "1day", value_parser = humantime::parse_duration)]
    keep_results: Duration,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let alone = text.trim_start_matches(':').parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let found = alone.or_else(|| text.to_socket_addrs().ok()?.min());
    found.ok_or_else(|| "it needs the form HOST:PORT".into())
}

fn settings(Arguments { listen, state, input, page, access, limits, .. }: &Arguments) -> Settings {
    let bytes = |size: Option<ByteSize>| size.map(|size| size.as_u64());
    Settings {
        listen: *listen,
        state: state.clone(),
        tokens: access.tokens.clone(),
        tls: access.tls_cert.clone().zip(access.tls_key.clone()).map(Into::into),
        is_behind_proxy: access.behind_proxy,
        page: page.clone(),
        origins: access.allow_origin.clone(),
        public: inputs::given(input, None),
        limits: Limits {
            queue: limits.queue,
            client_queue: limits.client_queue,
            disk: bytes(limits.disk),
            client_disk: bytes(limits.client_disk),
            key_memory: bytes(limits.key_memory),
            keep_keys: limits.keep_keys,
            keep_results: limits.keep_results,
        },
    }
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    ensure!(arguments.run.repeat.is_none(), "a server runs each job once, so it takes no `--repeat`");
    let mut machine = Machine::new(&arguments.run)?;
    let mut bundle = Bundle::read(&arguments.bundle)?;
    if let Some(folder) = &arguments.weights {
        bundle.take_weights_from(folder)?;
    }
    // It lasts as long as the process, and every job refers to it.
    let bundle: &Bundle = Box::leak(bundle.into());
    let server = Server::bind(bundle, settings(arguments))?;
    warn_if_unfit(&bundle.spec, bundle.spec.promise);
    let model = machine.open_for(bundle, usize::MAX)?;
    machine.note_mismatch(bundle);
    let device = machine.device();
    server.run(model, |url| {
        _ = print(if json { json!({"url": url, "device": device}).to_string() } else { format!("listening on {url}") });
    })
}
