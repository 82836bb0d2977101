//! The committed LoLA network, in the clear.

use std::path::Path;

use cer_bundle::data;
use cer_compiler::front::elaborate;
use cer_compiler::tensor::{interpret, ranges};

#[test]
fn any_result_within_the_bound_has_the_right_label() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../models/lola-mnist");
    let program = elaborate(&folder.join("lola.cer"), &[]).unwrap();
    let output = &program.outputs[0];
    assert!(ranges(&program).unwrap()[output.value.index()].magnitude() < 300.0);

    let [images, labels] =
        ["images", "labels"].map(|name| data::read_file(&folder.join("digits.npz"), Some(name)).unwrap());
    let images = data::fit(images, &program.inputs[0].shape).unwrap().tensors;
    assert_eq!(images.len(), 100);
    for (image, &label) in images.into_iter().zip(labels.data()) {
        let mut scores = interpret(&program, &[image]).outputs.remove(0).into_data();
        let right = scores.remove(label as usize);
        assert!(scores.iter().all(|other| right - other > 2.0 * output.within));
    }
}
