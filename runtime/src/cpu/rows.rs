//! Runs one row of a kernel, a tile at a time.
//!
//! A forward transform finishes its tiles in order, and an inverse one begins them in order. So the stage on that side
//! takes turns with the transform and finds its tile in L1, and the transform fetches the next tile's operands while it
//! computes.

use std::collections::BTreeMap;

use cer_bundle::plan::{Direction, Kernel, MAX_OPERANDS, Op, Row, Schedule, Work};
use cer_kernels::reference;
use cer_kernels::simd::tile::TILE;
use cer_kernels::simd::{Automorphism, Ntt, Simd};
use rayon::prelude::*;

use super::frame::{Frame, Scratch};
use super::memory::Memory;
use super::phases::{Phases, Stage};
use super::{jit, tiles};
use crate::DeviceError;

/// The element-wise stages, compiled for one SIMD level, with the automorphisms that they gather by.
enum Engine {
    Tiles(Vec<tiles::Program>, BTreeMap<u32, Automorphism>),
    Jit(Box<jit::Module>, BTreeMap<u32, Vec<u32>>),
}

/// Every limb kernel of a schedule, ready to run.
pub(super) struct Kernels {
    simd: Simd,
    log_n: u32,
    ntts: Vec<Ntt>,
    /// `None` for a conversion.
    phases: Vec<Option<Phases>>,
    /// The operands that each stage touches.
    touched: Vec<Vec<usize>>,
    engine: Engine,
}

impl Kernels {
    pub fn new(schedule: &Schedule, simd: Simd) -> Result<Self, DeviceError> {
        let (log_n, mut stages) = (schedule.log_n(), Vec::<Stage>::new());
        let split = |kernel: &Kernel| match kernel {
            Kernel::Limbs(body) => Some(Phases::split(body, &mut stages)),
            Kernel::Convert { .. } => None,
        };
        let phases = schedule.kernels().iter().map(split).collect();
        let elements = galois_elements(schedule).into_par_iter();
        let engine = if simd == Simd::PORTABLE {
            let table =
                |galois| (0..1 << log_n).map(|i| reference::automorphism_source(i, galois, log_n) as u32).collect();
            Engine::Jit(jit::Module::compile(&stages)?.into(), elements.map(|galois| (galois, table(galois))).collect())
        } else {
            let gathers = elements.map(|galois| (galois, Automorphism::new(simd, galois, log_n))).collect();
            Engine::Tiles(stages.iter().map(tiles::Program::compile).collect(), gathers)
        };
        let ntts = schedule.primes().par_iter().map(|&q| Ntt::new(simd, q, log_n)).collect();
        let touched = stages.iter().map(|stage| stage.iter().filter_map(Op::operand).collect()).collect();
        Ok(Self { simd, log_n, ntts, phases, touched, engine })
    }

    pub fn scratch_words(&self) -> usize {
        match &self.engine {
            Engine::Tiles(programs, _) => programs.iter().map(tiles::Program::scratch_words).max().unwrap_or(0),
            Engine::Jit(..) => 0,
        }
    }

    /// `next` is the row that this thread will probably run after this one.
    ///
    /// # Safety
    /// The row is one of the schedule's for this kernel, and no other thread writes what it reads or touches what it
    /// writes. The scratch space has a limb and [`Kernels::scratch_words`].
    pub unsafe fn run(&self, kernel: usize, row: &Row, next: Option<&Row>, memory: &Memory, scratch: &mut Scratch) {
        let phases = self.phases[kernel].as_ref().expect("rows are made from a body");
        let mut limbs = [std::ptr::null_mut(); MAX_OPERANDS + 1];
        limbs.iter_mut().zip(&row.operands).for_each(|(limb, place)| *limb = memory.address(place));
        limbs[row.operands.len()] = scratch.limb.as_mut_ptr();
        let (ntt, tiles) = (&self.ntts[row.prime], (0..1 << self.log_n).step_by(TILE));
        let frame = Frame { q: ntt.modulus(), row, limbs: &limbs };
        let mut soon = std::mem::take(&mut scratch.reads);
        // SAFETY: by the schedule's invariants each limb is valid, and overlaps another only where the body allows it.
        unsafe {
            let sweep = |stage, soon: &mut Vec<_>, scratch: &mut Scratch| {
                for start in tiles.clone() {
                    soon.clear();
                    self.upcoming(stage, &frame, start + TILE, soon);
                    self.stage(stage, &frame, start, soon, scratch);
                }
            };
            match phases.transform {
                None => sweep(phases.before, &mut soon, scratch),
                Some((Direction::Forward, from, to)) => {
                    phases.before.iter().for_each(|_| sweep(phases.before, &mut soon, scratch));
                    let following = next.and_then(|row| row.operands.get(from)).map(|place| memory.address(place));
                    for start in tiles.clone() {
                        soon.clear();
                        soon.extend(following.map(|limb| limb.wrapping_add(start).cast_const()));
                        self.upcoming(phases.after, &frame, start + TILE, &mut soon);
                        ntt.forward_tile(limbs[from], limbs[to], start, &soon);
                        self.stage(phases.after, &frame, start, &[], scratch);
                    }
                }
                Some((Direction::Inverse, from, to)) => {
                    for start in tiles.clone() {
                        soon.clear();
                        soon.extend(
                            phases.before.is_none().then(|| limbs[from].wrapping_add(start + TILE).cast_const()),
                        );
                        self.upcoming(phases.before, &frame, start + TILE, &mut soon);
                        self.upcoming(phases.after, &frame, start, &mut soon);
                        self.stage(phases.before, &frame, start, &[], scratch);
                        ntt.inverse_tile(limbs[from], limbs[to], start, &soon);
                    }
                    tiles.for_each(|start| self.stage(phases.after, &frame, start, &[], scratch));
                }
            }
        }
        scratch.reads = soon;
    }

    /// Adds the tiles in memory that a stage will touch at `start`. A periodic plaintext is small enough to leave out.
    fn upcoming(&self, stage: Option<usize>, frame: &Frame, start: usize, soon: &mut Vec<*const u32>) {
        for &operand in stage.iter().filter(|_| start < 1 << self.log_n).flat_map(|&stage| &self.touched[stage]) {
            let tile = match frame.row.operands.get(operand) {
                Some(place) if place.galois != 1 => {
                    reference::automorphism_source(start, place.galois, self.log_n) / TILE * TILE
                }
                Some(place) if place.shift == 0 => start,
                _ => continue,
            };
            soon.push(frame.limbs[operand].wrapping_add(tile));
        }
    }

    /// # Safety
    /// The frame's limbs are valid for the stage, and `start` is a tile's.
    unsafe fn stage(
        &self,
        stage: Option<usize>,
        frame: &Frame,
        start: usize,
        soon: &[*const u32],
        scratch: &mut Scratch,
    ) {
        let Some(stage) = stage else { return };
        match &self.engine {
            // SAFETY: the caller vouches for the frame, and the scratch space fits every program.
            Engine::Tiles(programs, gathers) => unsafe {
                programs[stage].run(self.simd, frame, start, soon, gathers, scratch)
            },
            // SAFETY: the caller vouches for the frame.
            Engine::Jit(module, gathers) => unsafe { module.run(stage, frame, start, gathers) },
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
