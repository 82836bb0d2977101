//! Puts a schedule's work in the order that keeps it on chip.
//!
//! Between two conversions, all the rows of two primes run together, in the two halves of each word. A conversion's targets,
//! and the rows of auxiliary primes, are computed when they are first read: so KLSS recovers one group at a time.
//!
//! With Solinas cores, each pair of the plan's auxiliary primes becomes one wide prime, which does the rows of the first.

use std::collections::{BTreeMap, HashMap};

use cer_bundle::Accelerator;
use cer_bundle::plan::{Direction, Kernel, Matrix, Op, Region, Row, Schedule, Work};
use cer_hardware::isa::Opcode;

use super::cores::Core;
use super::emit::{Emitter, Lanes, Prepared, Word};
use super::program::{Operand, Primitive};
use cer_runtime::DeviceError;
use cer_runtime::dataflow::{Access, Dataflow};

/// Values on demand that rest on each other. A key switch has a few for each digit, and each takes some of the stack.
const MAX_DEMANDS: usize = 500;

/// The cores that stand for the plan's auxiliary primes, in their order.
pub(super) fn wide_cores(schedule: &Schedule, accelerator: &Accelerator) -> Vec<Core> {
    Core::wide().take(if accelerator.solinas_cores { schedule.auxiliary().len().div_ceil(2) } else { 0 }).collect()
}

pub(super) fn translate(schedule: &Schedule, accelerator: &Accelerator) -> Result<Emitter, DeviceError> {
    let flow = Dataflow::new(schedule);
    let wide = wide_cores(schedule, accelerator);
    let mut cores = HashMap::new();
    for (index, &q) in schedule.primes().iter().enumerate() {
        let stand_in = |at: usize| at.is_multiple_of(2).then_some(schedule.primes().len() + at / 2);
        let place = schedule.auxiliary().iter().position(|&own| own == q.value());
        let core = place.filter(|at| at / 2 < wide.len()).map_or(Some(index), stand_in);
        cores.insert(q.value(), core.map(u16::try_from).transpose().map_err(|_| misuse())?);
    }
    let narrow = schedule.primes().iter().map(|&q| Core::narrow(q));
    let out = Emitter::new(narrow.chain(wide).collect(), accelerator.passes(schedule.log_n()));
    let words = vec![None; flow.values.len()];
    let mut walk = Walk { schedule, flow: &flow, cores, out, words, prepared: HashMap::new(), demands: 0 };

    // For each value, the last stretch that it rests on, and whether it is computed on demand.
    let mut rests = vec![(0, false); flow.values.len()];
    let mut stretch = 1;
    let mut waiting = BTreeMap::new();
    for unit in 0..flow.units.len() {
        let is_eager = |row: &&Row| !schedule.auxiliary().contains(&schedule.primes()[row.prime].value());
        let eager = walk.row(unit).filter(is_eager);
        if eager.is_some() && flow.reads(unit).any(|(value, _)| rests[value] == (stretch, true)) {
            walk.stretch(std::mem::take(&mut waiting))?;
            stretch += 1;
        }
        let latest = flow.reads(unit).map(|(value, _)| rests[value].0).max().unwrap_or(0);
        let written = flow.units[unit].accesses.iter().filter(|access| access.writes).filter_map(|access| access.value);
        written.for_each(|value| rests[value] = if eager.is_some() { (stretch, false) } else { (latest, true) });
        eager.into_iter().for_each(|row| waiting.entry(row.prime).or_insert_with(Vec::new).push(unit));
    }
    walk.stretch(waiting)?;
    (0..flow.values.len()).filter(|&value| flow.values[value].is_result).try_for_each(|value| walk.demand(&[value]))?;
    Ok(walk.out)
}

fn misuse() -> DeviceError {
    DeviceError("the plan is invalid: it uses a limb with another prime than its own".into())
}

struct Walk<'a> {
    schedule: &'a Schedule,
    flow: &'a Dataflow,
    /// By prime. The second of a pair that one wide prime stands for has none.
    cores: HashMap<u32, Option<u16>>,
    out: Emitter,
    /// For each of the schedule's values that has been computed, its core and its halves.
    words: Vec<Option<(u16, Word)>>,
    /// By unit.
    prepared: HashMap<usize, Prepared>,
    /// Those in progress.
    demands: usize,
}

impl<'a> Walk<'a> {
    fn row(&self, unit: usize) -> Option<&'a Row> {
        let unit = &self.flow.units[unit];
        if let Work::Rows(rows) = &self.schedule.launches()[unit.launch].work { Some(&rows[unit.index]) } else { None }
    }

    /// The rows of each prime. Two of one launch share a word.
    fn stretch(&mut self, rows: BTreeMap<usize, Vec<usize>>) -> Result<(), DeviceError> {
        for primes in rows.into_values().collect::<Vec<_>>().chunks(2) {
            let mut launches: BTreeMap<usize, [Vec<usize>; 2]> = BTreeMap::new();
            for (half, units) in primes.iter().enumerate() {
                units
                    .iter()
                    .for_each(|&unit| launches.entry(self.flow.units[unit].launch).or_default()[half].push(unit));
            }
            for [first, second] in launches.into_values() {
                for at in 0..first.len().max(second.len()) {
                    self.rows(&first.get(at).into_iter().chain(second.get(at)).copied().collect::<Vec<_>>())?;
                }
            }
        }
        Ok(())
    }

    /// Computes those of one or two values that are still missing, in one word if they can share it.
    fn demand(&mut self, values: &[usize]) -> Result<(), DeviceError> {
        let missing: Vec<_> = values.iter().copied().filter(|&value| self.words[value].is_none()).collect();
        let units: Vec<_> = missing.iter().map(|&value| self.flow.values[value].writer).collect();
        let launch = |unit: usize| self.flow.units[unit].launch;
        match (&units[..], units.first().and_then(|&unit| self.row(unit))) {
            ([], _) => Ok(()),
            ([_], Some(_)) => self.rows(&units),
            (&[a, b], Some(_)) if a != b && launch(a) == launch(b) => self.rows(&units),
            ([unit], None) => self.targets(*unit, &missing),
            ([a, b], None) if a == b && missing[0] != missing[1] => self.targets(*a, &missing),
            _ => missing.iter().try_for_each(|&value| self.demand(&[value])),
        }
    }

    /// What one wide core reads, or one or two narrow ones.
    fn read(&mut self, accesses: &[(u16, Access)]) -> Result<Word, DeviceError> {
        if self.demands == MAX_DEMANDS {
            return Err(DeviceError("the plan has too long a chain of conversions to be simulated".into()));
        }
        self.demands += 1;
        self.demand(&accesses.iter().filter_map(|(_, access)| access.value).collect::<Vec<_>>())?;
        self.demands -= 1;
        let [first, last] = [accesses[0], accesses[accesses.len() - 1]].map(|(core, access)| match access.value {
            Some(value) => self.words[value].filter(|own| own.0 == core).map(|own| own.1).ok_or_else(misuse),
            None => Ok(self.out.stored(access.place, core)),
        });
        Ok([first?[0], last?[1]])
    }

    fn write(&mut self, accesses: &[(u16, Access)], word: Word) {
        for (half, &(core, Access { place, value, .. })) in accesses.iter().enumerate() {
            let value = value.expect("what is written is a value");
            let own = [word[half], word[half + 2 - accesses.len()]];
            self.words[value] = Some((core, own));
            if self.flow.values[value].is_result {
                self.out.store(own[0], place, 0);
            }
        }
    }

    fn lanes(&self, cores: &[u16]) -> Result<Lanes, DeviceError> {
        let is_wide = cores.iter().any(|&core| self.out.core(core).is_wide());
        if is_wide && cores.len() > 1 { Err(misuse()) } else { Ok(self.out.lanes(cores)) }
    }

    /// One or two rows of a launch.
    fn rows(&mut self, units: &[usize]) -> Result<(), DeviceError> {
        let schedule = self.schedule;
        let flow = self.flow;
        let rows: Vec<_> = units.iter().filter_map(|&unit| self.row(unit)).collect();
        let primes: Vec<_> = rows.iter().map(|row| schedule.primes()[row.prime]).collect();
        let cores = primes.iter().map(|q| self.cores[&q.value()]).collect::<Option<Vec<_>>>().ok_or_else(misuse)?;
        let lanes = self.lanes(&cores)?;
        let wide = self.out.core(cores[0]).is_wide();
        let unit = self.out.constant(lanes, |core| core.to_montgomery(1));
        let ends = [0, rows.len() - 1];
        let kernel = &schedule.kernels()[schedule.launches()[flow.units[units[0]].launch].kernel];
        let Kernel::Limbs(body) = kernel else { unreachable!("rows are made from a body") };
        let accesses = |operand: u16| -> Vec<_> {
            cores
                .iter()
                .zip(units)
                .map(|(&core, &unit)| (core, flow.units[unit].accesses[usize::from(operand)]))
                .collect()
        };
        let is_key = |op: &Op| op.operand().is_some_and(|operand| rows[0].operands[operand].region == Region::Keys);
        let mut values: Vec<Word> = Vec::new();
        for op in &body.ops {
            let mut linear = |opcode, a, b| self.out.push(opcode, Primitive::ElementWise, lanes, &[a, b]);
            values.push(match *op {
                Op::Add(a, b) => linear(Opcode::Add, values[a.index()], values[b.index()]),
                Op::Sub(a, b) => linear(Opcode::Sub, values[a.index()], values[b.index()]),
                Op::Neg(a) => linear(Opcode::Sub, [Operand::ZERO; 2], values[a.index()]),
                Op::Load(operand) | Op::Plain(operand) => self.read(&accesses(operand))?,
                Op::Gather(operand) => {
                    let own = accesses(operand);
                    let input = self.read(&accesses(operand))?;
                    self.out.automorphism(lanes, ends.map(|at| own[at].1.place.galois), input)
                }
                Op::Weighted(_) if wide => return Err(misuse()),
                Op::Weighted(operand) => {
                    let own = accesses(operand);
                    let sources = body.matrix().expect("the body was checked").sources;
                    let stride = Matrix::stride(sources, 1 << schedule.log_n());
                    let mut weight = |k: usize| ends.map(|at| self.out.weight(own[at].1.place, k * stride));
                    let terms: Vec<_> = (0..sources).map(|k| [values[k], weight(k)]).collect();
                    self.out.dot(Primitive::ElementWise, lanes, &terms)
                }
                // A wide prime's conversion has a factor of its own.
                Op::Scalar(_) if wide => unit,
                Op::Scalar(at) => ends.map(|row| Operand::Scalar(rows[row].scalars[usize::from(at)])),
                Op::Dot(ref terms) => {
                    let has_key =
                        terms.iter().any(|(a, b)| is_key(&body.ops[a.index()]) || is_key(&body.ops[b.index()]));
                    let primitive = if has_key { Primitive::InnerProduct } else { Primitive::ElementWise };
                    match &terms.iter().map(|(a, b)| [values[a.index()], values[b.index()]]).collect::<Vec<_>>()[..] {
                        &[[other, one] | [one, other]] if wide && one == unit => other,
                        terms => self.out.dot(primitive, lanes, terms),
                    }
                }
                Op::Transform(direction, a) => {
                    self.out.transform(lanes, direction == Direction::Inverse, values[a.index()])
                }
                Op::Store(operand, a) => {
                    self.write(&accesses(operand), values[a.index()]);
                    values[a.index()]
                }
            });
        }
        Ok(())
    }

    /// One or two of the targets of a conversion.
    fn targets(&mut self, unit: usize, values: &[usize]) -> Result<(), DeviceError> {
        let schedule = self.schedule;
        let own = &self.flow.units[unit];
        let Work::Jobs(jobs) = &schedule.launches()[own.launch].work else { unreachable!("it is no row") };
        let conversion = &schedule.conversions()[jobs[own.index].conversion];
        let primes = conversion.from.iter().chain(&conversion.to).zip(&own.accesses);
        let (targets, sources): (Vec<_>, Vec<_>) = primes
            .filter_map(|(q, &access)| Some((self.cores[&q.value()]?, access)))
            .partition(|(_, access)| access.writes);
        if !self.prepared.contains_key(&unit) {
            let wide = sources.iter().filter(|source| self.out.core(source.0).is_wide()).count();
            if sources.is_empty() || wide != 0 && wide != sources.len() {
                return Err(misuse());
            }
            let mut words = Vec::new();
            for chunk in sources.chunks(if wide > 0 { 1 } else { 2 }) {
                self.read(chunk)?;
                for source in chunk {
                    words.push((source.0, self.read(&[*source])?));
                }
            }
            self.prepared.insert(unit, self.out.prepare(&words, conversion.exact, schedule.log_n()));
        }
        let find = |&value: &usize| targets.iter().copied().find(|(_, access)| access.value == Some(value));
        let chosen = values.iter().map(find).collect::<Option<Vec<_>>>().ok_or_else(misuse)?;
        let lanes = self.lanes(&chosen.iter().map(|target| target.0).collect::<Vec<_>>())?;
        let word = self.out.lift(&self.prepared[&unit], lanes);
        self.write(&chosen, word);
        Ok(())
    }
}
