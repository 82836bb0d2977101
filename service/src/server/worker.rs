//! The queue, and the one thread that runs its jobs on the model.

use std::collections::VecDeque;
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::Instant;

use cer_bundle::files::Sink;
use cer_runtime::{DeviceError, LoadedKeys, LoadedModel, Request};
use cer_steps::device::least_memory;
use cer_steps::run::{Keys, Work};
use tempfile::NamedTempFile;

use super::Service;
use super::budget::{Lease, lock};
use super::jobs::{Job, Stage};
use super::refusal::Refusal;
use super::store::{Client, KeySlot, PASSING, ReadyKeys};
use crate::protocol::{JobState, JobStatus};

/// A client counts as at least so many bytes of memory, for its key to the small ring and for whole pages.
const LEAST_KEY_MEMORY: u64 = 4 << 20;

pub struct Task {
    pub client: Arc<Client>,
    pub name: String,
    pub job: Arc<Job>,
    pub keys: Arc<ReadyKeys>,
    pub work: Work<'static>,
    pub result_room: Lease,
    /// Its place in the queue, and the room of its query.
    pub held: [Lease; 2],
}

/// First come, first served. Each client's share of the places keeps one from holding up the rest.
#[derive(Default)]
pub struct Queue {
    line: Mutex<Line>,
    changed: Condvar,
}

#[derive(Default)]
struct Line {
    tasks: VecDeque<(u64, Task)>,
    numbered: u64,
    is_closed: bool,
}

impl Queue {
    pub fn push(&self, task: Task) {
        let mut line = lock(&self.line);
        let number = line.numbered;
        line.numbered += 1;
        task.job.advance(Stage::Queued(number));
        line.tasks.push_back((number, task));
        self.changed.notify_one();
    }

    /// With the job that is running.
    pub fn ahead_of(&self, number: u64) -> usize {
        1 + lock(&self.line).tasks.iter().take_while(|(own, _)| *own < number).count()
    }

    pub fn drop_deleted(&self) {
        lock(&self.line).tasks.retain(|(_, task)| !task.job.is_deleted());
    }

    pub fn close(&self) {
        lock(&self.line).is_closed = true;
        self.changed.notify_one();
    }

    fn next(&self) -> Option<Task> {
        let line = self.changed.wait_while(lock(&self.line), |line| line.tasks.is_empty() && !line.is_closed);
        line.unwrap_or_else(PoisonError::into_inner).tasks.pop_front().map(|(_, task)| task)
    }
}

/// A result's file, which remembers why the disk refused it.
struct ResultFile {
    file: NamedTempFile,
    fault: Option<std::io::Error>,
}

impl Sink for ResultFile {
    fn append(&mut self, bytes: &[u8]) -> Result<(), cer_bundle::Error> {
        self.fault = self.file.write_all(bytes).err();
        self.fault.as_ref().map_or(Ok(()), |fault| Err(cer_bundle::Error(fault.to_string())))
    }
}

pub struct Worker {
    service: Arc<Service>,
    model: LoadedModel<'static>,
    /// The least recently used first.
    loaded: Vec<(Weak<ReadyKeys>, LoadedKeys)>,
    most_loaded: usize,
}

impl Worker {
    pub fn new(service: Arc<Service>, model: LoadedModel<'static>, key_memory: u64) -> Self {
        let most_loaded = (key_memory / least_memory(service.bundle).max(LEAST_KEY_MEMORY)).max(1) as usize;
        Self { service, model, loaded: Vec::new(), most_loaded }
    }

    pub fn run(mut self) {
        while let Some(task) = self.service.queue.next() {
            self.take(task);
        }
    }

    fn take(&mut self, Task { client, name, job, keys, work, result_room, held }: Task) {
        let start = Instant::now();
        let samples = work.samples();
        // Each run sets all its inputs, so one that is cut short leaves the model sound.
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| self.execute(&client, &job, &keys, work)));
        let store = &self.service.store;
        // With the lock, no request deletes the job between here and its result's name.
        let jobs = lock(&client.jobs);
        let finish = |(file, seconds): (NamedTempFile, f64)| {
            let path = client.folder.join(format!("{name}.result"));
            let bytes = file.persist(&path).map_err(|fault| fault.error)?.metadata()?.len();
            Ok(Stage::Done { result: store.counted(&client, path, bytes).into(), seconds: Some(seconds) })
        };
        let (word, stage) = match outcome {
            _ if job.is_deleted() => ("deleted", Stage::Deleted),
            outcome => match outcome.unwrap_or_else(|_| Err(Refusal::failed("a job panicked"))).and_then(finish) {
                Ok(done) => ("done", done),
                Err(refusal) => {
                    let room = store.counted(&client, client.folder.clone(), 0).room.into();
                    ("failed", Stage::Failed { refusal, at: Instant::now(), _room: room })
                }
            },
        };
        let seconds = start.elapsed().as_secs_f64();
        self.service.metrics.count_job(word, seconds);
        // Whoever hears of the end finds its room and its place free.
        drop((result_room, held));
        job.advance(stage);
        drop(jobs);
        tracing::info!(client = client.name.as_str(), outcome = word, samples, seconds, "job");
    }

    /// With the seconds of the plan's runs.
    fn execute(
        &mut self,
        client: &Client,
        job: &Job,
        keys: &Arc<ReadyKeys>,
        work: Work,
    ) -> Result<(NamedTempFile, f64), Refusal> {
        let progress = |state: JobState| {
            move |done: usize, total: usize| {
                if !job.advance(Stage::Started(JobStatus { state, done, total })) {
                    panic::resume_unwind(Box::new("deleted"));
                }
            }
        };
        self.load(client, keys, &progress(JobState::LoadingKeys))?;
        let (_, loaded) = self.loaded.last().expect("they were just loaded");
        let samples = work.samples();
        progress(JobState::Running)(0, samples);
        let file = tempfile::Builder::new().prefix(PASSING).tempfile_in(&client.folder)?;
        let mut result = ResultFile { file, fault: None };
        let mut request = Request::new(&mut self.model, loaded).map_err(Refusal::failed)?;
        match (work.run(&mut request, 1, Some(&mut result), &progress(JobState::Running)), result.fault) {
            (Ok(seconds), _) => Ok((result.file, seconds[0] * samples as f64)),
            (Err(_), Some(fault)) => Err(fault.into()),
            (Err(error), None) if error.is::<DeviceError>() => Err(Refusal::failed(error)),
            (Err(error), None) => Err(Refusal::unusable(error)),
        }
    }

    /// Makes these keys the last of those that are loaded.
    fn load(&mut self, client: &Client, keys: &Arc<ReadyKeys>, progress: cer_bundle::Progress) -> Result<(), Refusal> {
        self.loaded.retain(|(own, _)| own.strong_count() > 0);
        if let Some(at) = self.loaded.iter().position(|(own, _)| own.as_ptr() == Arc::as_ptr(keys)) {
            self.loaded[at..].rotate_left(1);
            return Ok(());
        }
        self.loaded.drain(..(self.loaded.len() + 1).saturating_sub(self.most_loaded));
        let spec = &self.service.bundle.spec;
        progress(0, spec.keys.len());
        let loaded = loop {
            match Keys::open(spec, &keys.source).and_then(|mut file| file.load(&mut self.model, progress)) {
                // The device may have less room than was reckoned with.
                Err(error) if error.is::<DeviceError>() && !self.loaded.is_empty() => drop(self.loaded.remove(0)),
                Err(error) if error.is::<DeviceError>() => break Err(Refusal::failed(error)),
                Err(error) => break Err(self.set_aside(client, keys, &error)),
                Ok(loaded) => break Ok(loaded),
            }
        };
        let pushed = loaded.map(|loaded| self.loaded.push((Arc::downgrade(keys), loaded)));
        self.service.metrics.count_load(self.loaded.len());
        pushed
    }

    /// Keys that were sound when they came can no longer be read, so the client must send them again.
    fn set_aside(&self, client: &Client, keys: &Arc<ReadyKeys>, cause: &anyhow::Error) -> Refusal {
        tracing::error!(client = client.name.as_str(), cause = format!("{cause:#}"), "keys unreadable");
        let mut slot = lock(&client.keys);
        if matches!(&*slot, KeySlot::Ready(own) if Arc::ptr_eq(own, keys)) {
            *slot = KeySlot::Unusable(
                self.service.store.counted(client, keys.file.path.clone(), keys.source.size()).into(),
            );
        }
        Refusal::conflict("the server cannot read this client's keys; upload them again")
    }
}
