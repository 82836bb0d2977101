use std::fmt;
use std::sync::Arc;

use cer_bundle::files::{CiphertextHeader, CiphertextReader, CiphertextWriter, Owner, Source, refuse};
use cer_bundle::{Domain, Level, TensorSpec};
use cer_runtime::Polynomials;

use super::Context;
use crate::{Error, Result};

/// In a file, of a complex ciphertext. A real one has the name of its context's input.
const COMPLEX: &str = "complex slots";

/// Encrypted slots. Its levels, its bound and whether it is real are public. Cloning it is cheap.
#[derive(Clone)]
pub struct Ciphertext {
    pub(super) context: Context,
    pub(super) owner: Owner,
    pub(super) level: Level,
    /// Finite, and not negative.
    pub(super) bound: f64,
    pub(super) is_real: bool,
    pub(super) words: Arc<Polynomials>,
}

impl Ciphertext {
    /// The products in a row that it can still take.
    pub fn levels(&self) -> usize {
        self.level.index() - self.context.singles.floor().index()
    }

    /// Whether only real values went into it.
    pub fn is_real(&self) -> bool {
        self.is_real
    }

    /// The largest size that a slot can have, by what was done to it: the context's bound for a fresh one, the sum of the
    /// bounds for a sum, and their product for a product.
    pub fn bound(&self) -> f64 {
        self.bound
    }

    /// The same slots, on your word that none is larger in size than `bound`. If that is false, a bootstrap of it gives
    /// wrong values, and nothing can tell.
    pub fn assume(&self, bound: f64) -> Result<Self> {
        match bound >= 0.0 {
            true => Ok(Self { bound: bound.min(self.bound), ..self.clone() }),
            false => Err(Error::refused(format!("a bound is a number that is not negative, not {bound:?}"))),
        }
    }

    /// The bytes of a `.ct` file.
    ///
    /// # Panics
    /// If it is only in the memory of a GPU that has since failed.
    pub fn to_bytes(&self) -> Vec<u8> {
        let tensor = tensor(&self.context, self.level, self.bound, self.is_real);
        let mut bytes = Vec::new();
        let header = CiphertextHeader::new(self.owner.clone(), vec![(tensor, None)]);
        let words = self.words.words().unwrap_or_else(|error| panic!("the ciphertext is lost with its GPU: {error}"));
        let parameters = &self.context.client.spec.parameters;
        let written =
            CiphertextWriter::new(&mut bytes, &header, parameters).and_then(|mut file| file.push(self.level, words));
        written.expect("a vector takes any bytes");
        bytes
    }

    /// Refuses the bytes of any other context's ciphertext.
    pub fn from_bytes(context: &Context, bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::read(context, &Source::memory("<ciphertext>", bytes.into())).map_err(Error::of)
    }

    fn read(context: &Context, source: &Source) -> Result<Self, cer_bundle::Error> {
        let mut file = CiphertextReader::open(source, &context.client.spec)?;
        let foreign = || refuse(source.path(), "it is not one ciphertext of this context");
        let [(found, None)] = &file.header.tensors[..] else { return Err(foreign()) };
        let level = found.encoding.level;
        let bound = found.range.hi.max();
        let is_real = found.name != COMPLEX;
        let is_sound = bound >= 0.0 && context.singles.levels().any(|own| own == level);
        if !is_sound || *found != tensor(context, level, bound, is_real) {
            return Err(foreign());
        }
        let words = Arc::new(file.read(&context.client.spec, 0, 0)?.into());
        Ok(Self { context: context.clone(), owner: file.header.owner, level, bound, is_real, words })
    }
}

fn tensor(context: &Context, level: Level, bound: f64, is_real: bool) -> TensorSpec {
    let real = context.singles.tensor(level);
    let range = Domain::around(bound);
    TensorSpec { name: if is_real { real.name } else { COMPLEX.into() }, range, ..real }
}

impl fmt::Debug for Ciphertext {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.is_real { "real" } else { "complex" };
        write!(f, "Ciphertext({} {kind} slots, levels {}, bound {:?})", self.context.slots(), self.levels(), self.bound)
    }
}
