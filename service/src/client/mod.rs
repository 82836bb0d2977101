//! The client's part of a job.
//!
//! Every request is made, and every connection closed, before anything is decrypted. So nothing that a server sees can
//! depend on what a result holds.

mod folder;
mod link;

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail};
use cer_bundle::files::{Sink, Source, parse_client};
use cer_bundle::host::size;
use cer_bundle::interrupt::checkpoint;
use cer_bundle::{ClientSpec, KeyForm};
use cer_client::Generator;
use cer_steps::encrypt::{Query, encryptor};
use cer_steps::inputs::Inputs;
use cer_steps::{keygen, public};
use tempfile::SpooledTempFile;
use ureq::http::{Method, StatusCode};

use crate::protocol::{JobState, JobStatus, KeyState, KeyStatus, Terms, entity_tag};
use folder::{Identity, KeyFolder};
pub use link::{Address, Traffic};
use link::{Answer, Body, Link, Request};

/// Keys go in parts of so many bytes, which proxies let through.
const PART_BYTES: u64 = 16 << 20;
/// A larger query waits in a temporary file.
const HELD_BYTES: usize = 64 << 20;
/// The seconds between two reports of a job's progress.
const POLL: &str = "wait=0.5";

/// What a client is busy with.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    MakingKeys,
    SendingKeys,
    Encrypting,
    Sending,
    /// The parts are the jobs ahead.
    Queued,
    LoadingKeys,
    Running,
}

/// Is told the step, and how many of how many of its parts are done.
pub type Watch<'a> = &'a (dyn Fn(Step, usize, usize) + Sync);

/// A server whose `client.json` is known, and the folder of the keys for it.
pub struct Remote {
    link: Link,
    pub spec: ClientSpec,
    client_json: Vec<u8>,
    terms: Terms,
    folder: KeyFolder,
}

/// A job's encrypted result.
pub struct Reply {
    pub result: Source,
    /// From the first byte of the query to the last of the result.
    pub job_seconds: f64,
    /// Of the plan alone, as the server says.
    pub run_seconds: Option<f64>,
    pub keys: Traffic,
    pub job: Traffic,
}

struct Spool(SpooledTempFile);

impl Sink for Spool {
    fn append(&mut self, bytes: &[u8]) -> Result<(), cer_bundle::Error> {
        self.0.write_all(bytes).map_err(|error| cer_bundle::Error(format!("cannot keep the query in TMPDIR: {error}")))
    }
}

impl Remote {
    /// Refuses a server whose parameters are not secure, or whose `client.json` is not that of the keys in `folder`.
    pub fn connect(address: &Address, folder: &Path, may_be_insecure: bool) -> Result<Self> {
        let link = Link::new(address)?;
        let folder = KeyFolder::new(folder);
        let pinned = folder.pinned()?;
        let tag = pinned.as_deref().map(entity_tag);
        let asked = Request { if_none_match: tag.as_deref(), ..Request::get("client.json") };
        let answer = link.once(asked)?;
        let client_json = match pinned {
            Some(pinned) if answer.status == StatusCode::NOT_MODIFIED => pinned,
            _ => answer.success()?.body,
        };
        let name = PathBuf::from(link.url("client.json"));
        let spec = parse_client(&name, &client_json)?;
        if !may_be_insecure {
            keygen::require_secure(&spec, &name)?;
        }
        folder.require_same(&spec, &link.url("client.json"))?;
        let terms = link.once(Request::get("model"))?.json()?;
        Ok(Self { link, spec, client_json, terms, folder })
    }

    pub fn secret_key(&self) -> PathBuf {
        self.folder.secret_key()
    }

    /// Makes keys if there are none, uploads them if the server lacks them, and runs a job.
    pub fn ask(&self, inputs: Inputs, watch: Watch) -> Result<Reply> {
        let Inputs { named, limit } = inputs;
        let (secret, public) =
            named.into_iter().partition(|(name, _)| self.spec.inputs.iter().any(|own| own.name == *name));
        let public = public::to_json(&self.spec, &self.terms.public_inputs, Inputs { named: public, limit })?;
        let secret = Inputs { named: secret, limit };
        if let Some(input) = self.spec.inputs.iter().find(|input| secret.names().all(|name| *name != input.name)) {
            bail!("input `{0}` is not given\nhelp: add `--input {0}=DATA`", input.name);
        }
        let query = Query::new(&self.spec, secret)?;

        let form = if self.terms.derives_keys { KeyForm::Few } else { KeyForm::All };
        let identity =
            self.folder.fill(&self.spec, &self.client_json, form, &|done, all| watch(Step::MakingKeys, done, all))?;
        let encryptor = encryptor(&self.spec, &Source::open(&self.secret_key())?)?;
        let mut body = Spool(SpooledTempFile::new(HELD_BYTES));
        query.write(&encryptor, &mut body, &|done, all| watch(Step::Encrypting, done, all))?;
        body.append(&public)?;
        let length = body.0.stream_position()?;
        if length > self.terms.most_job_bytes {
            let most = size(self.terms.most_job_bytes);
            bail!(
                "this job takes {}, and the server takes at most {most}\nhelp: send fewer samples at a time",
                size(length)
            );
        }

        let before = self.link.traffic();
        self.send_keys(&identity, watch)?;
        let keys = self.link.traffic() - before;
        let name = blake3::Hash::from(*Generator::from_system()?.key()).to_hex();
        let job = Job { remote: self, identity: &identity, path: format!("jobs/{}", &name[..32]) };
        let start = Instant::now();
        let answer = job.run(&mut body.0, length, watch)?;
        let job_seconds = start.elapsed().as_secs_f64();
        drop(job);
        let job = self.link.traffic() - before - keys;
        Ok(Reply {
            job_seconds,
            run_seconds: answer.run_seconds,
            result: Source::memory("the server's result", answer.body),
            keys,
            job,
        })
    }

    /// Leaves the server with the folder's keys, from wherever an earlier upload stopped.
    fn send_keys(&self, identity: &Identity, watch: Watch) -> Result<()> {
        let request = |method| Request::of(method, "keys", &identity.name);
        let mut patience = self.link.patience();
        let mut turn = None;
        let mut has_begun = false;
        let mut may_be_mixed = false;
        loop {
            checkpoint();
            let status: KeyStatus = patience.insist(|| self.link.send(request(Method::GET)))?.json()?;
            if status.key.as_ref() == Some(&identity.key) {
                return Ok(());
            }
            // Another process with this folder may be sending them.
            if turn.is_none() {
                turn = Some(self.folder.lock()?);
                continue;
            }
            if status.state == KeyState::Ready {
                patience.insist(|| self.link.send(request(Method::DELETE)))?.success()?;
                patience.wait("the server keeps other keys under this client's name")?;
                continue;
            }
            let mut file = File::open(self.folder.eval_keys())?;
            let length = file.metadata()?.len();
            let mut first = if status.length == length { status.received.min(length - 1) } else { 0 };
            may_be_mixed |= !std::mem::replace(&mut has_begun, true) && first > 0;
            let failure = loop {
                let count = PART_BYTES.min(length - first);
                file.seek(SeekFrom::Start(first))?;
                let sent = |bytes: u64| watch(Step::SendingKeys, (first + bytes) as usize, length as usize);
                let part = Request { range: Some((first, length)), ..request(Method::PUT) };
                match self.link.send_body(part, Body { reader: &mut file, count, tell: &sent }) {
                    Ok(answer) if answer.status == StatusCode::CREATED => return Ok(()),
                    Ok(answer) if answer.status == StatusCode::ACCEPTED && first + count < length => first += count,
                    // What the server had at the start may have been of other keys.
                    Ok(answer)
                        if answer.status == StatusCode::UNPROCESSABLE_ENTITY && std::mem::take(&mut may_be_mixed) =>
                    {
                        break answer.reason();
                    }
                    Ok(answer) if answer.status == StatusCode::CONFLICT || answer.is_passing() => {
                        break answer.reason();
                    }
                    Ok(answer) => bail!(answer.reason()),
                    Err(cut) => break cut.to_string(),
                }
                patience = self.link.patience();
            };
            patience.wait(&failure)?;
        }
    }
}

/// A job that the server may have. Dropped, it is deleted there, and the connection is closed.
struct Job<'a> {
    remote: &'a Remote,
    identity: &'a Identity,
    path: String,
}

impl Job<'_> {
    fn run(&self, body: &mut SpooledTempFile, length: u64, watch: Watch) -> Result<Answer> {
        let link = &self.remote.link;
        let path = format!("{}?{POLL}", self.path);
        let request = |method| Request::of(method, &path, &self.identity.name);
        let sent = |bytes: u64| watch(Step::Sending, bytes as usize, length as usize);
        let mut patience = link.patience();
        let mut is_there = false;
        loop {
            checkpoint();
            body.rewind()?;
            let sending = match is_there {
                true => link.send(request(Method::GET)),
                false => link.send_body(request(Method::PUT), Body { reader: body, count: length, tell: &sent }),
            };
            let answer = match sending {
                Ok(answer) => answer,
                Err(cut) => {
                    // It may have arrived.
                    is_there = true;
                    patience.wait(&cut.to_string())?;
                    continue;
                }
            };
            match answer.status {
                StatusCode::OK => return Ok(answer),
                StatusCode::ACCEPTED => {
                    let JobStatus { state, done, total } = answer.json()?;
                    let step = match state {
                        JobState::Queued => Step::Queued,
                        JobState::LoadingKeys => Step::LoadingKeys,
                        JobState::Running => Step::Running,
                    };
                    watch(step, done, total);
                    is_there = true;
                    patience = link.patience();
                }
                // The server has restarted, or has lost the keys.
                StatusCode::NOT_FOUND | StatusCode::CONFLICT => {
                    patience.wait(&answer.reason())?;
                    _ = link.send(request(Method::DELETE));
                    self.remote.send_keys(self.identity, watch)?;
                    is_there = false;
                }
                _ if answer.is_passing() => patience.wait(&answer.reason())?,
                _ => bail!(answer.reason()),
            }
        }
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        // A result that stays there expires.
        _ = self
            .remote
            .link
            .send(Request { closes: true, ..Request::of(Method::DELETE, &self.path, &self.identity.name) });
    }
}
