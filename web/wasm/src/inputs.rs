//! A user's data, in the forms that JavaScript has.

use cer_bundle::clear::Tensor;
use cer_steps::inputs::{self, Data};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
#[derive(Default)]
pub struct Inputs(inputs::Inputs);

#[wasm_bindgen]
impl Inputs {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn file(&mut self, input: String, name: String, part: Option<String>, bytes: Vec<u8>) {
        self.0.named.push((input, Data::File { name, part, bytes: bytes.into() }));
    }

    pub fn json(&mut self, input: String, text: String) {
        self.0.named.push((input, Data::Json(text)));
    }

    pub fn tensor(&mut self, input: String, shape: Vec<usize>, data: Vec<f64>) -> Result<(), String> {
        let tensor = Tensor::try_new(shape, data).map_err(|cause| format!("input `{input}`: {cause}"))?;
        self.0.named.push((input, Data::Frame(tensor.into())));
        Ok(())
    }
}

impl From<Inputs> for inputs::Inputs {
    fn from(own: Inputs) -> Self {
        own.0
    }
}
