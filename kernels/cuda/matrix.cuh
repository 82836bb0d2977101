// A matrix of residues times some limbs, on the int8 tensor cores.
//
// A word x is four bytes x_j, so w * x is the sum of x_j * (w * 256^j mod q). Each of those four multiples is four bytes
// too. So for each byte b of the multiples there is one product of byte matrices, in which the words of the sources
// stand as they are stored, and the result is the sum of the four, each times 256^b.

// The sources whose weights are in shared memory at once. Four more keep two targets' quads in different banks.
constexpr int MATRIX_DEPTH = 32;

// By target and source. Word b has byte b of each of the weight's four multiples.
__shared__ Quad planes[MATRIX_TARGETS][MATRIX_DEPTH + 4];

// A thread has four neighbouring words of two in every eight targets. By eight targets, byte b, pair of words, and then
// word and target. 2^11 products of bytes stay below 2^27.
typedef u32 ByteSums[MATRIX_TARGETS / 8][4][2][4];

// A source that the body lacks repeats its last one, and has zero weights.
template <class Body> DEVICE Quad matrix_source(const typename Body::Row &row, u32 source, u32 at) {
    return load<4>(row.limbs[source < Body::SOURCES ? source : Body::SOURCES - 1], at);
}

// Adds eight sources, whose weights start at `column` of the planes.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// Four neighbouring threads have the same words. Each loads two of the sources, and the instruction shares them out.
template <class Body> DEVICE void add_sources(ByteSums &sums, const typename Body::Row &row, u32 first, u32 column, u32 at) {
    const u32 own = threadIdx.x % 4;
    const Quad low = matrix_source<Body>(row, first + own, at), high = matrix_source<Body>(row, first + own + 4, at);
#pragma unroll
    for (int eight = 0; eight < MATRIX_TARGETS / 8; eight++) {
        const Quad *weights = &planes[8 * eight + threadIdx.x % 32 / 4][column + own];
        const Quad of_low = weights[0], of_high = weights[4];
#pragma unroll
        for (int b = 0; b < 4; b++) {
#pragma unroll
            for (int pair = 0; pair < 2; pair++) {
                u32 *sum = sums[eight][b][pair];
                asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32"
                             " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                             : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
                             : "r"(low.word[2 * pair]), "r"(low.word[2 * pair + 1]), "r"(high.word[2 * pair]),
                               "r"(high.word[2 * pair + 1]), "r"(of_low.word[b]), "r"(of_high.word[b]));
            }
        }
    }
}
#else
DEVICE u32 byte_dot(u32 x, u32 y) {
    return (x & 255) * (y & 255) + (x >> 8 & 255) * (y >> 8 & 255) + (x >> 16 & 255) * (y >> 16 & 255) + (x >> 24) * (y >> 24);
}

// The twin, for the emulator and for a GPU without that instruction.
template <class Body> DEVICE void add_sources(ByteSums &sums, const typename Body::Row &row, u32 first, u32 column, u32 at) {
    for (u32 k = 0; k < 8 && first + k < Body::SOURCES; k++) {
        const Quad x = matrix_source<Body>(row, first + k, at);
        for (int own = 0; own < MATRIX_TARGETS / 4; own++) {
            const u32 target = own / 2 * 8 + threadIdx.x % 4 * 2 + own % 2;
            if (target >= Body::TARGETS) break;
            const Quad weights = planes[target][column + k];
            for (int b = 0; b < 4; b++) {
                for (int word = 0; word < 4; word++) {
                    sums[own / 2][b][word / 2][word % 2 * 2 + own % 2] += byte_dot(x.word[word], weights.word[b]);
                }
            }
        }
    }
}
#endif

// `byte` is 256 in Montgomery form.
DEVICE Quad byte_planes(Modulus m, u32 weight, u32 byte) {
    Quad result = splat<4>(0);
#pragma unroll
    for (int j = 0; j < 4; j++) {
#pragma unroll
        for (int b = 0; b < 4; b++) result.word[b] |= (weight >> 8 * b & 255) << 8 * j;
        weight = lift((u32)multiply(m, (i32)weight, (i32)byte), m.q);
    }
    return result;
}

// A block makes as many words as it has threads, of MATRIX_TARGETS targets. A row's limbs are its sources, and then the
// weights and the limb of each target. Its arguments are the shifts of those weights.
template <class Body> DEVICE void matrix(const typename Body::Row *rows) {
    constexpr u32 PARTS = (Body::TARGETS + MATRIX_TARGETS - 1) / MATRIX_TARGETS;
    const u32 chunk = blockIdx.x / PARTS;
    const u32 first_target = blockIdx.x % PARTS * MATRIX_TARGETS;
    const auto &row = rows[chunk >> (LOG_N - LOG_THREADS)];
    const u32 at = ((chunk << LOG_THREADS) + (threadIdx.x & ~3u)) & (N - 1);
    const Modulus m = row.modulus;
    u32 byte = 1;
#pragma unroll 1
    for (int bit = 0; bit < 32 + 8; bit++) byte = lower(2 * byte, m.q);

    ByteSums sums = {};
#pragma unroll 1
    for (u32 first = 0; first < Body::SOURCES; first += MATRIX_DEPTH) {
        __syncthreads();
#pragma unroll 1
        for (u32 i = threadIdx.x; i < MATRIX_TARGETS * MATRIX_DEPTH; i += 1 << LOG_THREADS) {
            const u32 target = first_target + i / MATRIX_DEPTH, source = first + i % MATRIX_DEPTH;
            u32 weight = 0;
            if (target < Body::TARGETS && source < Body::SOURCES) {
                const u32 word = source * Body::STRIDE >> row.arguments[target];
                weight = load_constant<1>(row.limbs[Body::SOURCES + 2 * target], word).word[0];
            }
            planes[i / MATRIX_DEPTH][i % MATRIX_DEPTH] = byte_planes(m, weight, byte);
        }
        __syncthreads();
#pragma unroll 1
        for (u32 column = 0; column < MATRIX_DEPTH && first + column < Body::SOURCES; column += 8) {
            add_sources<Body>(sums, row, first + column, column, at);
        }
    }

#pragma unroll
    for (int own = 0; own < MATRIX_TARGETS / 4; own++) {
        const u32 target = first_target + own / 2 * 8 + threadIdx.x % 4 * 2 + own % 2;
        Quad words;
#pragma unroll
        for (int word = 0; word < 4; word++) {
            i64 sum = 0;
#pragma unroll
            for (int b = 0; b < 4; b++) sum += (i64)sums[own / 2][b][word / 2][word % 2 * 2 + own % 2] << 8 * b;
            words.word[word] = lift((u32)reduce(m, sum), m.q);
        }
        if (target < Body::TARGETS) store(row.limbs[Body::SOURCES + 2 * target + 1], at, words);
    }
}
