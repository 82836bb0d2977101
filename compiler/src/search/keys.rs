//! Chooses which of a program's rotations get no key of their own.

use super::candidate::Search;
use super::ring::Ring;
use crate::ckks::chain::Chain;
use crate::ckks::compose::{self, Economy};
use crate::ckks::{Op, bind};
use crate::cost::KeyPrice;
use crate::decisions::Placement;
use crate::pack::Packing;
use crate::pipeline;
use crate::stage::unseen;

impl Search<'_> {
    pub(super) fn key_price(&self, ring: &Ring) -> KeyPrice {
        KeyPrice::new(&self.options.machine, self.thrift, ring.groups)
    }

    /// The program with these bootstraps and its levels. Its rotations are composed where that pays in a run of so many
    /// seconds, where the budget has no room for their keys beside the bootstrap's, or where a given client lacks them.
    pub(super) fn with_fewer_keys(
        &self,
        ring: &Ring,
        chain: &Chain,
        placement: &mut Placement,
        seconds: f64,
        bootstrap_bytes: f64,
    ) -> Packing {
        let parameters = &chain.parameters;
        let circuit = parameters.bootstrap.as_ref();
        let lower = |placement: &Placement| {
            let placed = pipeline::place(ring.packed.clone(), self.arithmetic, placement, circuit, &mut unseen);
            let ties = pipeline::ties(&placed, placement, circuit);
            pipeline::level(placed, &ties, self.options, &mut unseen).expect("a bootstrap is on each way round")
        };
        let is_moved = circuit.is_some() || placement.output_level != Default::default();
        let packing = if is_moved { lower(placement) } else { ring.levelled.clone() };
        let module = &packing.module;
        placement.composed_rotations = match &self.options.compatible {
            Some(client) => compose::within(module, parameters, &client.keys),
            None => {
                let cost_table = self.options.cost_table(ring.log_n);
                let keys = bind::keys(module, chain);
                let fixed = [Op::Relinearise, Op::Conjugate].map(|op| op.key(parameters));
                let fixed_limbs: usize =
                    keys.iter().filter(|key| fixed.contains(&Some(key.kind))).map(|key| key.limbs()).sum();
                let price = self.key_price(ring);
                let others = bootstrap_bytes.max(fixed_limbs as f64 * cost_table.limb_bytes());
                let budget = self.options.max_keys.map_or(f64::INFINITY, |bytes| bytes as f64 - others);
                let most = budget.min(self.options.machine.room_for_keys() as f64);
                let economy = Economy { price: price.of_a_byte(seconds), free: price.free_bytes - others, most };
                compose::choose(module, parameters, &keys, &cost_table, economy)
            }
        };
        if placement.composed_rotations.is_empty() { packing } else { lower(placement) }
    }
}
