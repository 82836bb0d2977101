//! Chooses how the samples of a batch and their elements tile the slots: from one sample a ciphertext to one a slot.
//!
//! More lanes leave each sample fewer slots. Its thin values then fill their ciphertexts, and its products need fewer
//! rotations; but its plaintexts grow, until with one slot they are all numbers.

use cer_bundle::{Basis, ClientSpec};

use super::bootstrapped::Bootstrapper;
use super::candidate::{Candidate, Failure, Search};
use super::parameters::SHALLOW;
use super::ring::Ring;
use crate::bootstrap::precision::noise_model;
use crate::ckks::chain::{MAIN_BITS, MIN_SCALE_BITS};
use crate::ckks::{Function, Op, resolve};
use crate::cost::Expense;
use crate::cost::relative::{BASE_LIMBS, PLAINTEXT_PRODUCT, RESCALE};
use crate::pack::{Layouts, Order, Packing};
use crate::tensor::{Def, Hint};

/// The scan takes this many times the lanes at each step, and then looks on both sides of the best.
const STRIDE: usize = 4;
/// More lanes take more memory and larger messages, so they must leave at most this share of the score.
const WORTH_MORE_LANES: f64 = 0.95;
/// Before the scale is known, a level is taken to have so many bits.
const USUAL_SCALE_BITS: usize = 40;
/// A ciphertext between two bootstraps has about so many limbs at the most.
const DEEP_LIMBS: usize = 16;
/// Twins leave `decrypt` no imaginary parts to check, so a result needs so many slots to show that it is garbled.
const LEAST_TWIN_LANES: usize = 32;
/// Lanes that nobody asked for may add this share to the work, and so many bytes, by their longer plaintexts.
const UNNOTICED: f64 = 0.02;
const UNNOTICED_BYTES: usize = 32 << 20;

/// The tilings that have been tried in one ring, and the best of them.
struct Scan<'a> {
    search: &'a Search<'a>,
    /// No group is larger.
    batch: usize,
    tried: Vec<(usize, bool)>,
    best: Ring,
    score: f64,
}

impl Scan<'_> {
    fn improves(&mut self, lanes: usize, twins: bool) -> bool {
        let Ring { log_n, ref layouts, ref packed, .. } = self.best;
        let size = lanes << usize::from(twins);
        if !(1..=self.batch).contains(&size) || lanes > 1 << (log_n - 1) || self.tried.contains(&(lanes, twins)) {
            return false;
        }
        self.tried.push((lanes, twins));
        let margin = if size > packed.module.sharing.group_size() { WORTH_MORE_LANES } else { 1.0 };
        let tiling = Layouts { twins, ..self.search.tiling(log_n, lanes, layouts.mask_operands) };
        let Ok(ring) = Ring::new(self.search, log_n, tiling) else { return false };
        let score = self.search.rough_score(&ring);
        tracing::debug!("in 2^{log_n}, groups of {size} in {lanes} lanes score about {score:.3}");
        let improves = score < margin * self.score && !(twins && is_deep(&ring));
        if improves {
            self.best = ring;
            self.score = score;
        }
        improves
    }
}

impl Search<'_> {
    fn tiling(&self, log_n: u32, lanes: usize, mask_operands: bool) -> Layouts {
        let general = self.options.general_client().map(|client| client.parameters.top());
        Layouts {
            slots: (1 << (log_n - 1)) / lanes,
            lanes,
            twins: false,
            tall_products: general.is_none(),
            general,
            order: Order::Rows,
            mask_operands,
            // Nothing bounds what lies between the elements of an output of nominal precision.
            mask_outputs: !self.options.keep_unused_slots || self.options.nominal.is_some(),
            choices: Vec::new(),
        }
    }

    pub(super) fn pack_alone(&self, log_n: u32, mask_operands: bool) -> Result<Ring, Failure> {
        Ring::new(self, log_n, self.tiling(log_n, 1, mask_operands))
    }

    /// The program in one ring, with the tiling that makes the batch cheapest.
    pub(super) fn pack(&self, log_n: u32, mask_operands: bool) -> Result<Ring, Failure> {
        let alone = self.pack_alone(log_n, mask_operands)?;
        let slots = 1 << (log_n - 1);
        let batch = self.options.batch.map_or(1, usize::next_power_of_two);
        let most = batch.min(slots);
        if most == 1 {
            return Ok(alone);
        }
        let free = slots / alone.packed.longest_period();
        let mut scan =
            Scan { search: self, batch, tried: vec![(1, false)], score: self.rough_score(&alone), best: alone };
        let mut lanes = free.max(STRIDE).min(most);
        while scan.improves(lanes, false) {
            lanes = (lanes * STRIDE).min(most);
        }
        // With a sample in each slot the plaintexts vanish, so that may win however the others fared.
        if !scan.improves(slots, false) {
            let middle = scan.best.layouts.lanes;
            _ = scan.improves(2 * middle, false) || scan.improves(middle / 2, false);
        }
        if self.may_have_twins() && !is_deep(&scan.best) {
            let middle = scan.best.layouts.lanes;
            for lanes in [middle / 2, middle, 2 * middle].into_iter().filter(|&lanes| lanes >= LEAST_TWIN_LANES) {
                scan.improves(lanes, true);
            }
        }
        Ok(scan.best)
    }

    /// A plaintext that is made from a public input would have to differ between them.
    fn may_have_twins(&self) -> bool {
        let program = &self.arithmetic.program;
        let bootstraps =
            program.nodes.iter().any(|node| matches!(node.def, Def::Hint(Hint::Bootstrap | Hint::Sine, _)));
        !bootstraps && program.inputs.iter().all(|input| input.secret)
    }

    pub(super) fn without_twins(&self, ring: &Ring) -> Result<Ring, Failure> {
        Ring::new(self, ring.log_n, self.tiling(ring.log_n, ring.layouts.lanes, ring.layouts.mask_operands))
    }

    /// Of all the groups, before the scale is known, and with the memory that their ciphertexts take.
    fn rough_score(&self, ring: &Ring) -> f64 {
        let cost_table = self.options.cost_table(ring.log_n);
        let limbs = |level: usize| BASE_LIMBS as usize + level * USUAL_SCALE_BITS / MAIN_BITS;
        let prices = |level: usize| cost_table.prices(limbs(level).min(DEEP_LIMBS), Basis::CAPACITY);
        let may_bootstrap = is_deep(ring) && self.limits(ring.log_n).sparse_bits > 0.0;
        let bootstrapped = may_bootstrap.then(|| Bootstrapper::rough_score(self, ring, MIN_SCALE_BITS, None));
        let work =
            bootstrapped.filter(|score| score.is_finite()).unwrap_or_else(|| self.score(ring, ring.log_n, prices));
        // Each ciphertext that travels costs about as much as its rescale, even where the program does nothing else.
        let main = ring.packed.module.main();
        let ports = ring.groups * (main.parameters + main.results.len()) as f64 * prices(ring.depth()).rescale;
        let words = (2 * most_live(main) * limbs(ring.depth()).min(DEEP_LIMBS)) << ring.log_n;
        cost_table.score(Expense { seconds: work + ports, ciphertexts: 4.0 * words as f64, ..Expense::default() })
    }

    /// The program with the layouts that a client has, if any tiling gives those.
    pub(super) fn pack_as(&self, client: &ClientSpec, mask_operands: bool) -> Result<Ring, Failure> {
        let log_n = client.parameters.log_n;
        let slots = client.parameters.slots();
        let twins = client.group_size() > client.lanes() && self.may_have_twins();
        let usual = Layouts { twins, ..self.tiling(log_n, client.lanes(), mask_operands) };
        let filled = Layouts { slots, ..usual.clone() };
        let listed = Layouts { tall_products: false, ..filled.clone() };
        let serves = |ring: &Ring| {
            let tensors = client.inputs.iter().chain(client.outputs.iter().map(|output| &output.tensor));
            let ports = ring.packed.inputs.iter().chain(&ring.packed.outputs);
            let has_room = ring.packed.longest_period() * client.lanes() <= slots;
            has_room && ports.zip(tensors).all(|(port, tensor)| port.layout == tensor.encoding.layout)
        };
        let first = Ring::new(self, log_n, usual);
        if client.general || first.as_ref().is_ok_and(serves) {
            return first;
        }
        let others = [filled, listed].into_iter().skip(usize::from(client.lanes() == 1));
        others.filter_map(|tiling| Ring::new(self, log_n, tiling).ok()).find(serves).map_or(first, Ok)
    }

    /// Gives further samples the slots that a plan for one only repeats itself in, as far as that costs nothing. A
    /// guarded program gets none unasked, since a sample that raised a guard would flag its neighbours. Nor does a calibrated one, since
    /// the copies of a slot average away noise that its samples may not show.
    pub(super) fn fill(&self, candidate: Candidate) -> Candidate {
        let Candidate { packing, chain, .. } = &candidate;
        let is_asked = self.options.batch.is_some() || self.options.compatible.is_some();
        if is_asked
            || !packing.guards.is_empty()
            || chain.parameters.bootstrap.is_some()
            || !self.estimator.is_analysing()
        {
            return candidate;
        }
        let slots = chain.parameters.slots();
        let mut lanes = slots / packing.longest_period();
        let limbs = chain.parameters.window(chain.parameters.top()).len();
        let is_noticed = |lanes: usize| {
            let read = plaintext_slots(packing) * lanes;
            added_share(packing, read, slots) > UNNOTICED || 8 * read * limbs > UNNOTICED_BYTES
        };
        while lanes > 1 && is_noticed(lanes) {
            lanes /= 2;
        }
        // Longer plaintexts round more, and fewer copies of a slot average less noise away.
        while lanes > 1 {
            let mut filled = candidate.clone();
            filled.layouts.lanes = lanes;
            filled.packing.share(&filled.layouts);
            filled.estimate = self.estimator.tightest(&filled.packing, &noise_model(chain, &filled.packing.module));
            if filled.keeps_promise() {
                return filled;
            }
            lanes /= STRIDE;
        }
        candidate
    }
}

fn is_deep(ring: &Ring) -> bool {
    ring.obstacle.is_some() || (ring.depth() * MIN_SCALE_BITS as usize) as f64 > SHALLOW
}

/// The most ciphertexts that wait for a user at any point.
fn most_live(main: &Function) -> usize {
    let mut unread: Vec<_> = main.users().iter().map(Vec::len).collect();
    let mut live = 0;
    let after = |node: &crate::ckks::Node| {
        live += 1;
        let most = live;
        for arg in &node.args {
            unread[arg.index()] -= 1;
            live -= usize::from(unread[arg.index()] == 0);
        }
        most
    };
    main.nodes.iter().map(after).max().unwrap_or(0)
}

/// Of all the plaintexts that a levelled program reads, but for numbers.
fn plaintext_slots(Packing { module, .. }: &Packing) -> usize {
    let plaintexts = module.main().nodes.iter().flat_map(|node| node.op.plaintexts());
    plaintexts.map(|&plain| module.plaintexts[resolve(plain, &[])].period).filter(|&period| period > 1).sum()
}

/// What it takes to read so many slots of plaintexts, over the rest of a levelled program's work.
fn added_share(Packing { module, .. }: &Packing, read: usize, slots: usize) -> f64 {
    let work = module.main().nodes.iter().map(|node| match node.op {
        Op::Rescale | Op::Parameter(_) => RESCALE,
        ref op => f64::from(op.switches_key()),
    });
    PLAINTEXT_PRODUCT / 2.0 * read as f64 / slots as f64 / work.sum::<f64>()
}
