//! Rewrites a function's steps a few primes at a time. Each part writes buffers of its own.

use cer_bundle::Basis;
use cer_bundle::hashed::HashSet;
use cer_bundle::plan::Op;

use super::{Buffer, BufferId, Function, Operand, Source, Step, Task, Transfer, View, Work};

pub(super) struct Cutter<'a> {
    pub function: &'a mut Function,
    /// What each buffer has been cut into so far. The first piece keeps its number.
    pieces: Vec<Vec<BufferId>>,
    /// The buffers that cannot be cut, since a call or a sum in NCCL takes them with their limbs side by side.
    passed: HashSet<BufferId>,
}

impl<'a> Cutter<'a> {
    /// Takes the steps out of the function, for the caller to put back.
    pub fn new(function: &'a mut Function) -> (Self, Vec<Step>) {
        let steps = std::mem::take(&mut function.steps);
        let takes_whole = |step: &&Step| match &step.work {
            Work::Collective(transfers) => transfers.iter().any(|transfer| transfer.from.len() > 1),
            _ => !step.computes(),
        };
        let passed = steps.iter().filter(takes_whole).flat_map(Step::reads).collect();
        (Self { pieces: vec![Vec::new(); function.buffers.len()], passed, function }, steps)
    }

    pub fn may_cut(&self, step: &Step) -> bool {
        step.computes() && !step.writes().iter().any(|buffer| self.passed.contains(buffer))
    }

    /// The limbs of each buffer that a step writes, before it is cut.
    pub fn written(&self, step: &Step) -> Vec<Basis> {
        step.writes().iter().map(|buffer| self.function.buffers[buffer.index()].limbs).collect()
    }

    pub fn whole(&mut self, step: &Step) {
        let written = self.written(step);
        self.part(step, &written, written.iter().copied().collect());
    }

    /// Adds what the step does for some primes, if anything. `written` is from [`Cutter::written`].
    pub fn part(&mut self, step: &Step, written: &[Basis], primes: Basis) {
        if written.iter().all(|&limbs| (limbs & primes).is_empty()) {
            return;
        }
        let work = match &step.work {
            Work::Tasks(tasks) => Work::Tasks(tasks.iter().filter_map(|task| self.task(task, primes)).collect()),
            &Work::Convert { exact, ref conversions } => {
                let live = conversions.iter().zip(written).filter(|(_, limbs)| !(**limbs & primes).is_empty());
                let conversions = live.map(|((from, to), &limbs)| (self.view(from), self.piece(*to, limbs & primes)));
                Work::Convert { exact, conversions: conversions.collect() }
            }
            Work::Collective(transfers) => {
                let transfer = |Transfer { from, to }: &Transfer| Transfer {
                    from: from.iter().map(|(view, spread)| (self.view(view), *spread)).collect(),
                    to: *to,
                };
                Work::Collective(transfers.iter().map(transfer).collect())
            }
            call => call.clone(),
        };
        self.function.steps.push(Step { work, site: step.site });
    }

    fn task(&mut self, task: &Task, primes: Basis) -> Option<Task> {
        let limbs = Some(task.limbs & primes).filter(|limbs| !limbs.is_empty())?;
        let operand = |(op, operand): (&Op, &Operand)| {
            let view = match (op, operand.view.0[0].1) {
                (Op::Store(..), Source::Buffer(buffer)) => {
                    View(vec![(limbs, Source::Buffer(self.piece(buffer, limbs)))])
                }
                _ => self.view(&operand.view.restrict(limbs)),
            };
            Operand { view, galois: operand.galois }
        };
        let scalar = |words: &Vec<u32>| limbs.iter().map(|prime| words[task.limbs.position(prime)]).collect();
        let operands = task.accesses().map(operand).collect();
        let scalars = task.scalars.iter().map(scalar).collect();
        Some(Task { limbs, spread: task.spread, body: task.body.clone(), operands, scalars })
    }

    fn piece(&mut self, buffer: BufferId, limbs: Basis) -> BufferId {
        let buffers = &mut self.function.buffers;
        let pieces = &mut self.pieces[buffer.index()];
        let piece = Buffer { limbs, ..buffers[buffer.index()] };
        if pieces.is_empty() {
            buffers[buffer.index()] = piece;
            pieces.push(buffer);
        } else {
            pieces.push(BufferId(buffers.len() as u32));
            buffers.push(piece);
        }
        pieces[pieces.len() - 1]
    }

    /// The same limbs, in the pieces that now hold them.
    fn view(&self, view: &View) -> View {
        let mut found = Vec::new();
        for &(limbs, source) in &view.0 {
            match source {
                Source::Buffer(buffer) if !self.pieces[buffer.index()].is_empty() => {
                    let pieces = self.pieces[buffer.index()].iter();
                    found.extend(pieces.flat_map(|&piece| self.function.view(piece).restrict(limbs).0));
                }
                _ => found.push((limbs, source)),
            }
        }
        View(found)
    }
}
