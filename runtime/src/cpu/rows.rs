//! Runs one row of a kernel, a tile at a time.
//!
//! A forward transform finishes its tiles in order, and an inverse one begins them in order. So the stage on that side
//! takes turns with the transform and finds its tile in L1, and the transform fetches the next tile's operands while it
//! computes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cer_bundle::plan::{Direction, Kernel, Matrix, Op, Schedule, Work};
use cer_kernels::reference;
use cer_kernels::simd::matrix::{self, Product};
use cer_kernels::simd::tile::TILE;
use cer_kernels::simd::{Automorphism, Ntt, Simd};
use rayon::prelude::*;

use super::frame::{Frame, Scratch};
use super::homes::Home;
use super::phases::{Phases, Stage};
use super::{jit, tiles};
use crate::DeviceError;

const MOST_FETCHED_SHIFT: u32 = 5;

/// The element-wise stages, compiled for one SIMD level, with the automorphisms that they gather by.
enum Engine {
    Tiles(Vec<tiles::Program>, BTreeMap<u32, Automorphism>),
    Jit(Box<jit::Module>, BTreeMap<u32, Vec<u32>>),
}

/// Every limb kernel of a schedule, ready to run.
pub(super) struct Kernels {
    simd: Simd,
    log_n: u32,
    ntts: Arc<[Ntt]>,
    /// `None` for a conversion.
    phases: Vec<Option<Phases>>,
    /// The operands that each stage touches.
    touched: Vec<Vec<usize>>,
    engine: Engine,
}

impl Kernels {
    /// `ntts` has the transform of each of the schedule's primes.
    pub fn new(schedule: &Schedule, simd: Simd, ntts: Arc<[Ntt]>) -> Result<Self, DeviceError> {
        let log_n = schedule.log_n();
        let mut stages = Vec::<Stage>::new();
        let split = |kernel: &Kernel| match kernel {
            Kernel::Limbs(body) => Some(Phases::split(body, &mut stages)),
            Kernel::Convert { .. } | Kernel::Collective => None,
        };
        let phases = schedule.kernels().iter().map(split).collect();
        let elements = galois_elements(schedule).into_par_iter();
        cer_bundle::host::require_memory((4 * elements.len() as u64) << log_n).map_err(DeviceError)?;
        let engine = if simd == Simd::PORTABLE {
            let table =
                |galois| (0..1 << log_n).map(|i| reference::automorphism_source(i, galois, log_n) as u32).collect();
            Engine::Jit(jit::Module::compile(&stages)?.into(), elements.map(|galois| (galois, table(galois))).collect())
        } else {
            let gathers = elements.map(|galois| (galois, Automorphism::new(simd, galois, log_n))).collect();
            Engine::Tiles(stages.iter().map(tiles::Program::compile).collect(), gathers)
        };
        let touched = stages.iter().map(|stage| stage.iter().filter_map(Op::operand).collect()).collect();
        Ok(Self { simd, log_n, ntts, phases, touched, engine })
    }

    pub fn scratch_words(&self) -> usize {
        let stages = match &self.engine {
            Engine::Tiles(programs, _) => programs.iter().map(tiles::Program::scratch_words).max().unwrap_or(0),
            Engine::Jit(..) => 0,
        };
        let matrices = self.phases.iter().flatten().filter_map(|phases| phases.matrix);
        matrices.map(|own| matrix::scratch_words(own.sources, own.targets)).fold(stages, usize::max)
    }

    /// Runs an element-wise row on some `words`. Meanwhile it fetches the first tile of what comes `next`.
    ///
    /// # Safety
    /// The frame is that of a row of the schedule, with limbs that are valid at those words and overlap only where the
    /// body allows it. No other thread writes what it reads or touches what it writes. The scratch space has
    /// [`Kernels::scratch_words`].
    pub unsafe fn sweep(
        &self,
        frame: &Frame,
        words: Range<usize>,
        next: Option<(&Frame, usize)>,
        scratch: &mut Scratch,
    ) {
        let stage = self.phases(frame).before;
        let mut soon = std::mem::take(&mut scratch.reads);
        for start in words.clone().step_by(TILE) {
            soon.clear();
            if start + TILE < words.end {
                self.upcoming(stage, frame, start + TILE, &mut soon);
            } else if let Some((frame, start)) = next {
                self.upcoming(self.phases(frame).before, frame, start, &mut soon);
            }
            // SAFETY: the caller vouches for the frame.
            unsafe { self.stage(stage, frame, (start, start == words.start), &soon, scratch) };
        }
        scratch.reads = soon;
    }

    /// Runs a whole row. `next` is the one that this thread will probably run after it.
    ///
    /// # Safety
    /// As for [`Kernels::sweep`], on all words, and the frame has a work limb.
    pub unsafe fn run(&self, frame: &Frame, next: Option<&Frame>, scratch: &mut Scratch) {
        let phases = self.phases(frame);
        let ntt = &self.ntts[frame.row.prime];
        let limbs = frame.limbs;
        let n = 1 << self.log_n;
        let tiles = (0..n).step_by(TILE).map(|start| (start, start == 0));
        // SAFETY: the caller vouches for the frame.
        unsafe {
            if let Some(shape) = phases.matrix {
                return self.multiply(shape, frame, scratch);
            }
            let Some((direction, from, to)) = phases.transform else {
                return self.sweep(frame, 0..n, next.map(|next| (next, 0)), scratch);
            };
            if direction == Direction::Forward && phases.before.is_some() {
                self.sweep(frame, 0..n, None, scratch);
            }
            // A forward transform begins with a pass over its whole limb, so that is fetched a row ahead.
            let following = next.and_then(|next| match self.phases(next) {
                &Phases { before: None, transform: Some((Direction::Forward, from, _)), .. } => Some(next.limbs[from]),
                _ => None,
            });
            let mut soon = std::mem::take(&mut scratch.reads);
            for tile @ (start, _) in tiles.clone() {
                soon.clear();
                let others = following.iter().chain(&limbs[frame.homes.len() + 1..]);
                soon.extend(others.map(|limb| limb.wrapping_add(start).cast_const()));
                if direction == Direction::Forward {
                    self.upcoming(phases.after, frame, start + TILE, &mut soon);
                    ntt.forward_tile(limbs[from], limbs[to], start, &soon);
                    self.stage(phases.after, frame, tile, &[], scratch);
                } else {
                    soon.extend(phases.before.is_none().then(|| limbs[from].wrapping_add(start + TILE).cast_const()));
                    self.upcoming(phases.before, frame, start + TILE, &mut soon);
                    self.upcoming(phases.after, frame, start, &mut soon);
                    self.stage(phases.before, frame, tile, &[], scratch);
                    ntt.inverse_tile(limbs[from], limbs[to], start, &soon);
                }
            }
            scratch.reads = soon;
            tiles
                .filter(|_| direction == Direction::Inverse)
                .for_each(|tile| self.stage(phases.after, frame, tile, &[], scratch));
        }
    }

    /// # Safety
    /// As for [`Kernels::run`], where the frame's body is this matrix product.
    unsafe fn multiply(&self, Matrix { sources, targets }: Matrix, frame: &Frame, scratch: &mut Scratch) {
        let operands = (sources..).step_by(2).take(targets);
        let rows: Vec<_> =
            operands.clone().map(|at| (frame.limbs[at].cast_const(), frame.row.operands[at].shift)).collect();
        let targets: Vec<_> = operands.map(|at| frame.limbs[at + 1]).collect();
        let words = 1 << self.log_n;
        let stride = Matrix::stride(sources, words);
        let product = Product { sources: &frame.limbs[..sources], rows: &rows, stride, targets: &targets, words };
        // SAFETY: every weight lies below word `N` before its shift, no target may overwrite a source, and the scratch
        // space fits every product.
        unsafe { matrix::multiply(self.simd, frame.q, product, scratch.tiles.as_mut_ptr()) };
    }

    fn phases(&self, frame: &Frame) -> &Phases {
        self.phases[frame.kernel].as_ref().expect("rows are made from a body")
    }

    /// Adds the tiles in memory that a stage will touch at `start`. A plaintext with a short period is too small to count.
    fn upcoming(&self, stage: Option<usize>, frame: &Frame, start: usize, soon: &mut Vec<*const u32>) {
        for &operand in stage.iter().filter(|_| start < 1 << self.log_n).flat_map(|&stage| &self.touched[stage]) {
            let tile = match (frame.row.operands.get(operand), frame.homes.get(operand)) {
                (None, _) | (_, Some(Home::Stretch(_))) => continue,
                (Some(place), _) if place.galois != 1 => {
                    reference::automorphism_source(start, place.galois, self.log_n) / TILE * TILE
                }
                (Some(place), _) if place.shift == 0 => start,
                // A stored tile serves several, and is fetched for the first of them.
                (Some(place), _) if place.shift <= MOST_FETCHED_SHIFT && start.is_multiple_of(TILE << place.shift) => {
                    start >> place.shift
                }
                _ => continue,
            };
            soon.push(frame.limbs[operand].wrapping_add(tile));
        }
    }

    /// # Safety
    /// The frame's limbs are valid for the stage, and `tile` is as [`tiles::Program::run`] wants it.
    unsafe fn stage(
        &self,
        stage: Option<usize>,
        frame: &Frame,
        tile: (usize, bool),
        soon: &[*const u32],
        scratch: &mut Scratch,
    ) {
        let Some(stage) = stage else { return };
        match &self.engine {
            // SAFETY: the caller vouches for the frame, and the scratch space fits every program.
            Engine::Tiles(programs, gathers) => unsafe {
                programs[stage].run(self.simd, frame, tile, soon, gathers, scratch)
            },
            // SAFETY: the caller vouches for the frame.
            Engine::Jit(module, gathers) => unsafe { module.run(stage, frame, tile.0, gathers) },
        }
    }
}

fn galois_elements(schedule: &Schedule) -> Vec<u32> {
    let mut elements = Vec::new();
    for launch in schedule.launches() {
        if let (Kernel::Limbs(body), Work::Rows(rows)) = (&schedule.kernels()[launch.kernel], &launch.work) {
            for (operand, _) in body.accesses().enumerate().filter(|(_, op)| matches!(op, Op::Gather(_))) {
                elements.extend(rows.iter().map(|row| row.operands[operand].galois));
            }
        }
    }
    elements.sort_unstable();
    elements.dedup();
    elements
}
