//! Data files as people and programs save them, and damaged ones.

use std::fs;
use std::path::Path;

use cer_bundle::clear::Tensor;
use cer_bundle::data::{check_writable_format, encode, fit, read};

/// Reads `spec`, whose file holds `bytes`.
fn load(spec: &str, bytes: impl AsRef<[u8]>) -> Result<Tensor, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(spec.split(':').next().unwrap()), bytes).unwrap();
    read(folder.path().join(spec).to_str().unwrap()).map_err(|error| error.to_string())
}

fn json(text: &str) -> Tensor {
    read(text).unwrap()
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x02\x00", &(header.len() as u32).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn safetensors() -> Vec<u8> {
    let header = r#"{"__metadata__": {"format": "pt"}, "m.half": {"dtype": "F16", "shape": [1], "data_offsets": [0, 2]},
                     "m.brain": {"dtype": "BF16", "shape": [2], "data_offsets": [2, 6]}}"#;
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &[0, 0x3e, 0x80, 0x3f, 0x20, 0xc0]].concat()
}

#[test]
fn binary_types_and_orders() {
    for (descr, bytes, value) in [
        ("|b1", &[1][..], 1.0),
        ("|u1", &[200], 200.0),
        ("|i1", &[200], -56.0),
        (">i2", &[0xff, 0xfe], -2.0),
        ("<u8", &[0xff; 8], 2f64.powi(64)),
        ("<i8", &[0xff; 8], -1.0),
        ("<f2", &[0, 0x3e], 1.5),
        (">f4", &0.75f32.to_be_bytes(), 0.75),
        ("<f16", &[0, 0, 0, 0, 0, 0, 0, 0xa0, 0, 0xc0, 9, 9, 9, 9, 9, 9], -2.5),
    ] {
        assert_eq!(load("a.npy", npy(descr, "False", "", bytes)), Ok(Tensor::scalar(value)), "{descr}");
    }
    assert_eq!(load("a.NPY", npy("|u1", "True", "2, 3", &[1, 4, 2, 5, 3, 6])), Ok(json("[[1, 2, 3], [4, 5, 6]]")));
    assert_eq!(load("a.safetensors:m.half", safetensors()), Ok(json("[1.5]")));
    assert_eq!(load("a.safetensors:m.brain", safetensors()), Ok(json("[1, -2.5]")));
}

#[test]
fn tables_as_people_save_them() {
    let expected = Ok(json("[[1234.5, -2], [0.25, 4]]"));
    for (spec, text) in [
        ("t.csv", "1234.5,-2\n.25,4e0"),
        ("t.csv", "\u{feff}Report, of 2024\r\n\r\na,b\r\n 1234.5 , \"-2\" \r\n,\r\n0.25,+4,\r\n"),
        ("t.csv", "sep=;\ra;b\r1.234,5;\u{2212}2\r0,25;4"),
        ("t.csv", "a,b\n\"1,234.5\",-2\n0.25,4"),
        ("t.csv", "1.2345e+03  -2\n0.25 4"),
        ("t.tsv", "a\tb\n1 234,5\t-2\n2,5E-1\t4"),
        ("t.csv:b,a", "name,A ,B\n\"x, y\",-2,1234.5\nz,4,0.25"),
        ("t.csv:2023..2024", "Sales\nid,2023,2024,note\nx,1234.5,-2,\nz,0.25,4,late"),
    ] {
        assert_eq!(load(spec, text), expected, "{text:?}");
    }
    let text = "größe;b\n1234,5;-2\n0,25;4";
    let utf16: Vec<u8> = "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let latin: Vec<u8> = text.chars().map(|c| c as u8).collect();
    for bytes in [&utf16, &utf16[2..], &latin] {
        assert_eq!(load("t.csv:Größe,b", bytes), expected);
    }
    assert_eq!(load("t.csv", "a\n1\n2\n"), Ok(json("[1, 2]")));
    assert_eq!(load("t.csv", "1,2\n"), Ok(json("[1, 2]")));
}

#[test]
fn refusals_name_the_place_and_the_cause() {
    for (spec, text, words) in [
        ("t.csv", "a,b\n\n1,2\n\n,4", "t.csv: row 5, column 1 (`a`): this cell is empty"),
        ("t.csv", "1,2\n3", "row 2, column 2"),
        ("t.csv", "1,2\n3,4,5", "row 2, column 3"),
        ("t.csv", "NaN,NaN\n3,4", "row 1, column 1"),
        ("t.csv", "1,x\n3,4", "row 1, column 2"),
        ("t.csv", "1.2.3\n4", "row 1, column 1"),
        ("t.csv", "a\n1\n\"\"\n2", "row 3, column 1"),
        ("t.csv", "a;b\n1,234;5", "could be 1234 or 1.234"),
        ("t.csv", "a;b\n1,5;2.5", "decimal mark"),
        ("t.csv", "a\n1,5\n2,5", "decimal commas"),
        ("t.csv", "a,b\n1,5,2,5", "row 2, column 3"),
        ("t.csv", "a,b\n", "no numbers"),
        ("t.csv:c", "a,b\n1,2", "no column `c`"),
        ("t.csv:a", "a,a\n1,2", "several columns"),
        ("t.json", "[[1, 2], [3]]", "ragged: element [1]"),
        ("t.json", "[1, null]", "element [1] is `null`"),
        ("t.json", "[1,\nNaN]", "line 2"),
        ("t.json", r#"{"a": 1, "b": 2}"#, "it has `a`, `b`"),
        ("t.txt", "1", "must be in a .npy"),
    ] {
        let said = load(spec, text).unwrap_err();
        assert!(said.contains(words), "{text:?}: {said}");
    }
    for (bytes, words) in [
        (npy("<f4", "False", "1,", &f32::NAN.to_le_bytes()), "element [0] is NaN"),
        (npy("<f8", "False", "100000000,", &[0; 8]), "cut short"),
        (npy("<f8", "False", "4294967296, 4294967296, 4", &[]), "may have"),
        (npy("<c8", "False", "", &[0; 8]), "not an integer"),
    ] {
        let said = load("a.npy", bytes).unwrap_err();
        assert!(said.contains(words), "{said}");
    }
    assert!(read("inf").is_err() && read("[1, 2").is_err());
}

#[test]
fn results_read_back_exactly() {
    let matrix = json("[[0.1, -2e-300], [3, 1e22]]");
    let outputs = [("y".to_owned(), matrix.clone()), ("z".to_owned(), json("7"))];
    for name in ["r.npy", "r.npz", "r.csv", "r.tsv", "r.json"] {
        assert_eq!(load(name, encode(Path::new(name), &outputs[..1]).unwrap()), Ok(matrix.clone()), "{name}");
    }
    for name in ["r.npz", "r.json"] {
        assert_eq!(load(&format!("{name}:z"), encode(Path::new(name), &outputs).unwrap()), Ok(json("7")), "{name}");
    }
    assert!(check_writable_format(Path::new("r.csv"), 2).is_err() && check_writable_format(Path::new("r"), 1).is_err());
}

#[test]
fn cut_files_are_refused_and_flipped_bits_never_panic() {
    let outputs = [("y".to_owned(), json("[1, 2]"))];
    let written = |name| encode(Path::new(name), &outputs).unwrap();
    for (spec, bytes) in
        [("a.npy", written("a.npy")), ("a.npz", written("a.npz")), ("a.safetensors:m.brain", safetensors())]
    {
        for at in 0..bytes.len() {
            assert!(load(spec, &bytes[..at]).is_err(), "{spec} cut at {at}");
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << (at % 8);
            // Only the archive has a checksum.
            assert!(load(spec, flipped).ok().is_none_or(|got| spec != "a.npz" || got == outputs[0].1), "flip at {at}");
        }
    }
}

#[test]
fn the_sample_rule_comes_before_axes_of_length_one() {
    let fitted = |from: &[usize], declared: &[usize]| {
        let samples = fit(Tensor::full(from, 1.0), declared).ok()?;
        assert!(samples.tensors.iter().all(|tensor| tensor.shape() == declared));
        Some((samples.tensors.len(), samples.has_axis))
    };
    assert_eq!(fitted(&[3], &[3]), Some((1, false)));
    assert_eq!(fitted(&[1, 3], &[3]), Some((1, true)));
    assert_eq!(fitted(&[3, 1], &[3]), Some((1, false)));
    assert_eq!(fitted(&[5], &[]), Some((5, true)));
    assert_eq!(fitted(&[5, 2, 2], &[1, 2, 2]), Some((5, true)));
    assert_eq!(fitted(&[3, 2], &[2, 3]), None);
    assert_eq!(fitted(&[0, 3], &[3]), None);
}
