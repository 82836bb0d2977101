// The instructions in which the threads of a warp work together.
#pragma once

#include "../launch.h"
#include "types.h"

namespace emulator::ptx {

// mma.m16n8k32 on unsigned bytes: adds this lane's four elements of A * B to `sums`. `own` is four words of A and two of B.
//
// Lane 4g + t has bytes 4t to 4t + 3 of rows g and g + 8 of A, and then the same from byte 16 on. It has those bytes of
// column g of B, and columns 2t and 2t + 1 of rows g and g + 8 of the sum.
inline void multiply_byte_matrices(int line, Operands own, u32 *sums) {
    Operands all[WARP_SIZE];
    const unsigned lane = gather_warp(line, own, all);
    for (unsigned element = 0; element < 4; element++) {
        const Operands *row = &all[lane / 4 * 4];
        const Operands *column = &all[4 * (lane % 4 * 2 + element % 2)];
        for (unsigned k = 0; k < 32; k++) {
            const u8 a = row[k % 16 / 4].word[k / 16 * 2 + element / 2] >> 8 * (k % 4);
            const u8 b = column[k % 16 / 4].word[4 + k / 16] >> 8 * (k % 4);
            sums[element] += a * b;
        }
    }
}

}  // namespace emulator::ptx
