// Device memory. Each allocation lies between guard pages, and can be touched only while its own context works.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "driver.h"

using namespace emulator;

namespace {

constexpr size_t ALIGNMENT = 256;
constexpr size_t GUARD_BYTES = 64 << 20;
// Fills what an allocation leaves of its first and last page.
constexpr char MARGIN = '\xa5';

struct Allocation {
    CUcontext context;
    char *base;
    size_t bytes;
    char *pages;
    size_t page_bytes;

    void protect(int protection) const { mprotect(pages, page_bytes, protection); }
    void unmap() const { munmap(pages - GUARD_BYTES, page_bytes + 2 * GUARD_BYTES); }
};

std::map<CUdeviceptr, Allocation> allocations;
CUcontext exposed = nullptr;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

size_t total_bytes() { return size_t(setting("MEMORY_MIB", 80 << 10)) << 20; }

size_t free_bytes(CUcontext context) {
    size_t used = 0;
    for (const auto &[address, allocation] : allocations) used += allocation.context == context ? allocation.bytes : 0;
    return total_bytes() - used;
}

char *locate(CUcontext context, CUdeviceptr address, size_t bytes) {
    auto after = allocations.upper_bound(address);
    require(after != allocations.begin(), CUDA_ERROR_INVALID_VALUE, "the pointer is in no allocation");
    const auto &[base, allocation] = *--after;
    require(bytes <= allocation.bytes && address - base <= allocation.bytes - bytes, CUDA_ERROR_INVALID_VALUE,
            "the bytes do not lie in one allocation");
    require(allocation.context == context, CUDA_ERROR_INVALID_VALUE, "the pointer belongs to another device");
    return (char *)address;
}

}  // namespace

void emulator::expose_memory(CUcontext context) {
    if (exposed == context) return;
    exposed = context;
    for (const auto &[address, allocation] : allocations) {
        allocation.protect(allocation.context == context ? PROT_READ | PROT_WRITE : PROT_NONE);
    }
}

void emulator::check_margins(CUcontext context) {
    const auto intact = [](const char *from, const char *to) { return std::count(from, to, MARGIN) == to - from; };
    for (const auto &[address, a] : allocations) {
        require(a.context != context || (intact(a.pages, a.base) && intact(a.base + a.bytes, a.pages + a.page_bytes)),
                CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel wrote just outside an allocation");
    }
}

void emulator::free_all_memory(CUcontext context) {
    for (auto at = allocations.begin(); at != allocations.end();) {
        if (at->second.context != context) {
            ++at;
            continue;
        }
        at->second.unmap();
        at = allocations.erase(at);
    }
}

extern "C" {

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    return call(__func__, [&] {
        *free = free_bytes(current());
        *total = total_bytes();
    });
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    return call(__func__, [&] {
        const CUcontext context = current();
        require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "the size is 0");
        require(bytes <= free_bytes(context), CUDA_ERROR_OUT_OF_MEMORY, "the device is full");
        const size_t page_bytes = round_up(bytes, sysconf(_SC_PAGESIZE));
        void *mapping = mmap(nullptr, page_bytes + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(mapping != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY, "the host is out of addresses");
        char *pages = (char *)mapping + GUARD_BYTES, *base = pages + page_bytes - round_up(bytes, ALIGNMENT);
        const Allocation allocation = {context, base, bytes, pages, page_bytes};
        if (mprotect(pages, page_bytes, PROT_READ | PROT_WRITE) != 0) {
            allocation.unmap();
            throw Refusal{CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory"};
        }
        std::fill(pages, base, MARGIN);
        fill_with_garbage(base, bytes);
        std::fill(base + bytes, pages + page_bytes, MARGIN);
        if (context != exposed) allocation.protect(PROT_NONE);
        allocations.emplace(*address = (CUdeviceptr)base, allocation);
    });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    return call(__func__, [&] {
        const auto found = allocations.find(address);
        require(found != allocations.end(), CUDA_ERROR_INVALID_VALUE, "no allocation starts there");
        require_current(found->second.context);
        found->second.unmap();
        allocations.erase(found);
    });
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return call(__func__, [&] {
        locate(current(), to, bytes);
        enqueue(stream, [=] { memcpy(locate(current(), to, bytes), from, bytes); });
    });
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return call(__func__, [&] {
        locate(current(), from, bytes);
        enqueue(stream, [=] { memcpy(to, locate(current(), from, bytes), bytes); });
    });
}

}  // extern "C"
