// The stand-in driver's state. One lock guards all of it, and is held while kernels run.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "api.h"
#include "launch.h"

namespace emulator {

// Ends a call of the API with an error.
struct Refusal {
    CUresult result;
    std::string reason;
};

void require(bool holds, CUresult otherwise, const char *reason);

// Runs the body of an API function under the lock. A refusal is explained on standard error.
CUresult call(const char *name, const std::function<void()> &body);

// The number in the environment variable CER_EMULATE_<name>.
long setting(const char *name, long otherwise);

// All chance comes from one generator, seeded by CER_EMULATE_SEED.
uint32_t random_below(uint32_t bound);
void fill_with_garbage(void *bytes, size_t count);

// The live objects of one kind. No handle is used twice, so one that was destroyed is always refused.
template <class T> class Handles {
    std::vector<std::unique_ptr<T>> dead;
    std::map<T *, std::unique_ptr<T>> live;

  public:
    T *add(T object) {
        auto owner = std::make_unique<T>(std::move(object));
        T *handle = owner.get();
        live.emplace(handle, std::move(owner));
        return handle;
    }

    T &operator[](T *handle) const {
        require(live.count(handle), CUDA_ERROR_INVALID_HANDLE, "the handle is unknown, or was destroyed");
        return *handle;
    }

    void remove(T *handle) {
        (*this)[handle] = T{};
        dead.push_back(std::move(live.extract(handle).mapped()));
    }
};

// The calling thread's context, which must exist and have had no fault.
CUcontext current();

// Refuses an object whose context is not the current one.
void require_current(CUcontext owner);

// Queues work on a stream of the current context. It runs only when the host waits for it, so a missing wait shows.
void enqueue(CUstream stream, std::function<void()> work);

// Lets this context's memory be touched, and no other's.
void expose_memory(CUcontext context);
// Refuses if a kernel wrote just outside an allocation, where no guard page can be.
void check_margins(CUcontext context);
void free_all_memory(CUcontext context);

struct Launch {
    CUfunction function;
    uint3 grid, block;
    std::vector<std::vector<char>> parameters;
};

// The function, if its module is still loaded.
const CUfunc_st &loaded(CUfunction function);

// Runs every thread of the grid, in a random order.
void execute(const Launch &launch);

}  // namespace emulator

struct CUctx_st {
    CUdevice device = 0;
    int references = 0;
    // After a kernel's fault, every call in the context fails with it.
    CUresult fault = CUDA_SUCCESS;
};

struct CUfunc_st {
    CUcontext context = nullptr;
    std::string name;
    const emulator::Entry *entry = nullptr;
};
