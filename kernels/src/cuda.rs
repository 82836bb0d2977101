//! The CUDA device code, as text for the code generator, and the sizes and tables that it expects.

use crate::{Conversion, FRACTION_BITS, MAX_SOURCES, MIN_LOG_N, Modulus, reference};

/// The most targets in one record of a conversion. Their weights lie in shared memory.
pub const MAX_TARGETS: usize = 32;

/// The most limbs that a block makes from their seeds at once. Three limbs' draws about fill its threads.
pub const MAX_SEEDED: usize = 3;
/// The targets of a matrix product that one block makes. Their sums take four registers each.
pub const MATRIX_TARGETS: usize = 24;
pub const LOG_ENCODE_THREADS: u32 = 8;
/// What a thread of an arithmetic probe does in one round.
pub const PROBE_STEPS: u32 = 256;

/// Each may use those before it. The first two serve every source.
const HEADERS: [&str; 10] = [
    include_str!("../cuda/arithmetic.cuh"),
    include_str!("../cuda/memory.cuh"),
    include_str!("../cuda/butterflies.cuh"),
    include_str!("../cuda/tile.cuh"),
    include_str!("../cuda/transform.cuh"),
    include_str!("../cuda/convert.cuh"),
    include_str!("../cuda/cluster.cuh"),
    include_str!("../cuda/convert_columns.cuh"),
    include_str!("../cuda/seeds.cuh"),
    include_str!("../cuda/matrix.cuh"),
];

/// The logarithm of the threads in a block: 128, unless the ring is too small for a tile of 16 words a thread, or
/// so large that the tile's columns would be narrower than a warp.
pub fn log_threads(log_n: u32) -> u32 {
    log_n.saturating_sub(9).max(7).min(log_n - 4)
}

/// The same for a transform over a cluster, which has at most eight blocks. `None` for a ring so large that a block's
/// tile would exceed 48 KiB.
pub fn log_cluster_threads(log_n: u32) -> Option<u32> {
    (log_n <= 16).then(|| log_threads(log_n).max(log_n - 7))
}

/// The logarithm of the words that a thread converts, so that its sources take at most 80 registers.
pub fn log_conversion_width(sources: usize) -> u32 {
    (80 / sources).ilog2().min(2)
}

fn source(log_n: u32, constants: &[(&str, usize)], headers: &[&str]) -> String {
    let ring = [("LOG_N", log_n as usize), ("LOG_THREADS", log_threads(log_n) as usize)];
    let lines = ring.iter().chain(constants).map(|(name, value)| format!("constexpr int {name} = {value};\n"));
    format!("{}\n{}", lines.collect::<String>(), headers.join("\n"))
}

/// All device code of a plan but the bodies, for one ring. A variant's code stands under its macro.
pub fn library(log_n: u32) -> String {
    let constants = [
        ("LOG_CLUSTER_THREADS", log_cluster_threads(log_n).unwrap_or(log_threads(log_n)) as usize),
        ("MAX_SOURCES", MAX_SOURCES),
        ("MAX_TARGETS", MAX_TARGETS),
        ("MAX_SEEDED", MAX_SEEDED),
        ("MATRIX_TARGETS", MATRIX_TARGETS),
        ("FRACTION_BITS", FRACTION_BITS as usize),
    ];
    source(log_n, &constants, &HEADERS)
}

/// The source of the kernels that encode plaintexts.
pub fn encoder(log_n: u32) -> String {
    let headers = [HEADERS[0], HEADERS[1], HEADERS[2], include_str!("../cuda/encode.cuh")];
    source(log_n, &[("LOG_ENCODE_THREADS", LOG_ENCODE_THREADS as usize)], &headers)
}

/// The source of the microbenchmarks.
pub fn probes() -> String {
    let headers = [HEADERS[0], HEADERS[1], include_str!("../cuda/probes.cuh")];
    source(MIN_LOG_N, &[("PROBE_STEPS", PROBE_STEPS as usize)], &headers)
}

/// The device code's `Modulus`.
pub fn modulus_words(q: Modulus) -> [u32; 4] {
    [q.value(), q.word_inverse(), 2 * q.value(), q.value().wrapping_neg()]
}

/// The `N / 2` words that `butterflies.cuh` reads for the transform with this root.
pub fn twiddle_table(q: Modulus, root: u32, log_n: u32) -> Vec<u32> {
    let all = reference::twiddles(q, root, log_n);
    let quarter = all.len() / 4;
    let half = all.len() / 2;
    let kept = all[..quarter].iter().chain(all[half..].iter().step_by(2));
    kept.map(|&twiddle| stored_twiddle(q, twiddle)).collect()
}

/// The twiddles that `encode.cuh` reads for transforms of up to `2^log_size` words, in a ring of `2^log_n`.
pub fn short_twiddle_table(q: Modulus, log_size: u32, log_n: u32) -> Vec<u32> {
    let root = q.pow(q.root(log_n), 1 << (log_n - log_size));
    reference::twiddles(q, root, log_size).into_iter().map(|twiddle| stored_twiddle(q, twiddle)).collect()
}

fn stored_twiddle(q: Modulus, twiddle: u32) -> u32 {
    q.centre(q.to_montgomery(twiddle)) as u32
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
