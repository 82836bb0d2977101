// What the stand-in driver and a compiled module know of each other.
#pragma once

#pragma GCC visibility push(default)

struct uint3 {
    unsigned x, y, z;
};

// Threads run one at a time, so the driver sets these whenever it switches.
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// One __global__ function. A module exports it as emulator_entry_NAME.
struct Entry {
    unsigned launch_bound;            // 0 if there is none
    unsigned cluster_size;            // 0 if there is none
    const unsigned *parameter_sizes;  // ends in 0
    void (*call)(void *const *parameters);
    char *shared_begin, *shared_end;  // all the module's __shared__ variables
    unsigned shared_bytes;            // what this kernel uses of them, or 0 if that is unknown
};

// Suspends the running thread until its whole block has come to the barrier on this line.
void barrier(int line);

constexpr unsigned WARP_SIZE = 32;

// What one thread gives to an instruction of its whole warp.
struct Operands {
    unsigned word[6];
};

// Suspends the running thread until its warp has come to the instruction on this line. Gives each lane's operands, and
// returns the thread's own lane.
unsigned gather_warp(int line, Operands own, Operands (&all)[WARP_SIZE]);

// The two halves of the cluster's barrier: a wait lasts until every thread of the cluster has arrived, or ended.
void cluster_arrive();
void cluster_wait();
// The same byte of shared memory in the cluster's block of this rank.
void *cluster_map(const void *pointer, unsigned rank);

// The twins of griddepcontrol.wait and griddepcontrol.launch_dependents.
void wait_for_prerequisites();
void launch_dependents();

}  // namespace emulator

#pragma GCC visibility pop
