//! Cuts each key into the groups that suit its switches, and prices a class of switches under both methods.

use cer_bundle::{Basis, KeySpec, KlssKey, Level, Parameters, auxiliary_bits};
use cer_kernels::MAX_SOURCES;

use super::census::Class;
use crate::cost::{CostTable, KlssPrices, Prices};

/// The most groups that a key is tried in, which bounds the search.
const MOST_GROUPS: usize = 24;

pub(super) struct Quoter<'a> {
    /// The parameters with every prime that could be auxiliary. Those primes are numbered from `first` on.
    parameters: Parameters,
    first: usize,
    /// The bits in the first auxiliary prime, in the first two, and so on.
    bits: Vec<f64>,
    keys: &'a [KeySpec],
    cost_table: CostTable<'a>,
    /// For each key, the number of primes in a group.
    sizes: Vec<usize>,
}

impl<'a> Quoter<'a> {
    /// Unless KLSS is `forced`, a key's groups need not suit the switches that will be hybrid anyway.
    pub fn new(
        parameters: Parameters,
        first: usize,
        keys: &'a [KeySpec],
        cost_table: CostTable<'a>,
        classes: &[Class],
        forced: bool,
    ) -> Self {
        let ends = (first + 1..=parameters.primes.len()).take(MAX_SOURCES);
        let bits = ends.map(|end| parameters.bits(Basis::range(first..end))).collect();
        let mut quoter = Self { parameters, first, bits, keys, cost_table, sizes: Vec::new() };
        let mut uses = vec![Vec::new(); keys.len()];
        classes.iter().for_each(|class| class.switches.iter().for_each(|&(key, _)| uses[key].push(class)));
        let size = |(key, uses): (usize, &Vec<&Class>)| {
            let seconds = |size: usize| {
                let each = |class: &&Class| {
                    let siblings = class.switches.len() as f64;
                    let runs = class.runs as f64;
                    let hybrid = quoter.hybrid(key, class.level);
                    let klss = quoter.klss(key, size, class.level);
                    let own = klss.map_or(f64::INFINITY, |klss| klss.raise / siblings + klss.product - klss.spared);
                    let least = own.min(if forced { own } else { hybrid.raise / siblings + hybrid.product });
                    [runs * least, runs * own]
                };
                uses.iter().map(each).fold([0.0; 2], |sum, own| [sum[0] + own[0], sum[1] + own[1]])
            };
            let primes = keys[key].basis().len();
            let mut sizes: Vec<_> = (1..=MOST_GROUPS).map(|groups| primes.div_ceil(groups)).collect();
            sizes.dedup();
            let priced = sizes.into_iter().map(|size| (seconds(size), size));
            priced.min_by(|a, b| a.0.partial_cmp(&b.0).expect("times are numbers")).expect("there is a size").1
        };
        quoter.sizes = uses.iter().enumerate().map(size).collect();
        quoter
    }

    fn digits(&self, key: usize, level: Level) -> Vec<Basis> {
        self.keys[key].live_digits(self.parameters.window(level)).into_iter().map(|(_, digit)| digit).collect()
    }

    /// `P` comes first and the highest level's primes last, so that a low level meets few groups.
    fn groups(&self, key: usize, size: usize) -> Vec<Basis> {
        let key = &self.keys[key];
        let primes: Vec<_> = key.special.iter().chain((key.basis() - key.special).iter()).collect();
        primes.chunks(size).map(|group| group.iter().map(|&prime| Basis::range(prime..prime + 1)).collect()).collect()
    }

    /// The fewest auxiliary primes for a key with these groups, if there are so many.
    fn fewest(&self, key: usize, groups: &[Basis], level: Level) -> Option<Basis> {
        let live = self.parameters.window(level) | self.keys[key].special;
        let groups: Vec<_> = groups.iter().copied().filter(|group| group.meets(live)).collect();
        let needed = auxiliary_bits(&self.parameters, &self.digits(key, level), &groups);
        self.bits.iter().position(|&bits| bits >= needed).map(|last| Basis::range(self.first..self.first + last + 1))
    }

    pub fn auxiliary(&self, key: &KlssKey, level: Level) -> Option<Basis> {
        self.fewest(key.source, &key.groups, level)
    }

    /// The KLSS key for these levels alone, if there are any.
    pub fn key(&self, source: usize, levels: &[Level]) -> Option<KlssKey> {
        levels.first()?;
        let windows = levels.iter().map(|&level| self.parameters.window(level));
        let live: Basis = windows.chain([self.keys[source].special]).collect();
        let groups = self.groups(source, self.sizes[source]).into_iter().map(|group| group & live);
        let groups: Vec<_> = groups.filter(|group| !group.is_empty()).collect();
        let auxiliary = levels.iter().filter_map(|&level| self.fewest(source, &groups, level)).collect();
        Some(KlssKey { source, groups, auxiliary })
    }

    fn hybrid(&self, key: usize, level: Level) -> Prices {
        self.cost_table.hybrid(&lengths(&self.digits(key, level)), self.keys[key].special.len())
    }

    fn klss(&self, key: usize, size: usize, level: Level) -> Option<KlssPrices> {
        let groups = self.groups(key, size);
        let live = self.parameters.window(level) | self.keys[key].special;
        let auxiliary = self.fewest(key, &groups, level)?;
        let groups: Vec<_> = groups.iter().map(|&group| (group & live).len()).filter(|&len| len > 0).collect();
        Some(self.cost_table.klss(&lengths(&self.digits(key, level)), &groups, auxiliary.len()))
    }

    /// The seconds that a class takes once, hybrid and KLSS. A switch that is divided at once pays for that too.
    pub fn costs(&self, class: &Class) -> (f64, Option<f64>) {
        let mut raises = [0.0f64; 2];
        let mut rest = (0.0, Some(0.0));
        for &(key, divided) in &class.switches {
            let hybrid = self.hybrid(key, class.level);
            let klss = self.klss(key, self.sizes[key], class.level);
            let share = f64::from(divided);
            raises = [raises[0].max(hybrid.raise), raises[1].max(klss.map_or(0.0, |klss| klss.raise))];
            rest.0 += hybrid.product + share * hybrid.lower;
            rest.1 = rest.1.zip(klss).map(|(sum, klss)| sum + klss.product + share * (hybrid.lower - klss.spared));
        }
        (raises[0] + rest.0, rest.1.map(|rest| raises[1] + rest))
    }
}

fn lengths(parts: &[Basis]) -> Vec<usize> {
    parts.iter().map(|part| part.len()).collect()
}
