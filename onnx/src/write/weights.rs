//! The file of weights.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use cer_bundle::clear::Tensor;
use safetensors::{Dtype, View};

use super::Names;

/// A longer name keeps its end.
const LONGEST: usize = 120;

#[derive(Default)]
pub struct Weights {
    tensors: Vec<(String, Arc<Tensor>)>,
    /// Places in `tensors`, by a hash of the values.
    places: HashMap<u64, usize>,
    names: Names,
}

impl PartialEq for Weights {
    fn eq(&self, other: &Self) -> bool {
        self.tensors == other.tensors
    }
}

/// Exporters number the constants that they compute, and such a name says nothing.
fn is_telling(name: &str) -> bool {
    let numbered =
        ["onnx::", "val_", "const_fold_opt", "_v_", "_", "Reshape__"].iter().any(|prefix| name.starts_with(prefix));
    !numbered && name.bytes().any(|c| c.is_ascii_alphabetic())
}

impl Weights {
    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    /// The tensor's name in the file: the model's, or else `title`. Equal tensors are stored once.
    pub fn add(&mut self, tensor: Arc<Tensor>, name: Option<&str>, title: &str) -> &str {
        let words = tensor.shape().iter().map(|&len| len as u64).chain(tensor.data().iter().map(|x| x.to_bits()));
        let hash = words.fold(1u64, |hash, word| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29));
        if self.places.get(&hash).is_none_or(|&at| self.tensors[at].1 != tensor) {
            let name = name.filter(|name| is_telling(name)).unwrap_or(title).trim_end_matches(":0");
            let name = name
                .trim_end_matches("/ReadVariableOp")
                .replace(|c: char| !c.is_ascii_alphanumeric() && !"./-".contains(c), "_");
            self.places.insert(hash, self.tensors.len());
            self.tensors.push((self.names.unique(&name[name.len().saturating_sub(LONGEST)..]), tensor));
        }
        &self.tensors[self.places[&hash]].0
    }

    /// As a `.safetensors` file.
    pub fn into_bytes(self) -> Result<Vec<u8>, String> {
        Self::file(self.tensors)
    }

    pub fn file(tensors: impl IntoIterator<Item = (String, Arc<Tensor>)>) -> Result<Vec<u8>, String> {
        let stored = tensors.into_iter().map(|(name, tensor)| {
            let is_single = tensor.data().iter().all(|&x| f64::from(x as f32) == x);
            (name, Stored { tensor, is_single })
        });
        safetensors::serialize(stored, None).map_err(|error| format!("its weights cannot be stored: {error}"))
    }
}

/// In float32 where that loses nothing.
struct Stored {
    tensor: Arc<Tensor>,
    is_single: bool,
}

impl View for Stored {
    fn dtype(&self) -> Dtype {
        if self.is_single { Dtype::F32 } else { Dtype::F64 }
    }

    fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let values = self.tensor.data().iter();
        match self.is_single {
            true => values.flat_map(|&x| (x as f32).to_le_bytes()).collect(),
            false => values.flat_map(|x| x.to_le_bytes()).collect(),
        }
    }

    fn data_len(&self) -> usize {
        self.tensor.len() * self.dtype().bitsize() / 8
    }
}
