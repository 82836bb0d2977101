//! `/v1/jobs/{job}`.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use cer_bundle::ClientSpec;
use cer_bundle::files::{Announced, Source};
use cer_steps::inputs::Inputs;
use cer_steps::public;
use cer_steps::run::{Given, Work};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use super::Service;
use super::access::ClientName;
use super::body::Incoming;
use super::budget::{Full, Lease, lock};
use super::refusal::Refusal;
use super::store::{Client, KeySlot, PASSING, ReadyKeys, Stored};
use super::worker::Task;
use crate::protocol::{JobState, JobStatus, TIMING};

const LONGEST_NAME: usize = 64;
const LONGEST_WAIT: f64 = 600.0;
/// A number of a public input may take so many bytes of JSON, with its comma and its brackets.
const NUMBER_BYTES: u64 = 48;
/// What a header or the public inputs may take beyond what `client.json` accounts for, and the most that the latter may.
const SLACK_BYTES: u64 = 64 << 10;
const MOST_PUBLIC_BYTES: u64 = 64 << 20;
/// Where the ciphertexts serve every sample, the public inputs have room for so many.
const SHARING_SAMPLES: usize = 1024;
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub enum Stage {
    /// With its number in the queue.
    Queued(u64),
    Started(JobStatus),
    /// With the seconds of its run, unless that was before a restart.
    Done {
        result: Arc<Stored>,
        seconds: Option<f64>,
    },
    /// Its room stays taken, so that these are bounded too.
    Failed {
        refusal: Refusal,
        at: Instant,
        _room: Arc<Lease>,
    },
    Deleted,
}

pub struct Job(watch::Sender<Stage>);

impl Job {
    pub fn new(stage: Stage) -> Arc<Self> {
        Self(watch::Sender::new(stage)).into()
    }

    pub fn is_deleted(&self) -> bool {
        matches!(*self.0.borrow(), Stage::Deleted)
    }

    /// Says whether it did, since a deleted job stays so.
    pub fn advance(&self, next: Stage) -> bool {
        self.0.send_if_modified(|stage| {
            let is_live = !matches!(stage, Stage::Deleted);
            if is_live {
                *stage = next;
            }
            is_live
        })
    }

    /// The worker sees this, and stops.
    fn delete(&self) {
        if let Stage::Done { result, .. } = self.0.send_replace(Stage::Deleted) {
            result.remove();
        }
    }

    /// Deletes it if it ended longer ago, and says whether it did.
    pub fn expire(&self, age: Duration) -> bool {
        let is_old = match &*self.0.borrow() {
            Stage::Done { result, .. } => result.is_older(age),
            Stage::Failed { at, .. } => at.elapsed() > age,
            _ => false,
        };
        if is_old {
            self.delete();
        }
        is_old
    }
}

/// A job's name, and how long to wait for it.
pub struct Asked {
    name: String,
    wait: Duration,
}

impl<S: Send + Sync> FromRequestParts<S> for Asked {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Waiting {
            #[serde(default)]
            wait: f64,
        }
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let name = Path::<String>::from_request_parts(parts, state).await.ok().map(|name| name.0);
        let name = name.filter(|name| name.len() <= LONGEST_NAME && name.bytes().all(is_plain));
        let name = name.ok_or_else(|| Refusal::malformed("a job's name has up to 64 letters, digits, `_` and `-`"))?;
        let waiting: Result<Query<Waiting>, QueryRejection> = Query::try_from_uri(&parts.uri);
        let seconds = waiting.ok().map(|waiting| waiting.wait).filter(|wait| (0.0..=LONGEST_WAIT).contains(wait));
        let seconds = seconds.ok_or_else(|| Refusal::malformed("`wait` is from 0 to 600 seconds"))?;
        Ok(Self { name, wait: Duration::from_secs_f64(seconds) })
    }
}

fn no_such_job() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "this client has no such job")
}

fn name_is_taken() -> Refusal {
    Refusal::conflict("this client has a job of this name")
}

pub async fn wait(State(service): State<Arc<Service>>, client: ClientName, asked: Asked) -> Result<Response, Refusal> {
    let job = service.store.client(&client).and_then(|client| lock(&client.jobs).get(&asked.name).cloned());
    answer(&service, &*job.ok_or_else(no_such_job)?, asked.wait).await
}

pub async fn delete(State(service): State<Arc<Service>>, client: ClientName, asked: Asked) -> StatusCode {
    if let Some(client) = service.store.client(&client) {
        // The name is not free again until the file that has it is gone.
        lock(&client.jobs).remove(&asked.name).inspect(|job| job.delete());
        service.queue.drop_deleted();
    }
    StatusCode::NO_CONTENT
}

async fn answer(service: &Service, job: &Job, wait: Duration) -> Result<Response, Refusal> {
    let mut stage = job.0.subscribe();
    _ = timeout(wait, stage.wait_for(|stage| !matches!(stage, Stage::Queued(_) | Stage::Started(_)))).await;
    let stage = stage.borrow().clone();
    let unfinished = |status: JobStatus| Ok((StatusCode::ACCEPTED, Json(status)).into_response());
    match stage {
        Stage::Queued(number) => {
            unfinished(JobStatus { state: JobState::Queued, done: 0, total: service.queue.ahead_of(number) })
        }
        Stage::Started(status) => unfinished(status),
        Stage::Failed { refusal, .. } => Err(refusal),
        Stage::Deleted => Err(no_such_job()),
        Stage::Done { result, seconds } => {
            let file = std::fs::File::open(&result.path).map_err(|_| no_such_job())?;
            let length = file.metadata()?.len();
            let body = Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from(file), CHUNK_BYTES));
            let headers = [
                (header::CONTENT_TYPE, "application/octet-stream".into()),
                (header::CONTENT_LENGTH, length.to_string()),
            ];
            let timing = seconds.map(|seconds| [(TIMING, format!("run;dur={:.3}", 1e3 * seconds))]);
            Ok((headers, timing, body).into_response())
        }
    }
}

pub async fn submit(
    State(service): State<Arc<Service>>,
    name: ClientName,
    asked: Asked,
    mut body: Incoming,
) -> Result<Response, Refusal> {
    let no_keys = || Refusal::conflict("the server has no keys of this client; upload them first");
    let client = service.store.client(&name).ok_or_else(no_keys)?;
    let KeySlot::Ready(keys) = lock(&client.keys).clone() else { return Err(no_keys()) };
    if lock(&client.jobs).contains_key(&asked.name) {
        return Err(name_is_taken());
    }
    let place = service.places.take(name.share(), 1).map_err(|full| {
        let whose = match full {
            Full::All => "the server's queue",
            Full::Share => "this client's share of the server's queue",
        };
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, format!("{whose} is full"))
    })?;
    // With its place taken first, a job either sees the drain or is waited for.
    service.require_open()?;
    let query_room = service.store.room(&name, body.length)?;
    let (query, public) = receive(&service, &client, &mut body).await?;
    let open = {
        let (service, keys) = (service.clone(), keys.clone());
        move || open(&service, &keys, query, &public)
    };
    let work = spawn_blocking(open).await.map_err(Refusal::failed)?.map_err(Refusal::unusable)?;
    let result_room = service.store.room(&name, work.bytes().saturating_add(SLACK_BYTES))?;

    let job = Job::new(Stage::Queued(u64::MAX));
    match lock(&client.jobs).entry(asked.name.clone()) {
        Entry::Occupied(_) => return Err(name_is_taken()),
        Entry::Vacant(free) => free.insert(job.clone()),
    };
    let task = Task { client, name: asked.name, job: job.clone(), keys, work, result_room, held: [place, query_room] };
    service.queue.push(task);
    answer(&service, &job, asked.wait).await
}

/// The ciphertexts, in a file with no name, and the public inputs. The file's header says how long both can be, so a body
/// of another length is refused before more than that is read.
async fn receive(service: &Service, client: &Client, body: &mut Incoming) -> Result<(Source, Vec<u8>), Refusal> {
    let spec = &service.bundle.spec;
    let length = body.length;
    let too_short =
        |least: u64| Refusal::malformed(format!("the body has {length} bytes, and its ciphertexts need {least}"));
    let mut start = Vec::new();
    body.read(Announced::PREAMBLE.min(length), &mut start).await?;
    let header_end = Announced::header_end(&start).map_err(Refusal::unusable)?;
    if header_end > 2 * service.client_json.len() as u64 + SLACK_BYTES {
        return Err(Refusal::too_large("the header of the ciphertexts is too long for this bundle"));
    }
    body.read(header_end.min(length) - start.len() as u64, &mut start).await?;
    let Announced { bytes, samples } = Announced::read(&start, &spec.parameters).map_err(Refusal::unusable)?;
    let rest = length.checked_sub(bytes).ok_or_else(|| too_short(bytes))?;
    let most = most_public_bytes(spec, &service.terms.public_inputs, samples);
    if rest > most {
        let reason =
            format!("the body has {length} bytes, and can have {bytes} of ciphertexts and {most} of public inputs");
        return Err(Refusal::too_large(reason));
    }

    let (file, path) = tempfile::Builder::new().prefix(PASSING).tempfile_in(&client.folder)?.into_parts();
    let mut file = tokio::fs::File::from(file);
    file.write_all(&start).await?;
    body.copy(bytes.saturating_sub(header_end), &mut file).await?;
    file.flush().await?;
    let mut public = Vec::new();
    body.read(rest, &mut public).await?;
    Ok((Source::open(&path).map_err(Refusal::failed)?.named("the query"), public))
}

fn most_public_bytes(spec: &ClientSpec, names: &[String], samples: Option<usize>) -> u64 {
    let asked = spec.public_inputs.iter().filter(|input| names.contains(&input.name));
    let each = |shape: &[usize]| {
        (NUMBER_BYTES * shape.iter().product::<usize>() as u64)
            .saturating_mul(samples.unwrap_or(SHARING_SAMPLES) as u64)
    };
    asked
        .map(|input| each(&input.shape).saturating_add(SLACK_BYTES))
        .fold(0, u64::saturating_add)
        .min(MOST_PUBLIC_BYTES)
}

fn open(service: &Service, keys: &ReadyKeys, query: Source, public: &[u8]) -> anyhow::Result<Work<'static>> {
    // One at a time, so that each finds the memory that it has asked for.
    static PARSING: Mutex<()> = Mutex::new(());
    let _turn = (!public.is_empty()).then(|| lock(&PARSING));
    let mut named = public::from_json(public)?;
    if let Some((name, _)) = named.iter().find(|(name, _)| service.public.iter().any(|(own, _)| own == name)) {
        anyhow::bail!("input `{name}` is the server's own");
    }
    named.extend(service.public.iter().cloned());
    // Keys expire by the time of their file.
    _ = std::fs::File::open(&keys.file.path).and_then(|file| file.set_modified(SystemTime::now()));
    Work::open(
        service.bundle,
        &keys.holder,
        vec![Given { source: query, fed_back: None }],
        Inputs { named, limit: None },
    )
}
