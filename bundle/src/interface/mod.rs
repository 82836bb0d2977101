//! `client.json`: all that a client needs, and no weight.

mod guard;
mod label;
mod promise;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::bootstrap::sparse_secure_bits;
use crate::clear::{Tensor, shape};
use crate::data::{Columns, check_columns};
use crate::{Basis, Domain, KeyKind, KeySpec, Layout, Level, Parameters, Scale, require, secure_bits};
pub use guard::{Guard, Premise};
pub use label::LabelSpec;
pub use promise::Promise;

/// A name from another party's file, which messages and reports will show.
pub(crate) fn printable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    if name.contains(char::is_control) { Err(D::Error::custom("a name has a control character")) } else { Ok(name) }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClientSpec {
    pub parameters: Parameters,
    /// The windows of the inputs and one special prime, which encryption divides out with most of its noise.
    pub public_key: Basis,
    pub keys: Vec<KeySpec>,
    pub inputs: Vec<InputSpec>,
    pub public_inputs: Vec<PublicSpec>,
    #[serde(default, skip_serializing_if = "Columns::is_empty")]
    pub columns: Columns,
    pub outputs: Vec<OutputSpec>,
    /// They follow the outputs, and take no ciphertext.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<LabelSpec>,
    #[serde(default)]
    pub promise: Promise,
    /// Whether the keys and the inputs are for any program. An input may then have fewer rows than it says, and each
    /// result describes its own outputs. The client that makes the keys has none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub general: bool,
}

/// How a tensor lies in its ciphertexts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Encoding {
    pub layout: Layout,
    pub level: Level,
    pub scale: Scale,
    /// Whether each element is first multiplied by its [gain](Domain::gains). Small ones then keep as many digits as large.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub equalised: bool,
}

impl Encoding {
    pub fn new(layout: Layout, level: Level, scale: Scale) -> Self {
        Self { layout, level, scale, equalised: false }
    }
}

/// What a ciphertext records of its tensor. It must equal what its reader expects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorSpec {
    #[serde(deserialize_with = "printable")]
    pub name: String,
    pub shape: Vec<usize>,
    pub range: Domain,
    pub encoding: Encoding,
}

pub type InputSpec = TensorSpec;

impl TensorSpec {
    /// An input of a general client, with so many places on its first axis.
    pub fn with_rows(&self, rows: usize, slots: usize) -> Self {
        let mut own = self.clone();
        own.shape.iter_mut().take(1).for_each(|len| *len = rows);
        own.encoding.layout = Layout::by_columns(&own.shape, slots);
        own
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublicSpec {
    #[serde(deserialize_with = "printable")]
    pub name: String,
    pub shape: Vec<usize>,
    pub range: Domain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputSpec {
    /// Its range is plus or minus one power of two, which says little of the weights.
    pub tensor: TensorSpec,
    pub within: f64,
    /// Whether every slot that holds no element is zero, within as much.
    pub zero_padded: bool,
    /// The secret input that it can be fed back as.
    pub like: Option<String>,
}

impl OutputSpec {
    /// Why the value cannot be this output's, if it is out of range.
    pub fn excess(&self, value: &Tensor) -> Option<String> {
        let TensorSpec { shape, range, .. } = &self.tensor;
        let mut elements = value.data().iter().zip(range.lo.stretched(shape).zip(range.hi.stretched(shape)));
        let (_, (lo, hi)) = elements.find(|(x, (lo, hi))| !(lo - self.within..=hi + self.within).contains(x))?;
        Some(format!("it lies outside {lo:?} .. {hi:?}, which its promise does not allow"))
    }
}

impl ClientSpec {
    /// Whether it was planned at a nominal precision, so that no `within` is promised.
    pub fn is_nominal(&self) -> bool {
        self.promise == Promise::None
    }

    fn tensors(&self) -> impl Iterator<Item = &TensorSpec> {
        self.inputs.iter().chain(self.outputs.iter().map(|output| &output.tensor))
    }

    /// The name and the shape of each output and each label.
    pub fn output_shapes(&self) -> impl Iterator<Item = (&str, &[usize])> {
        let outputs = self.outputs.iter().map(|output| (&*output.tensor.name, &*output.tensor.shape));
        outputs.chain(self.labels.iter().map(|label| (&*label.name, &*label.shape)))
    }

    /// The samples in a group, which share their ciphertexts and their run.
    pub fn group_size(&self) -> usize {
        self.tensors().next().map_or(1, |tensor| tensor.encoding.layout.group_size())
    }

    /// Those of every layout.
    pub fn lanes(&self) -> usize {
        self.tensors().next().map_or(1, |tensor| tensor.encoding.layout.lanes)
    }

    /// The samples of each group, out of so many.
    pub fn groups(&self, samples: usize) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        let size = self.group_size();
        (0..samples).step_by(size).map(move |first| first..samples.min(first + size))
    }

    /// The bits in the largest modulus that anything is encrypted under.
    pub fn log_pq(&self) -> f64 {
        let bases = self.keys.iter().map(KeySpec::basis).chain([self.public_key]);
        bases.map(|basis| self.parameters.bits(basis)).fold(0.0, f64::max)
    }

    /// Of the evaluation keys, as the kernels read them. A file holds half of that.
    pub fn key_bytes(&self) -> u64 {
        self.keys.iter().map(|key| 4 * (key.limbs() * self.parameters.n()) as u64).sum()
    }

    /// Whether the parameters keep 128-bit security.
    pub fn is_secure(&self) -> bool {
        let parameters = &self.parameters;
        let sparse = |key: &&KeySpec| key.kind == KeyKind::ToSparse;
        let is_tiny = |key: &KeySpec| parameters.bits(key.basis()) <= sparse_secure_bits(parameters.log_n);
        self.log_pq() <= secure_bits(parameters.log_n) && self.keys.iter().filter(sparse).all(is_tiny)
    }

    pub fn check(&self) -> Result<(), String> {
        let parameters = &self.parameters;
        parameters.check()?;
        let chain = Basis::range(0..parameters.primes.len()) - parameters.special;
        let extension = self.public_key - chain;
        require(extension.len() == 1 && parameters.special.covers(extension), "the public key's basis is wrong")?;
        for key in &self.keys {
            let primes: usize = key.digits.iter().map(|digit| digit.len()).sum();
            let digits = key.digits.iter().all(|&digit| !digit.is_empty() && chain.covers(digit));
            let special = !key.special.is_empty() && parameters.special.covers(key.special);
            require(primes > 0 && digits && special, "a key's basis is wrong")?;
            require(primes + key.special.len() == key.basis().len(), "a key's digits overlap")?;
            if let KeyKind::Galois(element) | KeyKind::FromSparse(element) = key.kind {
                require(element % 2 == 1 && element < 2 << parameters.log_n, "a key's automorphism is not one")?;
            }
        }
        for TensorSpec { name, shape, range, encoding } in self.tensors() {
            let elements = shape::checked_len(shape)?;
            let layout = &encoding.layout;
            let is_shared_alike = layout.lanes == self.lanes() && layout.group_size() == self.group_size();
            let placed = layout.is_valid(parameters.slots(), elements) && is_shared_alike;
            let scaled = encoding.level.index() < parameters.levels.len() && encoding.scale.0.is_normal();
            require(range.fits(shape) && placed && scaled, &format!("the encoding of `{name}` is wrong"))?;
        }
        require(self.public_inputs.is_empty() || self.group_size() == self.lanes(), "twins cannot have public inputs")?;
        let inputs: HashMap<_, _> = self.inputs.iter().map(|input| (&input.name, input)).collect();
        let names: HashSet<_> =
            inputs.keys().copied().chain(self.public_inputs.iter().map(|input| &input.name)).collect();
        require(names.len() == self.inputs.len() + self.public_inputs.len(), "two inputs have one name")?;
        let names: HashSet<_> = self.output_shapes().map(|(name, _)| name).collect();
        require(names.len() == self.outputs.len() + self.labels.len(), "two outputs have one name")?;
        self.labels.iter().try_for_each(|label| label.check(&self.outputs))?;
        require(self.outputs.iter().all(|output| !output.tensor.encoding.equalised), "an output has gains")?;
        let is_by_rows = |input: &InputSpec| input.range.fits(input.shape.get(1..).unwrap_or_default());
        require(!self.general || self.lanes() == 1 && self.inputs.iter().all(is_by_rows), "a table's rows differ")?;
        require(self.outputs.iter().all(|output| output.within > 0.0), "an output's `within` is not positive")?;
        let twin = |OutputSpec { tensor, .. }: &OutputSpec, name: &String| {
            inputs.get(name).is_some_and(|input| (&input.shape, &input.encoding) == (&tensor.shape, &tensor.encoding))
        };
        let alike = self.outputs.iter().all(|output| output.like.iter().all(|name| twin(output, name)));
        require(alike, "an output is not like its input")?;
        let covered = |input: &InputSpec| self.public_key.covers(parameters.window(input.encoding.level));
        require(self.inputs.iter().all(covered), "the public key does not cover an input")?;
        for PublicSpec { name, shape, range } in &self.public_inputs {
            require(shape::checked_len(shape)? > 0 && range.fits(shape), &format!("the range of `{name}` is wrong"))?;
        }
        let shapes = self.inputs.iter().map(|input| (&input.name, &input.shape));
        let shapes: HashMap<_, _> =
            shapes.chain(self.public_inputs.iter().map(|input| (&input.name, &input.shape))).collect();
        for (input, names) in &self.columns {
            check_columns(names, shapes.get(input).ok_or("there are columns of an input that does not exist")?)?;
        }
        Ok(())
    }
}
