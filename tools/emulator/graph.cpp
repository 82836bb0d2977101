// Graphs of kernel nodes. A launch runs them in a random order that respects only their edges.

#include <set>

#include "driver.h"

using namespace emulator;

namespace {

struct Node {
    Launch launch;
    size_t edges_in;
    std::vector<size_t> followers;
};

}  // namespace

struct CUgraph_st {
    std::vector<Node> nodes;
    std::vector<CUgraphNode> handles;
    long edges = 0;
};

struct CUgraphNode_st {
    CUgraph graph = nullptr;
    size_t index = 0;
};

struct CUgraphExec_st {
    CUcontext context = nullptr;
    std::shared_ptr<const std::vector<Node>> nodes;
};

namespace {

constexpr unsigned MAX_THREADS = 1024, MAX_BLOCK_Z = 64, MAX_GRID_X = 0x7fffffff, MAX_GRID_YZ = 65535;
constexpr size_t MAX_SHARED_BYTES = 48 << 10, MAX_PARAMETER_BYTES = 4096;

Handles<CUgraph_st> graphs;
Handles<CUgraphNode_st> nodes;
Handles<CUgraphExec_st> executables;

void require_valid(bool holds, const char *reason) { require(holds, CUDA_ERROR_INVALID_VALUE, reason); }

Launch check_launch(const CUDA_KERNEL_NODE_PARAMS &p) {
    const CUfunc_st &function = loaded(p.func);
    const Entry &entry = *function.entry;
    require_current(function.context);
    const double threads = 1.0 * p.blockDimX * p.blockDimY * p.blockDimZ;
    require_valid(threads > 0 && p.gridDimX > 0 && p.gridDimY > 0 && p.gridDimZ > 0, "the launch is empty");
    require_valid(threads <= MAX_THREADS && p.blockDimZ <= MAX_BLOCK_Z, "the block is too large");
    require_valid(entry.launch_bound == 0 || threads <= entry.launch_bound, "the block exceeds the launch bounds");
    require_valid(p.gridDimX <= MAX_GRID_X && p.gridDimY <= MAX_GRID_YZ && p.gridDimZ <= MAX_GRID_YZ,
                  "the grid is too large");
    require_valid(size_t(entry.shared_end - entry.shared_begin) + p.sharedMemBytes <= MAX_SHARED_BYTES,
                  "the block needs more than 48 KiB of shared memory");
    require_valid(!p.extra && (p.kernelParams || !*entry.parameter_sizes), "the parameters must be in kernelParams");

    Launch launch = {p.func, {p.gridDimX, p.gridDimY, p.gridDimZ}, {p.blockDimX, p.blockDimY, p.blockDimZ}, {}};
    size_t bytes = 0;
    for (size_t i = 0; entry.parameter_sizes[i]; i++) {
        require_valid((bytes += entry.parameter_sizes[i]) <= MAX_PARAMETER_BYTES, "the parameters are too large");
        const char *value = (const char *)p.kernelParams[i];
        launch.parameters.emplace_back(value, value + entry.parameter_sizes[i]);
    }
    return launch;
}

void run(const std::vector<Node> &graph) {
    std::vector<size_t> waiting, ready;
    for (const Node &node : graph) {
        if (node.edges_in == 0) ready.push_back(waiting.size());
        waiting.push_back(node.edges_in);
    }
    while (!ready.empty()) {
        // Half of the time the newest goes first. That lets one chain run far ahead of another.
        if (random_below(2)) std::swap(ready[random_below(ready.size())], ready.back());
        const Node &node = graph[ready.back()];
        ready.pop_back();
        execute(node.launch);
        for (size_t follower : node.followers) {
            if (--waiting[follower] == 0) ready.push_back(follower);
        }
    }
    check_margins(current());
}

}  // namespace

extern "C" {

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    return call(__func__, [&] {
        current();
        require_valid(flags == 0, "the flags must be 0");
        *graph = graphs.add({});
    });
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph handle, const CUgraphNode *after, size_t count,
                                 const CUDA_KERNEL_NODE_PARAMS *parameters) {
    return call(__func__, [&] {
        CUgraph_st &graph = graphs[handle];
        Node added = {check_launch(*parameters), 0, {}};
        require_valid(after || count == 0, "the dependencies are missing");
        require_valid(std::set(after, after + count).size() == count, "a dependency is given twice");
        for (size_t i = 0; i < count; i++) require_valid(nodes[after[i]].graph == handle, "a node is of another graph");
        // Tests lose an edge on purpose, to show that the loss is noticed.
        const long dropped = setting("DROP_EDGE", -1);
        for (size_t i = 0; i < count; i++) {
            if (graph.edges++ == dropped) continue;
            graph.nodes[after[i]->index].followers.push_back(graph.nodes.size());
            added.edges_in++;
        }
        graph.handles.push_back(*node = nodes.add({handle, graph.nodes.size()}));
        graph.nodes.push_back(std::move(added));
    });
}

CUresult cuGraphDestroy(CUgraph graph) {
    return call(__func__, [&] {
        for (CUgraphNode node : graphs[graph].handles) nodes.remove(node);
        graphs.remove(graph);
    });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    return call(__func__, [&] {
        require_valid(flags == 0, "no flag is emulated");
        for (const Node &node : graphs[graph].nodes) require_current(loaded(node.launch.function).context);
        *executable = executables.add({current(), std::make_shared<std::vector<Node>>(graph->nodes)});
    });
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) {
    return call(__func__, [&] {
        require_current(executables[executable].context);
        enqueue(stream, [] {});
    });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    return call(__func__, [&] {
        require_current(executables[executable].context);
        enqueue(stream, [graph = executable->nodes] { run(*graph); });
    });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return call(__func__, [&] {
        require_current(executables[executable].context);
        executables.remove(executable);
    });
}

}  // extern "C"
