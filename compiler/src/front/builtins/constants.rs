//! Functions that make constants.

use std::sync::Arc;

use cer_bundle::clear::Tensor;
use cer_bundle::data;

use super::{Call, Elaborator, Operand, Result};

pub fn load(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let path = e.module().folder.join(&*e.string(&call[0], "a file name")?);
    let name = call.given(1).map(|name| e.string(name, "a tensor's name")).transpose()?;
    let key = (path, name.map(|name| name.to_string()));
    if let Some(known) = e.loaded.get(&key) {
        return Ok(Operand::Const(known.clone()));
    }
    let tensor = data::read_file(&key.0, key.1.as_deref()).map_err(|error| e.error(call.span, error.to_string()))?;
    let tensor = Arc::new(tensor);
    e.loaded.insert(key, tensor.clone());
    Ok(Operand::Const(tensor))
}

pub fn full(e: &mut Elaborator, call: &Call, value: f64) -> Result<Operand> {
    let shape = e.dims(&call[0], 0)?;
    e.writer(call.span).generate(&shape, |_| value)
}

pub fn eye(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let n = e.size(&call[0], 0, "a length")?;
    e.writer(call.span).generate(&[n, n], |at| f64::from(at.is_multiple_of(n + 1)))
}

pub fn arange(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let n = e.size(&call[0], 0, "a length")?;
    e.writer(call.span).generate(&[n], |at| at as f64)
}

pub fn shape(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let x = e.tensor(&call[0])?;
    Ok(Tensor::vector(e.shape(&x).into_iter().map(|len| len as f64).collect()).into())
}
