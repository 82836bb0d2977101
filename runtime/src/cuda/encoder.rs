//! Encodes plaintexts on a GPU. The host sends each source tensor and each index map, and no encoded word.
//!
//! The records mirror those of `encode.cuh`, with each pointer and each float as two words.

use std::collections::HashMap;
use std::sync::Arc;

use cer_bundle::clear::Tensor;
use cer_bundle::interrupt::checkpoint;
use cer_bundle::plan::abi::Abi;
use cer_bundle::{ClearId, Form, IndexMap, Parameters, Phases, Plaintext, Progress, Run, encoder};
use cer_kernels::cuda::{self, LOG_ENCODE_THREADS, modulus_words, short_twiddle_table};
use rayon::prelude::*;

use super::buffers::Buffer;
use super::context::Context;
use super::images::Images;
use super::module::{Function, Module};
use super::records::wide;
use crate::DeviceError;

/// The work space of one batch is about this large. A plaintext of the longest period takes 1.5 MiB.
const BATCH_BYTES: usize = 64 << 20;
/// Records start on a quad.
const ALIGNMENT: usize = 4;

/// A plaintext, and the limbs of it that a device holds.
pub(super) struct Task<'a> {
    pub(super) plain: &'a Plaintext,
    /// Of each limb.
    pub(super) words: usize,
    /// The prime and the address of each.
    pub(super) limbs: Vec<(usize, u64)>,
}

impl Task<'_> {
    /// Of its recipe's period, the part that its slots use. Complex ones use two numbers each.
    fn sizes(&self) -> usize {
        self.plain.recipe.period.min(self.plain.period << usize::from(self.plain.form == Form::Complex))
    }

    /// Two floats for each slot, and one for each size.
    fn work_words(&self) -> usize {
        (4 * self.plain.period + 2 * self.sizes()).next_multiple_of(ALIGNMENT)
    }
}

pub(super) struct Encoder {
    context: Arc<Context>,
    coefficients: Function,
    limbs: Function,
    roots: Buffer,
    /// The records of the primes and then their twiddles, and the longest period that those serve.
    primes: Option<(Buffer, usize)>,
    /// Kept between calls while they are small, since a public input is encoded for each sample.
    sources: Option<Buffer>,
    work: Option<Buffer>,
    _module: Module,
}

/// Makes `buffer` hold at least so many words.
fn reserve<'a>(
    buffer: &'a mut Option<Buffer>,
    context: &Arc<Context>,
    words: usize,
) -> Result<&'a Buffer, DeviceError> {
    let kept = buffer.take().filter(|buffer| buffer.words() >= words);
    Ok(buffer.insert(kept.map_or_else(|| Buffer::new(context, words), Ok)?))
}

fn source_of(id: Option<ClearId>, values: &[Option<Arc<Tensor>>]) -> &[f64] {
    id.map_or(&[1.0], |id| values[id.index()].as_ref().expect("its source has a value").data())
}

/// The place of each distinct source in one buffer, and that buffer's words.
fn place_sources(tasks: &[Task], values: &[Option<Arc<Tensor>>]) -> (HashMap<Option<ClearId>, usize>, usize) {
    let mut places = HashMap::new();
    let mut words = 0;
    for source in tasks.iter().map(|task| task.plain.recipe.source) {
        places.entry(source).or_insert_with(|| {
            let first = words;
            words += 2 * source_of(source, values).len();
            first
        });
    }
    (places, words)
}

impl Encoder {
    /// About the most device memory that encoding these takes.
    pub(super) fn bytes(parameters: &Parameters, tasks: &[Task], values: &[Option<Arc<Tensor>>]) -> usize {
        let tables = (16 + 4 * parameters.primes.len()) * parameters.n();
        // Phases and maps go beside the work space, and are seldom larger.
        let work = 3 * BATCH_BYTES.min(4 * tasks.iter().map(Task::work_words).sum::<usize>());
        tables + work + 4 * place_sources(tasks, values).1
    }

    pub(super) fn new(context: &Arc<Context>, log_n: u32) -> Result<Self, DeviceError> {
        let module = Module::load(context, &Images::new(&cuda::encoder(log_n), &Abi::default(), &context.gpu)?)?;
        let roots: Vec<_> = encoder::roots(1 << (log_n - 1)).iter().flat_map(|root| [root.re, root.im]).collect();
        Ok(Self {
            context: context.clone(),
            coefficients: module.function(0, "encode_coefficients")?,
            limbs: module.function(0, "encode_limbs")?,
            roots: Buffer::holding(context, bytemuck::cast_slice(&roots))?,
            primes: None,
            sources: None,
            work: None,
            _module: module,
        })
    }

    /// # Safety
    /// Each task's limbs are memory of this device that nothing else uses meanwhile. Its plaintext has passed the checks
    /// of a bundle with these parameters, whose clear program gave `values`.
    pub(super) unsafe fn encode(
        &mut self,
        parameters: &Parameters,
        tasks: &[Task],
        values: &[Option<Arc<Tensor>>],
        progress: Progress,
    ) -> Result<(), DeviceError> {
        let longest = tasks.iter().map(|task| task.plain.period).max().unwrap_or(1);
        let primes = self.prime_records(parameters, longest)?;
        let (places, words) = place_sources(tasks, values);
        let sources = reserve(&mut self.sources, &self.context, words)?;
        sources.write(places.iter().map(|(&id, &first)| (first, bytemuck::cast_slice(source_of(id, values)))))?;
        let addresses = places.into_iter().map(|(id, first)| (id, sources.address(first))).collect();

        let mut done = 0;
        while done < tasks.len() {
            checkpoint();
            let mut bytes = 0;
            let fits = |task: &&Task| {
                bytes += 4 * task.work_words();
                bytes <= BATCH_BYTES
            };
            let count = tasks[done..].iter().take_while(fits).count();
            // SAFETY: the sources are on the device, and the caller vouches for the rest.
            unsafe { self.batch(&tasks[done..done + count], &addresses, primes) }?;
            done += count;
            progress(done, tasks.len());
        }
        for buffer in [&mut self.sources, &mut self.work] {
            buffer.take_if(|buffer| 4 * buffer.words() > BATCH_BYTES / 4);
        }
        Ok(())
    }

    /// The address of a record for each prime, with twiddles for this period or a longer one.
    fn prime_records(&mut self, parameters: &Parameters, period: usize) -> Result<u64, DeviceError> {
        if let Some((buffer, _)) = self.primes.as_ref().filter(|(_, longest)| *longest >= period) {
            return Ok(buffer.address(0));
        }
        const RECORD_WORDS: usize = 8;
        let count = parameters.primes.len();
        let buffer = Buffer::new(&self.context, count * (RECORD_WORDS + 2 * period))?;
        let mut words = Vec::new();
        for prime in 0..count {
            let q = parameters.modulus(prime);
            let low_weight = q.to_montgomery(q.to_montgomery(1));
            words.extend(modulus_words(q));
            words.extend(wide(buffer.address(count * RECORD_WORDS + prime * 2 * period)));
            words.extend([low_weight, q.to_montgomery(low_weight)]);
        }
        let table = |prime| short_twiddle_table(parameters.modulus(prime), (2 * period).ilog2(), parameters.log_n);
        words.par_extend((0..count).into_par_iter().flat_map_iter(table));
        buffer.write([(0, &words[..])])?;
        Ok(self.primes.insert((buffer, period)).0.address(0))
    }

    /// # Safety
    /// As for [`Encoder::encode`]. `sources` has the address of each task's source, and `primes` that of their records.
    unsafe fn batch(
        &mut self,
        tasks: &[Task],
        sources: &HashMap<Option<ClearId>, u64>,
        primes: u64,
    ) -> Result<(), DeviceError> {
        const PLAINTEXT_WORDS: usize = 16;
        const LIMB_WORDS: usize = 4;
        // The buffer has the tables, the records of the plaintexts, those of the limbs, and the work space.
        let tables: Vec<_> =
            tasks.par_iter().map(|task| (phase_words(task.plain), map_words(&task.plain.recipe.map))).collect();
        let limbs: usize = tasks.iter().map(|task| task.limbs.len()).sum();
        let first_plaintext: usize = tables.iter().map(|(phases, map)| phases.len() + map.len()).sum();
        let first_limb = first_plaintext + PLAINTEXT_WORDS * tasks.len();
        let mut next_work = first_limb + LIMB_WORDS * limbs;
        let end = next_work + tasks.iter().map(Task::work_words).sum::<usize>();
        let buffer = reserve(&mut self.work, &self.context, end)?;

        let mut words = Vec::with_capacity(next_work);
        let mut records = Vec::new();
        for (task, (phases, map)) in tasks.iter().zip(&tables) {
            let Plaintext { recipe, period, scale, .. } = task.plain;
            let phase_address = buffer.address(words.len());
            let map_address = buffer.address(words.len() + phases.len());
            words.extend(phases.iter().chain(map));
            let pointers = [sources[&recipe.source], map_address, phase_address, buffer.address(next_work)];
            let floats = [recipe.factor, scale.0 / *period as f64].map(f64::to_bits);
            records.extend(pointers.into_iter().chain(floats).flat_map(wide));
            let log_repeat = (task.words / (2 * period)).ilog2();
            records.extend([period.ilog2(), task.sizes() as u32, phases.len() as u32 / 4, log_repeat]);
            next_work += task.work_words();
        }
        words.extend(records);
        for (number, task) in (0..).zip(tasks) {
            for &(prime, address) in &task.limbs {
                words.extend(wide(address).into_iter().chain([number, prime as u32]));
            }
        }
        buffer.write([(0, &words[..])])?;

        let threads = 1 << LOG_ENCODE_THREADS;
        let plaintexts = buffer.address(first_plaintext);
        let calls = [
            self.coefficients.call(tasks.len(), threads, &[plaintexts, self.roots.address(0)])?,
            self.limbs.call(limbs, threads, &[buffer.address(first_limb), plaintexts, primes])?,
        ];
        // SAFETY: the records are as the kernels read them, a checked map stays inside its source, and the work ends
        // within this call.
        self.context
            .complete("encode plaintexts", |_| calls.iter().try_for_each(|call| unsafe { call.launch(&self.context) }))
    }
}

/// The phases that a plaintext's period uses, as pairs of floats.
fn phase_words(plain: &Plaintext) -> Vec<u32> {
    let phases = plain.phases.map_or(vec![1.0.into()], Phases::slots);
    phases.iter().take(plain.period).flat_map(|phase| [phase.re, phase.im].map(f64::to_bits)).flat_map(wide).collect()
}

/// An index map in layers. A new layer begins at each run that meets a slot of the layer so far.
fn map_words(map: &IndexMap) -> Vec<u32> {
    let mut ends = Vec::new();
    // For each slot, the number of layers when it was last met.
    let mut met: Vec<usize> = Vec::new();
    for (number, run) in map.runs().iter().enumerate() {
        if run.pairs().any(|(slot, _)| met.get(slot) == Some(&(ends.len() + 1))) {
            ends.push(number as u32);
        }
        for (slot, _) in run.pairs() {
            met.resize(met.len().max(slot + 1), 0);
            met[slot] = ends.len() + 1;
        }
    }
    ends.push(map.runs().len() as u32);
    let run_words = |&Run(slot, slot_step, element, element_step, count): &Run| {
        [slot, slot_step as u32, element, element_step as u32, count]
    };
    let mut words = vec![ends.len() as u32];
    words.extend(ends.into_iter().chain(map.runs().iter().flat_map(run_words)));
    words.resize(words.len().next_multiple_of(ALIGNMENT), 0);
    words
}
