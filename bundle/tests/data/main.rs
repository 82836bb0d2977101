//! Data files as people and programs save them, and damaged ones.

mod tables;

use std::fs;
use std::io::{Seek, Write};
use std::path::Path;

use cer_bundle::clear::Tensor;
use cer_bundle::data::{Data, Wanted, check_writable_format, encode, fit, read, read_file};

/// Reads `spec`, whose file holds `bytes`. The same file in memory must be read alike.
fn load(spec: &str, bytes: impl AsRef<[u8]>) -> Result<Tensor, String> {
    let folder = tempfile::tempdir().unwrap();
    let (name, part) = spec.split_once(':').map_or((spec, None), |(name, part)| (name, Some(part.into())));
    let path = folder.path().join(name);
    fs::write(&path, &bytes).unwrap();
    let from_disk = read(folder.path().join(spec).to_str().unwrap()).map_err(|error| error.to_string());
    let held = Data::File { name: path.display().to_string(), part, bytes: bytes.as_ref().into() };
    assert_eq!(held.read(Wanted::default()).map(|(tensor, _)| tensor), from_disk);
    from_disk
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
    // Left-overs in the padding make this zero look like Arm's one.
    let padded = [0x3fff_u128 << 112, 0x3fff << 112 | 0x4000 << 64 | 1 << 63].map(u128::to_le_bytes);
    assert_eq!(load("a.npy", npy("<f16", "False", "2,", &padded.concat())), Ok(json("[0, 2]")));
    assert_eq!(load("a.NPY", npy("|u1", "True", "2, 3", &[1, 4, 2, 5, 3, 6])), Ok(json("[[1, 2, 3], [4, 5, 6]]")));
    assert_eq!(load("a.npy", npy("|u1", "False", "1L, 2L", &[1, 2])), Ok(json("[[1, 2]]")));
    assert_eq!(load("a.safetensors:m.half", safetensors()), Ok(json("[1.5]")));
    assert_eq!(load("a.safetensors:m.brain", safetensors()), Ok(json("[1, -2.5]")));
}

/// The other tensor is a hole in the file, and larger than any that could be read.
#[test]
fn one_tensor_of_a_huge_file_is_read_alone() {
    let hole = 16u64 << 30;
    let header = serde_json::json!({
        "huge": {"dtype": "U8", "shape": [hole], "data_offsets": [0, hole]},
        "last": {"dtype": "I8", "shape": [2], "data_offsets": [hole, hole + 2]},
    });
    let header = header.to_string();
    let mut file = tempfile::NamedTempFile::with_suffix(".safetensors").unwrap();
    file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
    file.seek_relative(hole as i64).and_then(|()| file.write_all(&[3, 255])).unwrap();
    assert_eq!(read_file(file.path(), Some("last")), Ok(json("[3, -1]")));
    assert!(read_file(file.path(), Some("huge")).unwrap_err().cause.contains("may have"));
}

#[test]
fn refusals_name_the_place_and_the_cause() {
    for (spec, text, words) in [
        ("t.json", "[[1, 2], [3]]", "ragged: element [1]"),
        ("t.json", "[1, null]", "element [1] is `null`"),
        ("t.json", "[1,\nNaN]", "line 2, column 1: `NaN` is not a finite number"),
        ("t.json", "[-Infinity]", "`Infinity` is not"),
        ("t.json", "[1,]", "not valid JSON"),
        ("t.json", r#"{"a": 1, "b": 2}"#, "it has `a`, `b`"),
        ("t.doc", "1", "must be in a .npy"),
    ] {
        let said = load(spec, text).unwrap_err();
        assert!(said.contains(words), "{text:?}: {said}");
    }
    for (bytes, words) in [
        (npy("<f4", "False", "1,", &f32::NAN.to_le_bytes()), "element [0] is NaN"),
        (npy("<f8", "False", "100000000,", &[0; 8]), "cut short"),
        (npy("<f8", "False", "4294967296, 4294967296, 4", &[]), "may have"),
        (npy("<c8", "False", "", &[1; 8]), "has an imaginary part"),
        (npy("<U2", "False", "", &[0; 8]), "not an integer"),
        (npy("<f16", "False", "", &(0x3fff_u128 << 112).to_le_bytes()), "may not be x86's"),
        (npy("<f4", "False", "5001,", &[&[0; 20000][..], &f32::INFINITY.to_le_bytes()].concat()), "[5000] is inf"),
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
