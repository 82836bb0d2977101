//! A hostile bundle, as a server takes it. The first byte picks a frozen one and a device, and the rest are edits.

use std::collections::HashMap;
use std::sync::LazyLock;

use cer_bundle::clear::Tensor;
use cer_bundle::files::{Bundle, Owner, Seeded};
use cer_bundle::plan::interpret::Interpreter;
use cer_bundle::plan::{Kernel, Op, Place, Region, Schedule, Split, Work};
use cer_bundle::{Diagonal, Phases};
use cer_compiler::cost::live_bytes;
use cer_kernels::MIN_PRIME;
use cer_kernels::simd::Simd;
use cer_runtime::{CpuDevice, Device, DeviceError, LoadedModel, Request};
use serde_json::{Value, json};

use super::edits::Places;
use crate::encrypted::one_thread;
use crate::forge::Forgery;
use crate::frozen;

/// A bundle that asks for more words, or more elements, is only loaded.
const MOST_WORK: u64 = 1 << 22;

static ORIGINALS: LazyLock<[(Forgery, Value, Places); 3]> = LazyLock::new(|| {
    ["bundle", "split", "mapped/bundle"].map(|name| {
        let mut forgery = Forgery::of(&frozen::path(name));
        // Only a bootstrap has these, and its plan is too large to be frozen.
        let diagonal = Diagonal { first: 1, stages: 2, inverse: true, distance: 1, cyclic: false, giant: 1 };
        forgery.plan.header["plaintexts"][0]["phases"] = json!(Phases::Diagonal(diagonal));
        let document = json!({"client": forgery.client.take(), "plan": forgery.plan.header.take()});
        let places = Places::of(&document);
        (forgery, document, places)
    })
});

pub fn seeds() -> Vec<Vec<u8>> {
    [0, 1, 2, 66, 67, 129, 130, 131, 225, 226, 246, 252].map(|choice| vec![choice]).into()
}

pub fn run(input: &[u8]) -> bool {
    let Some((&choice, script)) = input.split_first() else { return false };
    let (forgery, document, places) = &ORIGINALS[usize::from(choice % 3)];
    let mut forgery = forgery.clone();
    let mut document = document.clone();
    let folder = super::scratch("");
    places.edit(&mut document, script);
    (forgery.client, forgery.plan.header) = (document["client"].take(), document["plan"].take());
    if !forgery.client.is_object() || !forgery.plan.header.is_object() {
        return false;
    }
    forgery.write(&folder);
    let Ok(mut bundle) = Bundle::read(&folder) else { return false };
    bundle.take_weights_from(&frozen::path("mapped/bundle/weights")).expect("the frozen folder exists");
    let Ok(split) = Split::new(&bundle.plan) else { return false };
    for (rank, schedule) in split.ranks().iter().enumerate() {
        _ = (live_bytes(schedule), split.bytes_sent(rank));
    }
    let words = Region::ALL.iter().map(|&region| split.whole().words(region) as u64).sum::<u64>();
    let pairs = bundle.plaintexts.iter().map(|plain| plain.recipe.map.count()).sum::<u64>();
    if words.max(pairs).max(bundle.clear_bytes()) > MOST_WORK {
        return true;
    }
    let accelerator = bundle.report.accelerator.or(frozen::BUNDLE.report.accelerator).expect("the frozen one has it");
    // The slow devices are picked least often.
    let served = match choice / 2 {
        0..32 => LoadedModel::new(&bundle, one_thread(), &|_, _| {}).and_then(|model| serve(&bundle, model)),
        32..64 => cer_simulator::time(split.whole(), &accelerator).map(drop),
        64..112 => agree(split.whole(), Simd::widest(), 1),
        112..122 => agree(split.whole(), Simd::widest(), 2),
        122..124 => agree(split.whole(), Simd::PORTABLE, 1),
        _ => cer_simulator::open(&bundle, &accelerator, &|_, _| {}).and_then(|(model, _)| serve(&bundle, model)),
    };
    served.is_ok()
}

/// With zeros for every key and input.
fn serve(bundle: &Bundle, mut model: LoadedModel) -> Result<(), DeviceError> {
    let spec = &bundle.spec;
    let zeros = |limbs: usize| vec![0; limbs * spec.parameters.n()];
    let owner = Owner { parameters: spec.parameters.fingerprint(), key: String::new() };
    let key = |index: usize| Ok(Seeded { seed: [0; 32], words: zeros(spec.keys[index].limbs() / 2) });
    let keys = model.load_keys::<DeviceError>(spec, &owner, key)?;
    let mut request = Request::new(&mut model, &keys)?;
    for (index, encoding) in spec.inputs.iter().map(|input| &input.encoding).enumerate() {
        request.set_input(
            index,
            &zeros(2 * encoding.layout.ciphertexts() * spec.parameters.window(encoding.level).len()),
        )?;
    }
    request.set_public(&spec.public_inputs.iter().map(|input| Tensor::full(&input.shape, 0.0)).collect::<Vec<_>>())?;
    request.run()?;
    (0..spec.outputs.len()).try_for_each(|index| request.output(index).map(drop))
}

/// A kernel that strays within its memory does not crash. But its words then differ from the interpreter's, which is
/// safe code.
fn agree(schedule: &Schedule, simd: Simd, threads: usize) -> Result<(), DeviceError> {
    let mut device = CpuDevice::new(schedule, simd, threads, 1)?;
    let mut interpreter = Interpreter::new(schedule);
    for &block in schedule.arguments().iter().chain(schedule.keys()).chain(schedule.plaintexts()) {
        let word = |at: usize| (at as u32).wrapping_mul(0x9e37_79b9) % MIN_PRIME;
        let words: Vec<_> = (block.offset..block.offset + block.limbs * block.words).map(word).collect();
        device.write(block, &words)?;
        interpreter.write(block, &words);
    }
    device.run()?;
    if reads_only_residues(schedule) {
        interpreter.run();
        for &block in schedule.results() {
            assert!(device.read(block)? == interpreter.read(block), "the CPU and the interpreter disagree");
        }
    }
    Ok(())
}

/// Whether no limb is read modulo a smaller prime than it was written. Each back end makes its own of such words.
fn reads_only_residues(schedule: &Schedule) -> bool {
    let mut bounds = HashMap::new();
    let mut touch = |place: &Place, q: u32, writes: bool| {
        bounds.extend(writes.then_some((place.offset, q)));
        place.region != Region::Pool || bounds.get(&place.offset).is_none_or(|&bound| bound <= q)
    };
    schedule.launches().iter().all(|launch| match (&schedule.kernels()[launch.kernel], &launch.work) {
        (Kernel::Limbs(body), Work::Rows(rows)) => rows.iter().all(|row| {
            let q = schedule.primes()[row.prime].value();
            row.operands.iter().zip(body.accesses()).all(|(place, op)| touch(place, q, matches!(op, Op::Store(..))))
        }),
        (_, Work::Jobs(jobs)) => jobs.iter().all(|job| {
            let conversion = &schedule.conversions()[job.conversion];
            job.sources.iter().zip(&conversion.from).all(|(place, q)| touch(place, q.value(), false))
                && job.targets.iter().zip(&conversion.to).all(|(place, q)| touch(place, q.value(), true))
        }),
        _ => unreachable!("rows are made from a body, and a whole schedule has no collective"),
    })
}
