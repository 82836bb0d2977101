//! The server. Requests are taken on a few threads of their own, and one worker runs the jobs in turn on the loaded model.

mod access;
mod body;
mod budget;
mod jobs;
mod keys;
mod listen;
mod metrics;
mod refusal;
mod routes;
mod store;
mod worker;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum_server::tls_rustls::RustlsConfig;
use cer_bundle::KeyForm;
use cer_bundle::files::{Bundle, KeyList, client_json};
use cer_bundle::host::available_memory;
use cer_runtime::LoadedModel;
use cer_steps::inputs::{Data, Inputs};
use cer_steps::public;
use tokio::runtime::Runtime;

use crate::protocol::Terms;
use access::Access;
use budget::Budget;
use metrics::Metrics;
use refusal::Refusal;
use store::Store;
use worker::{Queue, Worker};

/// By default keys may take this share of the memory that the model leaves free.
const KEY_MEMORY_SHARE: u64 = 2;

pub struct Settings {
    pub listen: SocketAddr,
    pub state: PathBuf,
    /// A file with one on each line.
    pub tokens: Option<PathBuf>,
    /// The files of the certificates and of their key.
    pub tls: Option<[PathBuf; 2]>,
    pub is_behind_proxy: bool,
    pub page: Option<PathBuf>,
    /// The sites whose pages may call it.
    pub origins: Vec<String>,
    /// The public inputs that the server gives itself.
    pub public: Inputs,
    pub limits: Limits,
}

/// `None` is taken from what the machine has free.
pub struct Limits {
    /// Unfinished jobs, in all and of one client.
    pub queue: usize,
    pub client_queue: usize,
    /// Bytes in the state's folder, in all and of one client.
    pub disk: Option<u64>,
    pub client_disk: Option<u64>,
    pub key_memory: Option<u64>,
    /// How long they stay unused.
    pub keep_keys: Duration,
    pub keep_results: Duration,
}

/// What every request can reach.
struct Service {
    bundle: &'static Bundle,
    client_json: String,
    terms: Terms,
    /// The sizes that `eval.keys` can have.
    key_sizes: Vec<u64>,
    public: Vec<(String, Data)>,
    access: Access,
    store: Store,
    places: Arc<Budget>,
    queue: Queue,
    metrics: Metrics,
    is_draining: AtomicBool,
}

impl Service {
    fn require_open(&self) -> Result<(), Refusal> {
        if self.is_draining.load(Ordering::SeqCst) { Err(Refusal::draining()) } else { Ok(()) }
    }
}

/// A server that has its address and its folder. All that can be wrong with its settings shows before the model is loaded.
pub struct Server {
    bundle: &'static Bundle,
    settings: Settings,
    runtime: Runtime,
    listener: TcpListener,
    tls: Option<RustlsConfig>,
    access: Access,
    public: Vec<(String, Data)>,
    store: Store,
    key_sizes: Vec<u64>,
}

impl Server {
    pub fn bind(bundle: &'static Bundle, settings: Settings) -> Result<Self> {
        let spec = &bundle.spec;
        let Settings { listen, tokens, tls, is_behind_proxy, .. } = &settings;
        let is_open = !listen.ip().is_loopback();
        if is_open && tls.is_none() && !is_behind_proxy {
            bail!(
                "{listen} can be reached from other machines, so it needs TLS\n\
                 help: give `--tls-cert` and `--tls-key`, or `--behind-proxy` if a proxy in front of it does TLS"
            );
        }
        if (is_open || *is_behind_proxy) && tokens.is_none() {
            bail!(
                "a server that other machines can reach needs tokens\n\
                 help: `openssl rand -hex 24 >> tokens` makes one; then give `--tokens tokens`"
            );
        }
        if let Some(page) = settings.page.as_ref().filter(|page| !page.join("index.html").is_file()) {
            bail!("{}: it has no index.html, so it is not the folder of the page", page.display());
        }
        let access = Access::new(tokens.as_deref(), &settings.origins)?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let tls = tls.as_ref().map(|[certificates, key]| {
            let read = runtime.block_on(RustlsConfig::from_pem_file(certificates, key));
            read.with_context(|| format!("cannot use {} and {} for TLS", certificates.display(), key.display()))
        });
        let tls = tls.transpose()?;
        let given: Vec<_> = settings.public.names().cloned().collect();
        let known: Vec<_> =
            spec.public_inputs.iter().map(|input| input.name.clone()).filter(|name| given.contains(name)).collect();
        if let Some(name) = given.iter().find(|name| !known.contains(name)) {
            bail!("`{name}` is not a public input of the program");
        }
        let public = public::from_json(&public::to_json(spec, &known, settings.public.clone())?)?;
        let listener = TcpListener::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
        let sizes = [KeyForm::Few, KeyForm::All].map(|form| KeyList::new(spec, form).bytes(&spec.parameters));
        let key_sizes = [&sizes[..], &[KeyList::bytes_in_format_1(spec)]].concat();
        let store = Store::open(&settings.state, spec, &settings.limits, sizes[0])?;
        Ok(Self { bundle, settings, runtime, listener, tls, access, public, store, key_sizes })
    }

    /// Serves until a signal has drained it. `ready` gets its URL.
    pub fn run(self, model: LoadedModel<'static>, ready: impl FnOnce(String)) -> Result<()> {
        let Self { bundle, settings, runtime, listener, tls, access, public, store, key_sizes } = self;
        let limits = &settings.limits;
        let names = bundle.spec.public_inputs.iter().map(|input| input.name.clone());
        let terms = Terms {
            public_inputs: names.filter(|name| public.iter().all(|(given, _)| given != name)).collect(),
            derives_keys: model.derives_keys(),
            most_job_bytes: store.disk.most_of_one(),
        };
        let service = Arc::new(Service {
            bundle,
            client_json: client_json(&bundle.spec),
            terms,
            key_sizes,
            public,
            access,
            store,
            places: Budget::new(limits.queue as u64, limits.client_queue as u64),
            queue: Queue::default(),
            metrics: Metrics::new(),
            is_draining: false.into(),
        });
        let key_memory = limits.key_memory.or_else(|| Some(available_memory()? / KEY_MEMORY_SHARE)).unwrap_or(0);
        let worker = Worker::new(service.clone(), model, key_memory);
        let router = routes::router(service.clone(), settings.page.as_deref());
        let url = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr()?);
        let served = std::thread::scope(|scope| {
            scope.spawn(|| worker.run());
            let served =
                runtime.block_on(listen::until_drained(&service, router, listener, tls, limits, || ready(url)));
            service.queue.close();
            served
        });
        runtime.shutdown_background();
        served
    }
}
