// Encodes plaintexts, to the very words of `cer_bundle::encoder`: the same float64 operations in the same order, none
// of them fused. One launch makes each plaintext's coefficients, and the next each of their limbs.

constexpr u32 THREADS = 1 << LOG_ENCODE_THREADS;
// The words of a transform that shared memory holds at once.
constexpr int LOG_CHUNK = 12;

struct alignas(16) Complex {
    double re, im;
};

DEVICE Complex times(Complex a, Complex b) {
    return {__dsub_rn(__dmul_rn(a.re, b.re), __dmul_rn(a.im, b.im)),
            __dadd_rn(__dmul_rn(a.re, b.im), __dmul_rn(a.im, b.re))};
}

// `count` pairs of a slot and an element, in arithmetic progression.
struct Run {
    u32 slot;
    i32 slot_step;
    u32 element;
    i32 element_step;
    u32 count;
};

struct alignas(16) PlaintextRecord {
    const double *source;
    // The number of layers, the end of each among the runs, and the runs. No two runs of a layer share a slot.
    const u32 *map;
    const Complex *phases;
    // `period` values and then `sizes` numbers. Value k ends as the coefficients k and k + period.
    Complex *values;
    double factor;
    double scale_over_period;
    u32 log_period;
    // Both are powers of two, and their numbers repeat over the period. Twice as many sizes as slots are the real parts
    // and then the imaginary ones.
    u32 sizes;
    u32 phase_count;
    // Each word of the short transform fills 2^log_repeat of the limb.
    u32 log_repeat;
};

struct alignas(16) PrimeRecord {
    Modulus modulus;
    // The first entries of the whole bit-reversed table, centred and in Montgomery form.
    const u32 *twiddles;
    // 2^64 and 2^96 modulo the prime.
    u32 weights[2];
};

struct alignas(16) LimbRecord {
    u32 *limb;
    u32 plaintext;
    u32 prime;
};

// A slot takes its terms in the order of the runs, since a sum of floats depends on it.
DEVICE void gather_sizes(const PlaintextRecord &plain, double *sizes) {
    for (u32 slot = threadIdx.x; slot < plain.sizes; slot += THREADS) sizes[slot] = 0;
    const u32 layers = plain.map[0];
    const Run *runs = (const Run *)(plain.map + 1 + layers);
    const u32 lane = threadIdx.x % 32;
    for (u32 layer = 0, first = 0; layer < layers; first = plain.map[++layer]) {
        __syncthreads();
        for (u32 number = first + threadIdx.x / 32; number < plain.map[1 + layer]; number += THREADS / 32) {
            const Run run = runs[number];
            const u32 lanes = run.slot_step == 0 ? 1 : 32;
            for (u64 at = lane; lane < lanes && at < run.count; at += lanes) {
                const u32 slot = run.slot + (u32)at * run.slot_step;
                const double term = __dmul_rn(plain.source[run.element + (u32)at * run.element_step], plain.factor);
                if (slot < plain.sizes) sizes[slot] = __dadd_rn(sizes[slot], term);
            }
        }
    }
    __syncthreads();
}

// The `t` of a slot, with 5^slot = 4t + 1, in bit-reversed order.
DEVICE u32 place_of(u32 slot, u32 log_period) {
    u32 power = 1;
    for (u32 square = 5; slot > 0; slot >>= 1, square *= square) power *= slot & 1 ? square : 1;
    return __brev(power >> 2) >> 1 >> (31 - log_period);
}

DEVICE double nearest(double exact) {
    const double below = floor(exact);
    return __dadd_rn(below, __dadd_rn(__dsub_rn(exact, below), 0.5) >= 1.0 ? 1.0 : 0.0);
}

// A block for each plaintext. `roots` has the first N powers of the 2N-th root of unity.
extern "C" __global__ void encode_coefficients(const PlaintextRecord *plaintexts, const Complex *roots) {
    const PlaintextRecord plain = plaintexts[blockIdx.x];
    const u32 period = 1 << plain.log_period;
    Complex *values = plain.values;
    double *sizes = (double *)(values + period);
    gather_sizes(plain, sizes);

    // The inverse transform is the forward one between two conjugations.
    for (u32 slot = threadIdx.x; slot < period; slot += THREADS) {
        const double size = sizes[slot & (plain.sizes - 1)];
        const Complex phase = plain.phases[slot & (plain.phase_count - 1)];
        const double imaginary = plain.sizes > period ? sizes[slot + period] : __dmul_rn(phase.im, size);
        values[place_of(slot, plain.log_period)] = {__dmul_rn(phase.re, size), -imaginary};
    }
    for (u32 stage = 0; stage < plain.log_period; stage++) {
        __syncthreads();
        const u32 half = 1 << stage;
        for (u32 pair = threadIdx.x; pair < period / 2; pair += THREADS) {
            const u32 k = pair & (half - 1);
            const u32 low = 2 * pair - k;
            const Complex a = values[low];
            const Complex product = times(values[low + half], roots[k << (LOG_N - stage)]);
            values[low] = {__dadd_rn(a.re, product.re), __dadd_rn(a.im, product.im)};
            values[low + half] = {__dsub_rn(a.re, product.re), __dsub_rn(a.im, product.im)};
        }
    }
    __syncthreads();
    for (u32 k = threadIdx.x; k < period; k += THREADS) {
        const Complex twisted = times(values[k], roots[k << (LOG_N - 1 - plain.log_period)]);
        values[k] = {nearest(__dmul_rn(twisted.re, plain.scale_over_period)),
                     nearest(__dmul_rn(-twisted.im, plain.scale_over_period))};
    }
}

// Of a whole number of any size, in Montgomery form.
DEVICE u32 residue(const PrimeRecord &prime, double whole) {
    const Modulus m = prime.modulus;
    const u64 bits = (u64)__double_as_longlong(whole);
    // The number is its 53-bit mantissa times 2^exponent. Zero has the least exponent, and so loses every bit.
    const i32 exponent = (i32)(bits >> 52 & 0x7ff) - 1075;
    const u64 mantissa = (bits << 12 >> 12 | 1ull << 52) >> min(max(-exponent, 0), 63);
    Dot<1> sum;
    sum.add({{(u32)mantissa}}, {{prime.weights[0]}});
    sum.add({{(u32)(mantissa >> 32)}}, {{prime.weights[1]}});
    // A whole word times a weight is as large as four products of residues.
    Words<1> word = sum.finish<5>(m);
#pragma unroll 1
    for (i32 doubling = 0; doubling < exponent; doubling++) word = add(m, word, word);
    return (bits >> 63 ? neg(m, word) : word).word[0];
}

__shared__ u32 chunk[1 << LOG_CHUNK];

// The stage that pairs words 2^log_span apart, on `count` words from word `first` of a transform of 2^log_size.
template <class Word>
DEVICE void stage(const PrimeRecord &prime, u32 log_size, u32 log_span, u32 first, u32 count, Word word) {
    for (u32 pair = threadIdx.x; pair < count / 2; pair += THREADS) {
        const u32 low = 2 * pair - (pair & ((1 << log_span) - 1));
        const u32 twiddle = load_constant<1>(prime.twiddles, ((1 << log_size) + first + low) >> (log_span + 1)).word[0];
        u32 a = word(low);
        u32 b = word(low + (1 << log_span));
        Forward::butterfly(prime.modulus, a, b, twiddle);
        word(low) = a;
        word(low + (1 << log_span)) = b;
    }
    __syncthreads();
}

// A block for each limb.
extern "C" __global__ void
encode_limbs(const LimbRecord *limbs, const PlaintextRecord *plaintexts, const PrimeRecord *primes) {
    const LimbRecord own = limbs[blockIdx.x];
    const PrimeRecord prime = primes[own.prime];
    const PlaintextRecord &plain = plaintexts[own.plaintext];
    const double *parts = (const double *)plain.values;
    const u32 log_period = plain.log_period;
    const u32 log_repeat = plain.log_repeat;
    const u32 log_size = log_period + 1;
    const u32 log_chunk = min(log_size, (u32)LOG_CHUNK);
    const auto coefficient = [&](u32 k) { return residue(prime, parts[2 * k % (1 << log_size) + (k >> log_period)]); };
    const auto in_limb = [&](u32 k) -> u32 & { return own.limb[k << log_repeat]; };
    const auto in_chunk = [&](u32 k) -> u32 & { return chunk[k]; };

    // A long transform has its first stages in the limb, with each word at the first of the places that it will fill.
    const bool is_long = log_size > log_chunk;
    if (is_long) {
        for (u32 k = threadIdx.x; k < 1 << log_size; k += THREADS) in_limb(k) = coefficient(k);
        __syncthreads();
        for (u32 log_span = log_size; log_span-- > log_chunk;) {
            stage(prime, log_size, log_span, 0, 1 << log_size, in_limb);
        }
    }
    for (u32 first = 0; first < 1 << log_size; first += 1 << log_chunk) {
        for (u32 k = threadIdx.x; k < 1 << log_chunk; k += THREADS) {
            chunk[k] = is_long ? in_limb(first + k) : coefficient(k);
        }
        __syncthreads();
        for (u32 log_span = log_chunk; log_span-- > 0;) {
            stage(prime, log_size, log_span, first, 1 << log_chunk, in_chunk);
        }
        for (u32 at = threadIdx.x; at < 1 << (log_chunk + log_repeat); at += THREADS) {
            own.limb[(first << log_repeat) + at] = Forward::finish(prime.modulus, chunk[at >> log_repeat]);
        }
        __syncthreads();
    }
}
