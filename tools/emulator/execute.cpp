// Runs a grid: its clusters one at a time, in a random order. A kernel without clusters has clusters of one block.
//
// Within a cluster, a random block runs for some turns, most often as far as the barriers let it. In a turn each of the
// block's threads runs until it stops, in a random order.

#include "execute.h"

#include <sys/mman.h>

#include <numeric>

#include "fault.h"
#include "fiber.h"
#include "shared.h"

using namespace emulator;

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr size_t STACK_BYTES = 256 << 10;
constexpr size_t STACK_GUARD = 64 << 10;

// Where a thread stands. A positive number is the line of a __syncthreads.
constexpr int RUNNABLE = 0;
constexpr int FINISHED = -1;
constexpr int IN_CLUSTER_WAIT = -2;

struct Thread {
    Fiber fiber;
    char *stack;
    uint3 index;
    int stopped_at;
    // At the cluster's barrier. The thread's waits are as many, or one fewer if `must_wait`.
    unsigned arrivals;
    bool must_wait;
    bool has_waited;
    // The instructions of its warp that it has come to. No lane is two ahead of another, so two offers are kept.
    unsigned gathers;
    Operands offers[2];
};

struct Block {
    uint3 index;
    unsigned rank;
    Thread *threads;
    // Its threads that stand at a __syncthreads, at the cluster's barrier and at the end.
    size_t at_barrier;
    size_t in_cluster_wait;
    size_t finished;
    // The line of that __syncthreads, and the phase that those at the cluster's barrier wait for.
    int barrier_line;
    unsigned awaited_phase;
    bool met_barrier;
};

const Launch *grid_launch;
const Entry *entry;
std::vector<void *> parameters;
// The indices of a block's threads, in the order of the present turn.
std::vector<size_t> thread_order;

Thread threads[MAX_CLUSTER * MAX_THREADS];
Block blocks[MAX_CLUSTER];
unsigned cluster_size;
Fiber scheduler;
Thread *running;
Block *running_block;

// The cluster's barrier. A thread that has ended counts as having arrived, as in PTX.
unsigned finished_phases;
size_t living_threads;
size_t absent_threads;
// Whether the threads of this turn stop when they have arrived. If they always did, an arrival would act as a
// __syncthreads; if they never did, no other block could overtake what follows it.
bool pauses_at_arrival;
bool has_paused;

void stop_at(int place) {
    running->stopped_at = place;
    running->fiber.switch_to(scheduler);
}

void count_arrival() {
    if (--absent_threads > 0) return;
    finished_phases++;
    absent_threads = living_threads;
}

void thread_main() {
    for (;;) {
        entry->call(parameters.data());
        if (!grid_launch->prerequisites.empty() && !running->has_waited) {
            fault(CUDA_ERROR_LAUNCH_FAILED, "a programmatic edge leads here, but the thread ends without its wait");
        }
        living_threads--;
        if (running->arrivals <= finished_phases) count_arrival();
        running_block->finished++;
        stop_at(FINISHED);
    }
}

char *stack_of(size_t thread) {
    static char *stacks[MAX_CLUSTER * MAX_THREADS];
    if (!stacks[thread]) {
        char *mapping = (char *)mmap(nullptr, STACK_GUARD + STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(mapping != MAP_FAILED && mprotect(mapping + STACK_GUARD, STACK_BYTES, PROT_READ | PROT_WRITE) == 0,
                CUDA_ERROR_OUT_OF_MEMORY, "the host has no memory for a thread's stack");
        stacks[thread] = mapping + STACK_GUARD;
    }
    return stacks[thread];
}

uint3 coordinates(size_t index, uint3 size) {
    return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}

size_t volume(uint3 size) { return size_t(size.x) * size.y * size.z; }

std::vector<size_t> indices(size_t count) {
    std::vector<size_t> all(count);
    std::iota(all.begin(), all.end(), 0);
    return all;
}

void shuffle(std::vector<size_t> &order) {
    for (size_t i = order.size(); i > 1; i--) std::swap(order[i - 1], order[random_below(i)]);
}

bool can_run(const Block &block) {
    const size_t waiting = block.awaited_phase > finished_phases ? block.in_cluster_wait : 0;
    return block.at_barrier + waiting + block.finished < thread_order.size();
}

[[noreturn]] void diverge(int line) {
    fault(CUDA_ERROR_LAUNCH_FAILED, "divergent barrier: only some threads reach the one on line %d", line);
}

void take_turn(Block &block) {
    pauses_at_arrival = random_below(2);
    shuffle(thread_order);
    for (size_t thread : thread_order) {
        running = &block.threads[thread];
        const bool released = running->stopped_at == IN_CLUSTER_WAIT && running->arrivals <= finished_phases;
        if (running->stopped_at != RUNNABLE && !released) continue;
        threadIdx = running->index;
        scheduler.switch_to(running->fiber);
        if (block.at_barrier > 0 && block.finished > 0) diverge(block.barrier_line);
    }
    if (block.at_barrier < thread_order.size()) return;
    for (size_t thread = 0; thread < thread_order.size(); thread++) block.threads[thread].stopped_at = RUNNABLE;
    block.at_barrier = 0;
}

void run_block(Block &block) {
    running_block = &block;
    blockIdx = block.index;
    switch_shared(block.rank);
    has_paused = false;
    do take_turn(block);
    while (can_run(block) && !has_paused && random_below(8) != 0);
    if (block.finished == thread_order.size()) end_shared(block.met_barrier || cluster_size > 1);
}

void run_cluster(size_t cluster) {
    const size_t block_size = thread_order.size();
    reset_cluster_shared();
    finished_phases = 0;
    living_threads = cluster_size * block_size;
    absent_threads = living_threads;
    for (unsigned rank = 0; rank < cluster_size; rank++) {
        blocks[rank] = {};
        blocks[rank].index = coordinates(cluster * cluster_size + rank, gridDim);
        blocks[rank].rank = rank;
        blocks[rank].threads = threads + rank * block_size;
    }
    for (Thread *thread = threads; thread < threads + living_threads; thread++) {
        thread->stopped_at = RUNNABLE;
        thread->arrivals = 0;
        thread->must_wait = false;
        thread->has_waited = false;
        thread->gathers = 0;
    }
    while (living_threads > 0) {
        Block *runnable[MAX_CLUSTER];
        unsigned count = 0;
        for (Block *block = blocks; block < blocks + cluster_size; block++) {
            if (can_run(*block)) runnable[count++] = block;
        }
        if (count == 0) fault(CUDA_ERROR_LAUNCH_FAILED, "deadlock: the cluster's barrier waits for a __syncthreads");
        run_block(*runnable[random_below(count)]);
    }
}

}  // namespace

void emulator::barrier(int line) {
    Block &block = *running_block;
    if (block.at_barrier++ > 0 && block.barrier_line != line) diverge(line);
    block.barrier_line = line;
    block.met_barrier = true;
    stop_at(line);
}

unsigned emulator::gather_warp(int line, Operands own, Operands (&all)[WARP_SIZE]) {
    Thread &self = *running;
    const size_t number = &self - running_block->threads;
    const size_t first = number - number % WARP_SIZE;
    const unsigned round = self.gathers++;
    self.offers[round % 2] = own;
    if (first + WARP_SIZE > thread_order.size()) diverge(line);
    for (unsigned lane = 0; lane < WARP_SIZE; lane++) {
        const Thread &peer = running_block->threads[first + lane];
        while (peer.gathers <= round) {
            if (peer.stopped_at != RUNNABLE) diverge(line);
            stop_at(RUNNABLE);
        }
        all[lane] = peer.offers[round % 2];
    }
    return number % WARP_SIZE;
}

void emulator::cluster_arrive() {
    if (running->must_wait) fault(CUDA_ERROR_LAUNCH_FAILED, "two arrivals at the cluster's barrier with no wait");
    running->must_wait = true;
    running->arrivals++;
    running_block->met_barrier = true;
    count_arrival();
    if (!pauses_at_arrival) return;
    has_paused = true;
    stop_at(RUNNABLE);
}

void emulator::cluster_wait() {
    if (!running->must_wait) fault(CUDA_ERROR_LAUNCH_FAILED, "a wait at the cluster's barrier with no arrival");
    running->must_wait = false;
    if (running->arrivals <= finished_phases) return;
    Block &block = *running_block;
    // Those that waited for an earlier phase are free to go, so they no longer count.
    if (block.awaited_phase != running->arrivals) block.in_cluster_wait = 0;
    block.awaited_phase = running->arrivals;
    block.in_cluster_wait++;
    stop_at(IN_CLUSTER_WAIT);
}

void *emulator::cluster_map(const void *pointer, unsigned rank) {
    if (rank >= cluster_size) fault(CUDA_ERROR_ILLEGAL_ADDRESS, "the cluster has no block of rank %u", rank);
    const auto place = find_shared(pointer);
    if (!place) fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%p is not in shared memory", pointer);
    return shared_place({int(rank), place->offset});
}

void emulator::wait_for_prerequisites() { running->has_waited = true; }

// A dependent starts only when this kernel has ended, which the GPU may choose too.
void emulator::launch_dependents() {}

const Launch &emulator::running_launch() { return *grid_launch; }

bool emulator::has_waited() { return running->has_waited; }

bool emulator::is_on_thread_stack(const void *address) {
    return uintptr_t(address) - uintptr_t(running->stack) < STACK_BYTES;
}

void emulator::execute(const Launch &launch) {
    const CUfunc_st &function = loaded(launch.function);
    expose_memory(function.context);
    grid_launch = &launch;
    entry = function.entry;
    gridDim = launch.grid;
    blockDim = launch.block;
    cluster_size = entry->cluster_size ? entry->cluster_size : 1;
    parameters.clear();
    for (const auto &value : launch.parameters) parameters.push_back((void *)value.data());
    thread_order = indices(volume(blockDim));
    for (size_t thread = 0; thread < cluster_size * thread_order.size(); thread++) {
        threads[thread].index = coordinates(thread % thread_order.size(), blockDim);
        threads[thread].stack = stack_of(thread);
        // Stacks of one length would all begin in the same cache sets.
        threads[thread].fiber.prepare(threads[thread].stack, STACK_BYTES - thread % 128 * 448, thread_main);
    }
    reset_shared(*entry);
    std::vector<size_t> clusters = indices(volume(gridDim) / cluster_size);
    shuffle(clusters);
    contain_faults(function.name, [&] {
        for (size_t cluster : clusters) run_cluster(cluster);
    });
}
