//! What the parts of a key switch cost, for the choices that come before there is a plan.

use std::cell::RefCell;
use std::collections::HashMap;

use cer_bundle::LevelParameters;
use cer_kernels::MAX_SOURCES;

use super::{AMPLE_SHARE, KeyPrice, Machine};

/// With fewer digits KLSS has more of every operation than hybrid switching.
const LEAST_KLSS_DIGITS: usize = 5;
/// To encode a plaintext on a CPU, or to copy it to a GPU, takes about as long as so many readings of it.
const STREAMING_READINGS: f64 = 32.0;
/// A plan's own keys and plaintexts take at most so many ample shares of the memory.
const MOST_HELD: f64 = 1.5;
/// The share of its rotation keys that a program keeps, where they are dear enough to be [composed](crate::ckks::compose).
const KEPT_KEYS: f64 = 0.5;

/// The seconds that the parts of a hybrid key switch take at one level, and what goes with them.
#[derive(Clone, Copy, Debug)]
pub struct Prices {
    /// The primes of the level, and those in `P`.
    pub limbs: usize,
    pub special: usize,
    /// Of the key that one switch would take.
    pub key_limbs: usize,
    /// ModUp, the inner product with a key, and ModDown of both polynomials.
    pub raise: f64,
    pub product: f64,
    pub lower: f64,
    pub rescale: f64,
    /// One term of a sum of products with plaintexts, modulo `PQ`.
    pub plaintext: f64,
    /// Where it is allowed, and faster for one switch.
    pub klss: Option<KlssPrices>,
}

/// The same parts under KLSS.
#[derive(Clone, Copy, Debug)]
pub struct KlssPrices {
    pub key_limbs: usize,
    pub raise: f64,
    /// With the recovery, and the transforms that leave it as a hybrid product is left.
    pub product: f64,
    /// What a result saves that is only divided, since it can stay in coefficients.
    pub spared: f64,
}

impl KlssPrices {
    fn single(&self) -> f64 {
        self.raise + self.product - self.spared
    }
}

impl Prices {
    pub fn switch(&self) -> f64 {
        self.klss.map_or(self.raise + self.product, |klss| klss.single()) + self.lower
    }

    /// Of so many switches of one ciphertext, up to their division by `P`.
    pub fn hoisted(&self, count: usize) -> f64 {
        let total = |raise: f64, product: f64| count.min(1) as f64 * raise + count as f64 * product;
        total(self.raise, self.product).min(self.klss.map_or(f64::MAX, |klss| total(klss.raise, klss.product)))
    }
}

/// What a stretch of a program takes. All but the time are in bytes.
#[derive(Clone, Copy, Default)]
pub struct Expense {
    pub seconds: f64,
    pub plaintexts: f64,
    /// If each of its own rotations had a key.
    pub keys: f64,
    pub ciphertexts: f64,
}

/// The prices in one ring.
pub struct CostTable<'a> {
    machine: &'a Machine,
    log_n: u32,
    klss: bool,
    /// The seconds that each limb of a key counts as, each time that the key is used.
    key_weight: f64,
    /// The seconds of no transform, which is their launch, and of each.
    transform: [f64; 2],
    conversions: Memo<f64>,
    known: RefCell<HashMap<(Vec<usize>, usize), Prices>>,
    even: Memo<Prices>,
    cheapest: Memo<Prices>,
}

/// Values by two counts of primes. The search for a bootstrap asks for millions, so they are not hashed.
struct Memo<T>(RefCell<Vec<Vec<Option<T>>>>);

impl<T: Copy> Memo<T> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    fn get(&self, row: usize, column: usize, make: impl FnOnce() -> T) -> T {
        let rows = &mut *self.0.borrow_mut();
        rows.resize_with(rows.len().max(row + 1), Vec::new);
        let cells = &mut rows[row];
        cells.resize(cells.len().max(column + 1), None);
        *cells[column].get_or_insert_with(make)
    }
}

impl<'a> CostTable<'a> {
    /// `klss` says whether a switch may take that method.
    pub fn new(machine: &'a Machine, log_n: u32, klss: bool) -> Self {
        let [none, one] = [0, 1].map(|limbs| machine.transforms(log_n, limbs));
        let conversions = Memo::new();
        let known = RefCell::default();
        let even = Memo::new();
        let cheapest = Memo::new();
        Self {
            machine,
            log_n,
            klss,
            key_weight: 0.0,
            transform: [none, one - none],
            conversions,
            known,
            even,
            cheapest,
        }
    }

    /// The same prices, but its choices count each byte of a key as so many seconds at each use.
    pub fn weighing_keys(&self, seconds: f64) -> Self {
        Self { key_weight: seconds * self.limb_bytes(), ..Self::new(self.machine, self.log_n, self.klss) }
    }

    pub fn limb_bytes(&self) -> f64 {
        f64::from(4 << self.log_n)
    }

    /// What one use of keys with so many limbs counts as, besides its time.
    pub fn key_weight(&self, limbs: usize) -> f64 {
        self.key_weight * limbs as f64
    }

    /// [`CostTable::score`], with what the keys count as. `other_keys` are the bytes of those that no rotation of its own needs.
    pub fn score_with(&self, price: KeyPrice, expense: Expense, other_keys: f64) -> f64 {
        let keys = (KEPT_KEYS * expense.keys).min(self.machine.room_for_keys() as f64) + other_keys;
        self.score(Expense { seconds: price.added_to(expense.seconds, keys), ..expense })
    }

    /// What the search minimises. Time decides between plans that fit the machine well, and memory between the others.
    /// Where no plan does, time decides again, since plaintexts are then streamed and rotations composed.
    pub fn score(&self, expense: Expense) -> f64 {
        let ample = AMPLE_SHARE * self.machine.memory() as f64;
        let bytes = expense.plaintexts + expense.keys;
        let held = bytes.min(MOST_HELD * ample);
        let streaming = (bytes - held) * STREAMING_READINGS / self.machine.bytes_per_second;
        (expense.seconds + streaming) * (1.0 + ((held + expense.ciphertexts) / ample).powi(2))
    }

    /// [`Machine::most_special_primes`].
    pub fn most_special_primes(&self) -> Option<usize> {
        self.machine.most_special_primes
    }

    pub fn transforms(&self, limbs: usize) -> f64 {
        self.transform[0] + limbs as f64 * self.transform[1]
    }

    fn conversion(&self, from: usize, to: usize) -> f64 {
        self.conversions.get(from, to, || self.machine.conversion(self.log_n, from, to))
    }

    /// Of so many limbs with those of a key or a plaintext.
    fn products(&self, limbs: usize) -> f64 {
        self.machine.seconds(self.log_n, limbs as f64, 2.0 * limbs as f64)
    }

    /// A digit has one prime fewer than `P`.
    pub fn exactly(&self, limbs: usize, special: usize) -> Prices {
        self.even.get(limbs, special, || self.with_digits(&parts(limbs, special - 1), special))
    }

    /// At a level of a chain. A `P` of one prime is priced as one of two.
    pub fn at(&self, level: &LevelParameters) -> Prices {
        self.exactly(level.window.len(), level.special.len().max(2))
    }

    /// With the cheapest `P` of two to `most` primes.
    pub fn prices(&self, limbs: usize, most: usize) -> Prices {
        self.cheapest.get(limbs, most, || {
            // A conversion takes `P` with the primes that a rescale drops.
            let sizes = (2..=most.clamp(2, MAX_SOURCES / 2)).map(|special| self.exactly(limbs, special));
            // About half of the switches are hoisted, and those gain nothing from KLSS.
            let mean = |prices: &Prices| {
                prices.switch().midpoint(prices.raise + prices.product + prices.lower)
                    + self.key_weight(prices.key_limbs)
            };
            sizes.min_by(|a, b| mean(a).total_cmp(&mean(b))).expect("there is a size")
        })
    }

    /// At a level with these live primes in each digit.
    pub fn with_digits(&self, digits: &[usize], special: usize) -> Prices {
        let digits: Vec<_> = digits.iter().copied().filter(|&digit| digit > 0).collect();
        *self.known.borrow_mut().entry((digits.clone(), special)).or_insert_with(|| {
            let hybrid = self.hybrid(&digits, special);
            let allowed = self.klss && digits.len() >= LEAST_KLSS_DIGITS;
            let pays = |klss: &KlssPrices| {
                let larger = self.key_weight(klss.key_limbs.saturating_sub(hybrid.key_limbs));
                klss.single() + hybrid.lower + larger < self.machine.klss_margin() * hybrid.switch()
            };
            let klss = allowed.then(|| self.best_klss(&digits, special)).flatten().filter(pays);
            Prices { klss, key_limbs: klss.map_or(hybrid.key_limbs, |klss| klss.key_limbs), ..hybrid }
        })
    }

    pub fn hybrid(&self, digits: &[usize], special: usize) -> Prices {
        let count = digits.len();
        let limbs = digits.iter().sum::<usize>();
        let extended = limbs + special;
        let lifts: f64 = digits.iter().map(|&digit| self.conversion(digit, extended - digit)).sum();
        Prices {
            limbs,
            special,
            key_limbs: 2 * count * extended,
            raise: lifts + self.transforms(count * extended),
            product: self.products(2 * count * extended),
            lower: 2.0 * (self.conversion(special, limbs) + self.transforms(extended)),
            rescale: 2.0 * (self.conversion(2, limbs) + self.transforms(limbs)),
            plaintext: self.machine.seconds(self.log_n, 2.0 * extended as f64, 2.0 * extended as f64),
            klss: None,
        }
    }

    /// With the live primes in each of the key's groups, and so many auxiliary primes.
    pub fn klss(&self, digits: &[usize], groups: &[usize], auxiliary: usize) -> KlssPrices {
        let limbs = digits.iter().sum::<usize>();
        let extended = groups.iter().sum::<usize>();
        let wide = self.machine.accelerator.is_some_and(|accelerator| accelerator.solinas_cores);
        let r = auxiliary.next_multiple_of(1 + usize::from(wide));
        let lifted = digits.len() * r;
        let sums = 2 * groups.len() * r;
        let lifts = total(digits, |digit| self.conversion(digit, r));
        // An exact conversion has one more source and one more target, for its correction.
        let recovery = 2.0 * total(groups, |group| self.conversion(r + 1, group + 1));
        let key_limbs = sums * digits.len();
        let special = extended - limbs;
        KlssPrices {
            key_limbs,
            raise: self.transforms(limbs) + lifts + self.transforms(lifted),
            product: self.products(key_limbs) + self.transforms(sums) + recovery + self.transforms(2 * extended),
            spared: self.transforms(2 * (extended + special)) - self.products(2 * special),
        }
    }

    /// For primes of one size, where the ring and the sum of the digits take one more.
    fn best_klss(&self, digits: &[usize], special: usize) -> Option<KlssPrices> {
        let extended = digits.iter().sum::<usize>() + special;
        let longest = *digits.iter().max()?;
        let sizes = (1..MAX_SOURCES.saturating_sub(longest).min(extended + 1)).take(4 * longest + 8);
        // Of the sizes that give as many groups, the least needs the fewest auxiliary primes.
        let sizes = sizes.filter(|&size| size == extended.div_ceil(extended.div_ceil(size)));
        let with = |size: usize| self.klss(digits, &parts(extended, size), longest + size + 1);
        sizes.map(with).min_by(|a, b| a.single().total_cmp(&b.single()))
    }
}

/// So many primes, cut into parts of at most `size`.
fn parts(primes: usize, size: usize) -> Vec<usize> {
    (0..primes).step_by(size).map(|first| size.min(primes - first)).collect()
}

fn total(sizes: &[usize], price: impl Fn(usize) -> f64) -> f64 {
    sizes.chunk_by(PartialEq::eq).map(|equal| equal.len() as f64 * price(equal[0])).sum()
}
