//! Files that were harmed on their way, and results that are intact but wrong.

use cer_tests::forge::{Container, records};

use crate::harness::{DECRYPT, Desk, ENCRYPT, RUN, SHOP};

/// Each binary file, with a command that reads all of it.
const READERS: [(&str, &str); 6] = [
    ("bundle/plan.bin", RUN),
    ("keys/secret.key", DECRYPT),
    ("keys/public.key", ENCRYPT),
    ("keys/eval.keys", RUN),
    ("query.ct", RUN),
    ("result.ct", DECRYPT),
];

/// Every binary file must be refused, by name, once `harm` has changed it.
fn assert_noticed(desk: &Desk, cause: &str, harm: impl Fn(&mut Vec<u8>)) {
    for (file, line) in READERS {
        let intact = desk.read(file);
        let mut bytes = intact.clone();
        harm(&mut bytes);
        desk.write(file, bytes);
        desk.refuses(line, &[file, cause]);
        desk.refuses(&format!("inspect {file}"), &[file, cause]);
        desk.write(file, intact);
    }
}

#[test]
fn a_file_of_the_wrong_length_is_refused() {
    let desk = Desk::with_result();
    assert_noticed(&desk, "it is not", Vec::clear);
    assert_noticed(&desk, "ends too soon", |bytes| bytes.truncate(10));
    assert_noticed(&desk, "ends too soon", |bytes| bytes.truncate(bytes.len() - 1));
    assert_noticed(&desk, "ends too soon", |bytes| bytes.truncate(records(bytes).pop().unwrap().start));
    assert_noticed(&desk, "after its last record", |bytes| bytes.push(b'\n'));
}

#[test]
fn a_flipped_bit_is_refused() {
    let desk = Desk::with_result();
    assert_noticed(&desk, "it is not", |bytes| bytes[1] ^= 1);
    // The top bits of the count of records and of the header's length.
    assert_noticed(&desk, "damaged", |bytes| bytes[19] ^= 0x80);
    assert_noticed(&desk, "damaged", |bytes| bytes[27] ^= 0x80);
    assert_noticed(&desk, "record 0 fails its checksum", |bytes| bytes[40] ^= 1);
    assert_noticed(&desk, "fails its checksum", |bytes| *bytes.iter_mut().nth_back(20).unwrap() ^= 1);
}

#[test]
fn a_newer_format_is_refused() {
    let desk = Desk::with_result();
    assert_noticed(&desk, "use a newer cer", |bytes| bytes[9] = 1);
    desk.write("newer.json", desk.text("bundle/client.json").replace("\"version\": ", "\"version\": 9"));
    desk.refuses("keygen newer.json -o other", &["newer.json", "use a newer cer"]);
}

#[test]
fn records_cannot_change_places() {
    let desk = Desk::with_program(SHOP);
    desk.ok("compile program.cer -o bundle --batch 1");
    desk.ok("keygen bundle -o keys");
    desk.ok(&ENCRYPT.replace("[1,2,4]", "[[1,2,4],[4,2,1]]"));
    let mut bytes = desk.read("query.ct");
    // The two samples of `price`, with `amount` between them.
    let [_, first, _, second] = records(&bytes).try_into().unwrap();
    let (front, back) = bytes.split_at_mut(second.start);
    front[first].swap_with_slice(back);
    desk.write("query.ct", bytes);
    desk.refuses(RUN, &["query.ct", "fails its checksum"]);
}

#[test]
fn two_files_with_one_header_cannot_be_spliced() {
    let desk = Desk::with_result();
    let first = desk.read("query.ct");
    desk.ok(&ENCRYPT.replace("[1,2,4]", "[4,2,1]"));
    let seam = records(&first)[1].end;
    desk.write("query.ct", [&first[..seam], &desk.read("query.ct")[seam..]].concat());
    desk.refuses(RUN, &["query.ct", "fails its checksum"]);
}

#[test]
fn a_folder_or_a_device_is_no_file() {
    let desk = Desk::with_result();
    desk.refuses(&RUN.replace("keys/eval.keys", "keys"), &["keys: it is a folder"]);
    desk.refuses("keygen /dev/zero -o other", &["/dev/zero: it is not an ordinary file"]);
}

#[test]
fn the_text_files_of_a_bundle_are_checked() {
    let desk = Desk::with_result();
    let client = desk.text("bundle/client.json");
    desk.write("edited.json", client.replace("\"price\"", "\"prize\""));
    desk.refuses("keygen edited.json -o other", &["edited.json", "checksum"]);
    desk.write("edited.json", &client[..client.len() / 2]);
    desk.refuses("keygen edited.json -o other", &["edited.json"]);
    // As editors save them: with other line ends, encodings, orders of fields and spellings of numbers.
    let mut sorted: serde_json::Value = serde_json::from_str(&client).unwrap();
    sorted.sort_all_objects();
    let windows = format!("\u{feff}{sorted:#}").replace(".0,", ",").replace('\n', "\r\n");
    desk.write("bundle/kernels.cu", desk.text("bundle/kernels.cu").replace('\n', "\r\n"));
    for bytes in [windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()] {
        desk.write("bundle/client.json", bytes);
        desk.ok(RUN);
    }

    desk.ok("compile program.cer -o wide --log-n 15");
    for name in ["kernels.cu", "client.json"] {
        let file = format!("bundle/{name}");
        let intact = desk.read(&format!("bundle/{name}"));
        desk.write(&file, desk.read(&format!("wide/{name}")));
        desk.refuses(RUN, &[&file, "not the one that was compiled"]);
        desk.write(&file, intact);
    }
}

#[test]
fn a_garbled_result_with_good_checksums_exits_with_3() {
    let desk = Desk::with_result();
    let mut result = Container::of(&desk.read("result.ct"));
    result.records.iter_mut().for_each(|record| record.iter_mut().take(64).for_each(|byte| *byte = !*byte));
    desk.write("result.ct", result.sealed());
    desk.cer(&format!("{DECRYPT} -o out.json")).exits(3).says(&["`total`", "not to be trusted"]);
    assert_eq!(desk.text("out.json"), "{\"total\":null,\"gross\":[null,null,null]}\n");
}

#[test]
fn a_false_assume_exits_with_3() {
    let desk = Desk::with_keys("input x: secret in 0 .. 100\noutput y = assume(x, 0, 1) ** 2\n");
    for command in ["eval", "eval --simulate", "try"] {
        desk.ok(&format!("{command} program.cer --input x=0.5"));
        desk.cer(&format!("{command} program.cer --input x=[0.5,3]")).exits(3).says(&["program.cer:2:12", "sample 1"]);
    }
    desk.ok("encrypt bundle --key keys/public.key --input x=3 -o query.ct");
    desk.ok("run bundle --keys keys/eval.keys query.ct -o result.ct");
    desk.cer(DECRYPT).exits(3).says(&["`y`", "not to be trusted"]);
}
