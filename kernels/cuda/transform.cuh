// The NTT in two launches. A limb is a matrix with lines of 1,024 words. The column phase does the stages that pair
// words of different lines, and the line phase the other ten. A block works on one tile, with 16 words a thread.
//
// A block reads and writes the same words of the scratch limb, so a transform may run in place.
//
// A body's prologue runs in the first phase and its epilogue in the last. Both run on one quad at a time, when the 16
// words are not live, in a loop that is unrolled only if they are light. Beside the column phase, a light one runs on
// the 16 words directly, which saves a trip through shared memory.

constexpr int LOG_TILE = LOG_THREADS + 4;
constexpr int LOG_LINE = 10;
constexpr int COLUMN_STAGES = LOG_N - LOG_LINE;
// A tile of the column phase is at least 32 words wide: a warp reads whole 128-byte lines.
constexpr int LOG_WIDTH = LOG_TILE - COLUMN_STAGES;
static_assert(LOG_WIDTH >= 5 && LOG_WIDTH <= LOG_LINE && COLUMN_STAGES <= 8, "the tile does not suit the ring");

// Four words of padding after every 64. A warp's lanes differ in index bits 0 to 4, or in bits 0, 1, 6, 7 and 8, or
// hold neighbouring quads; none of these meets a bank conflict. The map is additive over disjoint bits, so that each of
// a thread's words is a constant away from its first.
DEVICE constexpr u32 slot(u32 local) { return local + (local >> 6) * 4; }
alignas(Quad) __shared__ u32 tile[slot(1 << LOG_TILE)];

// Where a tile lies in its limb: word `local` is at origin() + offset(local).
struct Columns {
    static DEVICE u32 origin() { return block_in_record<LOG_TILE>() << LOG_WIDTH; }
    static DEVICE constexpr u32 offset(u32 local) {
        return (local >> LOG_WIDTH << LOG_LINE) + (local & ((1 << LOG_WIDTH) - 1));
    }
};

struct Lines {
    static DEVICE u32 origin() { return block_in_record<LOG_TILE>() << LOG_TILE; }
    static DEVICE constexpr u32 offset(u32 local) { return local; }
};

// A way to share out a tile: each thread has the 16 words that differ in bits LOW..LOW+4 of the index in the tile.
template <class Shape, int LOW> struct Share {
    static DEVICE u32 local() { return (threadIdx.x >> LOW << (LOW + 4)) + (threadIdx.x & ((1 << LOW) - 1)); }
    static DEVICE u32 first() { return Shape::origin() + Shape::offset(local()); }
    static DEVICE constexpr u32 step(int i) { return Shape::offset(i << LOW); }

    // The index of the twiddle of the highest of the four bits, if they are neighbours in the limb too.
    static DEVICE u32 root() { return (N + first()) / (16 * step(1)); }

    // Signed, so that the compiler may fold the second term into the instruction.
    static DEVICE u32 &in_tile(int i) { return tile[(i32)slot(local()) + (i32)slot(i << LOW)]; }

    static DEVICE void from_tile(u32 (&x)[16]) {
#pragma unroll
        for (int i = 0; i < 16; i++) x[i] = in_tile(i);
    }

    // No barrier is needed between from_tile and to_tile of one share: a thread overwrites only what it has read.
    static DEVICE void to_tile(const u32 (&x)[16]) {
#pragma unroll
        for (int i = 0; i < 16; i++) in_tile(i) = x[i];
        __syncthreads();
    }

    static DEVICE void from_limb(const u32 *limb, u32 (&x)[16]) {
        limb += first();
#pragma unroll
        for (int i = 0; i < 16; i++) x[i] = load_mutable<1>(limb, step(i)).word[0];
    }

    static DEVICE void to_limb(u32 *limb, const u32 (&x)[16]) {
        limb += first();
#pragma unroll
        for (int i = 0; i < 16; i++) store<1>(limb, step(i), {{x[i]}});
    }
};

// Calls `visit` with the index in the limb and the place in shared memory of each of this thread's four quads.
template <class Shape, bool UNROLLED, class Visit> DEVICE void each_quad(Visit visit) {
#pragma unroll(UNROLLED ? 4 : 1)
    for (u32 turn = 0; turn < 4; turn++) {
        const u32 local = 4 * (threadIdx.x + (turn << LOG_THREADS));
        visit(Shape::origin() + Shape::offset(local), (Quad &)tile[slot(local)]);
    }
}

template <class Direction, int W> DEVICE Words<W> finish(Modulus m, Words<W> words) {
#pragma unroll
    for (int i = 0; i < W; i++) words.word[i] = Direction::finish(m, words.word[i]);
    return words;
}

// The column phase has a pass over the top four bits of the line's number, and one over any others.
typedef Share<Columns, LOG_TILE - 4> TopShare;
typedef Share<Columns, LOG_WIDTH> RestShare;
typedef Radix16<0, (COLUMN_STAGES < 4 ? COLUMN_STAGES : 4)> TopStages;
typedef Radix16<8 - COLUMN_STAGES, 4> RestStages;

// The line phase has passes over bits 6..10 and 2..6. The quads do the last two.
typedef Share<Lines, 6> HighShare;
typedef Share<Lines, 2> LowShare;
typedef Radix16<0, 4> AllStages;

// Each phase fetches a pass's twiddles ahead of the barrier, which then hides their latency.

template <class Body> DEVICE void forward_columns(const typename Body::Row *rows) {
    const auto &row = rows[record_index<LOG_TILE>()];
    const Modulus m = row.modulus;
    u32 x[16];
    if constexpr (Body::LIGHT_PROLOGUE) {
#pragma unroll
        for (int i = 0; i < 16; i++) {
            x[i] = Body::template prologue<1>(row, m, (u64)TopShare::first() + TopShare::step(i)).word[0];
        }
    } else {
        each_quad<Columns, false>([&](u32 at, Quad &quad) { quad = Body::template prologue<4>(row, m, at); });
        __syncthreads();
        TopShare::from_tile(x);
    }
    TopStages(row.twiddles, 1).apply<Forward>(m, x);
    if constexpr (COLUMN_STAGES > 4) {
        const RestStages rest(row.twiddles, RestShare::root());
        TopShare::to_tile(x);
        RestShare::from_tile(x);
        rest.apply<Forward>(m, x);
        RestShare::to_limb(row.scratch(), x);
    } else {
        TopShare::to_limb(row.scratch(), x);
    }
}

template <class Body> DEVICE void forward_lines(const typename Body::Row *rows) {
    const auto &row = rows[record_index<LOG_TILE>()];
    const Modulus m = row.modulus;
    u32 x[16];
    HighShare::from_limb(row.scratch(), x);
    AllStages(row.twiddles, HighShare::root()).apply<Forward>(m, x);
    const AllStages low(row.twiddles, LowShare::root());
    HighShare::to_tile(x);
    LowShare::from_tile(x);
    low.apply<Forward>(m, x);
    const u32 fourth_root = load<1>(row.twiddles, 1).word[0];
    LowShare::to_tile(x);
    each_quad<Lines, Body::LIGHT_EPILOGUE>([&](u32 at, Quad quad) {
        quad = radix4<Forward>(m, row.twiddles, fourth_root, at, quad);
        Body::template epilogue<4>(row, m, at, finish<Forward>(m, quad));
    });
}

template <class Body> DEVICE void inverse_lines(const typename Body::Row *rows) {
    const auto &row = rows[record_index<LOG_TILE>()];
    const Modulus m = row.modulus;
    const u32 fourth_root = load<1>(row.twiddles, 1).word[0];
    each_quad<Lines, Body::LIGHT_PROLOGUE>([&](u32 at, Quad &quad) {
        quad = radix4<Inverse>(m, row.twiddles, fourth_root, at, Body::template prologue<4>(row, m, at));
    });
    const AllStages low(row.twiddles, LowShare::root());
    __syncthreads();
    u32 x[16];
    LowShare::from_tile(x);
    low.apply<Inverse>(m, x);
    const AllStages high(row.twiddles, HighShare::root());
    LowShare::to_tile(x);
    HighShare::from_tile(x);
    high.apply<Inverse>(m, x);
    HighShare::to_limb(row.scratch(), x);
}

template <class Body> DEVICE void inverse_columns(const typename Body::Row *rows) {
    const auto &row = rows[record_index<LOG_TILE>()];
    const Modulus m = row.modulus;
    const TopStages top(row.twiddles, 1);
    u32 x[16];
    if constexpr (COLUMN_STAGES > 4) {
        RestShare::from_limb(row.scratch(), x);
        RestStages(row.twiddles, RestShare::root()).apply<Inverse>(m, x);
        RestShare::to_tile(x);
        TopShare::from_tile(x);
    } else {
        TopShare::from_limb(row.scratch(), x);
    }
    top.apply<Inverse>(m, x);
    if constexpr (Body::LIGHT_EPILOGUE) {
#pragma unroll
        for (int i = 0; i < 16; i++) {
            const Words<1> word = finish<Inverse>(m, Words<1>{{x[i]}});
            Body::template epilogue<1>(row, m, (u64)TopShare::first() + TopShare::step(i), word);
        }
    } else {
        TopShare::to_tile(x);
        each_quad<Columns, false>(
            [&](u32 at, Quad quad) { Body::template epilogue<4>(row, m, at, finish<Inverse>(m, quad)); });
    }
}
