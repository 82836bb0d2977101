//! `cer import`. Models are made with the `onnx` package, so the cases are in Python.

use std::fs;

use crate::harness::{CER, python};

#[test]
fn models_agree_with_onnxruntime_or_are_refused() {
    python(&["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/onnx"]);
}

#[test]
fn onnxs_own_node_tests_give_the_count_in_the_manual() {
    let manual = fs::read_to_string(cer_tests::root().join("docs/import.md")).unwrap();
    let count = python(&["tools/onnx-conformance", CER]);
    assert!(manual.contains(count.trim()), "docs/import.md does not say: {count}");
}
