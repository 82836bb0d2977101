//! The compiled plans of an evaluator, all on one copy of the keys.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use cer_bundle::Level;
use cer_bundle::clear::Tensor;
use cer_compiler::cost::Machine;
use cer_compiler::workloads::{Single, Singles};
use cer_runtime::{Held, LoadedModel, PinnedKeys, Polynomials, Request};
use cer_steps::device::Note;
use cer_steps::run::Keys;

use crate::device::Choice;
use crate::quietly;

/// Idle plans keep about so many bytes of buffers. A bootstrap is slow to load, so it is always kept, and not counted.
const IDLE_BYTES: usize = 1 << 30;
/// Of a plan's code, tables and scratch space.
const OVERHEAD_BYTES: usize = 1 << 20;

struct Plan {
    of: (Single, Level),
    model: LoadedModel<'static>,
    /// Of its result.
    level: Level,
    bytes: usize,
}

pub(super) struct Plans {
    singles: Arc<Singles>,
    /// What they are planned for.
    machine: Machine,
    keys: PinnedKeys,
    /// The longest idle first. A plan leaves the list while it runs, so threads never wait for each other.
    idle: Mutex<Vec<Plan>>,
}

impl Plans {
    pub fn new(singles: Arc<Singles>, keys: &mut Keys, choice: &mut Choice, note: Note) -> Result<Self> {
        let (machine, mut model) = loop {
            // Every plan has room for all keys, so the smallest can load them.
            let machine = choice.gpus.machine()?;
            let device = choice.name();
            let smallest = singles.compile(Single::Negate, singles.floor(), &machine)?;
            let model = choice.open(Held::Owned(smallest.into()), 1, note)?;
            // If the GPU gave way, the CPU gets plans of its own.
            if choice.name() == device {
                break (machine, model);
            }
        };
        let keys = keys.load(&mut model, &quietly)?;
        let keys = PinnedKeys::new(model, keys)?;
        Ok(Self { singles, machine, keys, idle: Mutex::default() })
    }

    /// The words of the result, and its level.
    pub fn run(
        &self,
        of: (Single, Level),
        operands: &[&Polynomials],
        clear: &[Tensor],
    ) -> Result<(Polynomials, Level)> {
        let mut plan = self.take(of).map_or_else(|| self.compile(of), Ok)?;
        let mut request = Request::new(&mut plan.model, self.keys.keys())?;
        for (index, words) in operands.iter().enumerate() {
            request.put_input(index, words)?;
        }
        request.set_public(clear)?;
        request.run()?;
        let result = (request.take_output(0)?, plan.level);
        self.keep(plan);
        Ok(result)
    }

    fn compile(&self, of @ (single, level): (Single, Level)) -> Result<Plan> {
        let _span = tracing::debug_span!("compile", ?single, %level).entered();
        let bundle = self.singles.compile(single, level, &self.machine)?;
        let main = bundle.plan.functions.last();
        let level = bundle.spec.outputs[0].tensor.encoding.level;
        let pool = main.into_iter().flat_map(|main| main.arguments.iter().chain(&main.results).chain([&main.frame]));
        let limbs: u32 = pool.chain(bundle.plan.plaintexts.iter().map(|plain| &plain.limbs)).sum();
        let bytes = match single {
            Single::Bootstrap { .. } => 0,
            _ => OVERHEAD_BYTES + 4 * limbs as usize * bundle.spec.parameters.n(),
        };
        Ok(Plan { of, model: self.keys.load_model(Held::Owned(bundle.into()))?, level, bytes })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Plan>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self, of: (Single, Level)) -> Option<Plan> {
        let mut idle = self.idle();
        idle.iter().rposition(|plan| plan.of == of).map(|at| idle.remove(at))
    }

    fn keep(&self, plan: Plan) {
        let mut idle = self.idle();
        let mut bytes = plan.bytes + idle.iter().map(|plan| plan.bytes).sum::<usize>();
        idle.retain(|old| {
            let goes = bytes > IDLE_BYTES && old.bytes > 0;
            bytes -= if goes { old.bytes } else { 0 };
            !goes
        });
        idle.push(plan);
    }
}
