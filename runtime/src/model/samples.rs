//! Takes many samples through a request, as fast as its device can.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use super::Request;
use crate::DeviceError;

/// The samples of one job.
#[derive(Clone, Copy)]
pub struct Samples {
    pub count: usize,
    /// So many in a row have the same public inputs, and may share a run.
    pub sharing: usize,
    /// How often each run is made, for the sake of its time.
    pub repeat: usize,
}

impl Request<'_, '_> {
    /// Runs the samples a few at a time, and gives the seconds of each run, divided by its samples.
    ///
    /// `load` sets the inputs of some samples, one at each position of the batch from the first, and `store` reads their outputs. Each is
    /// called in the samples' order. On a GPU, later samples are loaded before earlier ones are stored.
    pub fn run_samples<E: From<DeviceError>>(
        &mut self,
        Samples { count, sharing, repeat }: Samples,
        mut load: impl FnMut(&mut Self, Range<usize>) -> Result<(), E>,
        mut store: impl FnMut(&mut Self, Range<usize>) -> Result<(), E>,
    ) -> Result<Vec<f64>, E> {
        let max_batch = self.model.device.max_batch().min(sharing);
        let is_plain = repeat == 1 && self.model.bundle.clear.passes() == 1 && !Self::is_profiling();
        let depth = self.model.device.overlap(is_plain && count > max_batch)?;
        let mut in_flight = VecDeque::new();
        let mut seconds = Vec::new();
        for first in (0..count).step_by(max_batch) {
            let samples = first..count.min(first + max_batch);
            load(self, samples.clone())?;
            self.select_sample(samples.len() - 1);
            if depth > 1 {
                self.require_inputs()?;
                self.model.device.start()?;
            } else {
                for _ in 0..repeat {
                    let start = Instant::now();
                    self.run()?;
                    seconds.push(start.elapsed().as_secs_f64() / samples.len() as f64);
                }
            }
            let still_running = if samples.end == count { 0 } else { depth - 1 };
            in_flight.push_back(samples);
            for samples in in_flight.drain(..in_flight.len().saturating_sub(still_running)) {
                if depth > 1 {
                    seconds.push(self.model.device.finish()? / samples.len() as f64);
                    self.results = samples.len();
                }
                store(self, samples)?;
            }
        }
        self.model.device.overlap(false)?;
        Ok(seconds)
    }
}
