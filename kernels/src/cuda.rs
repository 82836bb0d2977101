//! The CUDA device code, as text for the code generator, and the sizes and tables that it expects.

use crate::{Conversion, FRACTION_BITS, MAX_SOURCES, Modulus, reference};

/// The most targets in one record of a conversion. Their weights lie in shared memory.
pub const MAX_TARGETS: usize = 32;

/// Each may use those before it.
const HEADERS: [&str; 5] = [
    include_str!("../cuda/arithmetic.cuh"),
    include_str!("../cuda/memory.cuh"),
    include_str!("../cuda/butterflies.cuh"),
    include_str!("../cuda/transform.cuh"),
    include_str!("../cuda/convert.cuh"),
];

/// The logarithm of the threads in every block: 128, unless the ring is too small for a tile of 16 words a thread, or
/// so large that the tile's columns would be narrower than a warp.
pub fn log_threads(log_n: u32) -> u32 {
    log_n.saturating_sub(9).max(7).min(log_n - 4)
}

/// The logarithm of the words that a thread converts, so that its sources take at most 80 registers.
pub fn log_conversion_width(sources: usize) -> u32 {
    (80 / sources).ilog2().min(2)
}

/// All device code but the bodies, for one ring.
pub fn library(log_n: u32) -> String {
    let constants = [
        ("LOG_N", log_n as usize),
        ("LOG_THREADS", log_threads(log_n) as usize),
        ("MAX_SOURCES", MAX_SOURCES),
        ("MAX_TARGETS", MAX_TARGETS),
        ("FRACTION_BITS", FRACTION_BITS as usize),
    ];
    let constants = constants.map(|(name, value)| format!("constexpr int {name} = {value};\n")).concat();
    format!("{constants}\n{}", HEADERS.join("\n"))
}

/// The device code's `Modulus`.
pub fn modulus_words(q: Modulus) -> [u32; 4] {
    [q.value(), q.word_inverse(), 2 * q.value(), q.value().wrapping_neg()]
}

/// The `N / 2` words that `butterflies.cuh` reads for the transform with this root.
pub fn twiddle_table(q: Modulus, root: u32, log_n: u32) -> Vec<u32> {
    let all = reference::twiddles(q, root, log_n);
    let (quarter, half) = (all.len() / 4, all.len() / 2);
    let kept = all[..quarter].iter().chain(all[half..].iter().step_by(2));
    kept.map(|&twiddle| q.centre(q.to_montgomery(twiddle)) as u32).collect()
}

/// The words that one target takes in a [`conversion_table`].
pub fn words_per_target(sources: usize) -> usize {
    4 + sources.next_multiple_of(4)
}

/// What `convert.cuh` copies to shared memory, in a kernel for `sources` sources.
pub fn conversion_table(conversion: &Conversion, sources: usize) -> Vec<u32> {
    let mut table = Vec::new();
    for ((p, weights), &correction) in conversion.to.iter().zip(&conversion.weights).zip(&conversion.corrections) {
        let end = table.len() + words_per_target(sources);
        table.extend([p.value(), p.word_inverse(), p.centre(correction) as u32, 2 * p.value()]);
        table.extend(weights.iter().map(|&weight| p.centre(weight) as u32));
        table.resize(end, 0);
    }
    table
}
