//! The poly IR: a value is one RNS polynomial, with a basis and a domain. Key switches and rescales are spelled out.

pub mod collectives;
mod component;
pub mod interpret;
mod key_switch;
mod klss;
mod lower;
mod plaintexts;
mod print;
mod rescale;
mod verify;

use cer_bundle::plan::{MAX_SUMMANDS, PlainRef};
use cer_bundle::{Basis, KeySpec, KlssKey, Parameters};

pub use lower::lower;
pub use verify::verify;

use crate::graph;
use crate::split::Spread;

pub type Function = graph::Function<Op, Type>;
pub type Node = graph::Node<Op, Type>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Parameter(usize),
    Plain(PlainRef),
    /// Polynomial `2 * digit + half` of a key.
    Key {
        key: usize,
        row: usize,
    },
    /// Polynomial [`KlssKey::row`] of a KLSS key.
    KlssKey {
        key: usize,
        row: usize,
    },
    Constant(Constant),
    Add,
    Sub,
    Neg,
    /// The sum of the products of its arguments, which come in pairs.
    Mul,
    /// The sum of its arguments, each times one of the weights in a plaintext: a row of a [`cer_bundle::plan::Matrix`].
    Weighted(PlainRef),
    /// `X -> X^g`.
    Automorphism(u32),
    Ntt,
    InverseNtt,
    /// The centred lift of the coefficients, in other primes. A fast one may be off by a few times the modulus.
    Convert {
        exact: bool,
    },
    /// Some of the argument's limbs.
    Restrict,
    /// The limbs of both arguments.
    Join,
    /// The same value, on other devices: an all-gather, if each is to have a copy.
    Send,
    /// The sum of terms on one device each of a team: a reduce-scatter, or an all-reduce if each is to have a copy.
    Sum,
    /// A call of an earlier function, with the plaintexts that it takes. Only [`Op::Result`] may use it.
    Call(usize, Vec<PlainRef>),
    Result(usize),
}

/// `whole` times the primes of `times`, over the primes of `over`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Constant {
    /// The bits of a whole-numbered `f64`.
    whole: u64,
    times: Basis,
    over: Basis,
}

impl Constant {
    pub fn new(whole: f64, times: Basis, over: Basis) -> Self {
        Self { whole: whole.to_bits(), times, over }
    }

    /// The constant modulo one prime, not in Montgomery form.
    pub fn residue(self, parameters: &Parameters, prime: usize) -> u32 {
        let q = parameters.modulus(prime);
        let whole = f64::from_bits(self.whole);
        // The remainder of a float is exact.
        let whole = q.residue((whole % f64::from(q.value())) as i32);
        q.product([whole, parameters.product(self.times, prime), q.invert(parameters.product(self.over, prime))])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Domain {
    #[default]
    Ntt,
    Coefficients,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Type {
    pub basis: Basis,
    pub domain: Domain,
    pub spread: Spread,
}

#[derive(Clone, Debug)]
pub struct Module {
    /// The functions, callees first. The last is the program, which takes and returns each ciphertext's polynomials.
    pub functions: Vec<Function>,
    /// The parameters, with KLSS's auxiliary primes at the end of the list.
    pub parameters: Parameters,
    pub keys: Vec<KeySpec>,
    pub klss: Vec<KlssKey>,
    pub sites: Vec<String>,
    pub devices: usize,
    /// The number of devices in a team.
    pub team: usize,
}

impl Module {
    pub fn auxiliary(&self) -> Basis {
        self.klss.iter().map(|key| key.auxiliary).collect()
    }
}

/// Whether NCCL itself can add so many terms over a team: each device must have one, and the sum must fit a word.
pub(crate) fn sums_in_nccl(terms: usize, team: Spread) -> bool {
    terms == team.devices().len() && terms <= MAX_SUMMANDS
}
