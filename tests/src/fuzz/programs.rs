//! Source text and ONNX models.

use cer_bundle::clear::Tensor;
use cer_compiler::front::elaborate_text;
use cer_compiler::tensor::{self, Program};
use cer_onnx::{Model, Range, Settings, import};

use super::{files, scratch};
use crate::random_program::random_program;

/// A program with more elements in all its values is only read.
const MOST_ELEMENTS: usize = 1 << 16;

pub fn sources() -> Vec<Vec<u8>> {
    let written = ["examples", "tests/programs"].into_iter().flat_map(files);
    let programs = written.filter(|(path, _)| path.extension().is_some_and(|extension| extension == "cer"));
    programs.map(|(_, bytes)| bytes).chain((0..20).map(|seed| random_program(seed).into_bytes())).collect()
}

/// The text gets no further than the grammar if it might name a file outside its own empty folder.
pub fn source(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let code = || text.lines().filter(|line| !line.starts_with('#'));
    if code().any(|line| line.contains('"')) && code().any(|line| line.contains('/')) {
        return cer_grammar::parse(&cer_grammar::normalize(&text)).is_ok();
    }
    let program = elaborate_text(&scratch("fuzz.cer").to_string_lossy(), &text, &[]);
    program.map(|program| analyse(&program)).map_err(|refusal| refusal.to_string()).is_ok()
}

fn analyse(program: &Program) {
    tensor::verify(program).unwrap();
    if program.nodes.iter().map(|node| node.shape.iter().product::<usize>()).sum::<usize>() <= MOST_ELEMENTS {
        let inputs: Vec<Tensor> = program.inputs.iter().map(|input| input.hi.broadcast_to(&input.shape)).collect();
        tensor::interpret(program, &inputs);
        _ = tensor::ranges(program).map_err(|refusal| refusal.to_string());
    }
}

pub fn models() -> Vec<Vec<u8>> {
    files("tests/fuzz/onnx").into_iter().map(|(_, bytes)| bytes).collect()
}

/// No text of a model's may break the syntax of its program.
pub fn onnx(input: &[u8]) -> bool {
    let ranges = vec![Range { input: None, lo: 0.0, hi: 1.0 }];
    let settings = Settings { ranges, weights_file: "model.safetensors".into(), ..Settings::default() };
    let Ok(imported) = import(Model::Bytes(input), &settings) else { return false };
    if let Err(error) = cer_grammar::parse(&imported.source) {
        panic!("{}, in:\n{}", error.message, imported.source);
    }
    true
}
