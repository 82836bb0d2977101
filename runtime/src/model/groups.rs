//! Takes many groups of samples through a request, as fast as its device can.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use super::Request;
use crate::DeviceError;

/// The groups of one job. The samples of a group share their ciphertexts.
#[derive(Clone, Copy)]
pub struct Groups {
    pub count: usize,
    /// Whether all have the same public inputs, and so may share a pass over the keys.
    pub are_alike: bool,
    /// How often each run is made, for the sake of its time.
    pub repeat: usize,
}

impl Request<'_, '_> {
    /// Runs the groups a few at a time, and gives the seconds that all of them took, once for each repeat.
    ///
    /// `load` sets the inputs of some groups, one at each position from the first, and `store` reads their outputs. Each
    /// is called in the groups' order. On a GPU, later groups are loaded before earlier ones are stored.
    pub fn run_groups<E: From<DeviceError>>(
        &mut self,
        Groups { count, are_alike, repeat }: Groups,
        mut load: impl FnMut(&mut Self, Range<usize>) -> Result<(), E>,
        mut store: impl FnMut(&mut Self, Range<usize>) -> Result<(), E>,
    ) -> Result<Vec<f64>, E> {
        let together = if are_alike { self.model.device.max_batch() } else { 1 };
        let is_plain = repeat == 1 && self.model.bundle.clear.passes() == 1 && !Self::is_profiling();
        let depth = self.model.device.overlap(is_plain && count > together)?;
        let mut in_flight = VecDeque::new();
        let mut seconds = vec![0.0; repeat];
        for first in (0..count).step_by(together) {
            let groups = first..count.min(first + together);
            load(self, groups.clone())?;
            self.select_position(groups.len() - 1);
            if depth > 1 {
                self.require_inputs()?;
                self.model.device.start()?;
            } else {
                for total in &mut seconds {
                    let start = Instant::now();
                    self.run()?;
                    *total += start.elapsed().as_secs_f64();
                }
            }
            let still_running = if groups.end == count { 0 } else { depth - 1 };
            in_flight.push_back(groups);
            for groups in in_flight.drain(..in_flight.len().saturating_sub(still_running)) {
                if depth > 1 {
                    seconds[0] += self.model.device.finish()?;
                    self.results = groups.len();
                }
                store(self, groups)?;
            }
        }
        self.model.device.overlap(false)?;
        Ok(seconds)
    }
}
