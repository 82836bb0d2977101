// The types and constants of cuda.h and nvrtc.h that the stand-ins use, so that they build with no CUDA installed.
//
// A test defines REAL_HEADERS. Then each constant and field here is compared with NVIDIA's, and a function whose
// signature differs from theirs does not compile.
#pragma once

#include <cstddef>

#define DRIVER_RESULTS(X)                  \
    X(CUDA_SUCCESS, 0)                     \
    X(CUDA_ERROR_INVALID_VALUE, 1)         \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)         \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)       \
    X(CUDA_ERROR_INVALID_DEVICE, 101)      \
    X(CUDA_ERROR_INVALID_IMAGE, 200)       \
    X(CUDA_ERROR_INVALID_CONTEXT, 201)     \
    X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209)   \
    X(CUDA_ERROR_INVALID_HANDLE, 400)      \
    X(CUDA_ERROR_NOT_FOUND, 500)           \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)     \
    X(CUDA_ERROR_ILLEGAL_INSTRUCTION, 715) \
    X(CUDA_ERROR_MISALIGNED_ADDRESS, 716)  \
    X(CUDA_ERROR_LAUNCH_FAILED, 719)

#define DEVICE_ATTRIBUTES(X)                            \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)     \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)

#define COMPILER_RESULTS(X)          \
    X(NVRTC_SUCCESS, 0)              \
    X(NVRTC_ERROR_INVALID_INPUT, 3)  \
    X(NVRTC_ERROR_INVALID_OPTION, 5)

#ifdef REAL_HEADERS

#include <cuda.h>
#include <nvrtc.h>

#define COMPARE(name, value) static_assert(name == value);
DRIVER_RESULTS(COMPARE) DEVICE_ATTRIBUTES(COMPARE) COMPILER_RESULTS(COMPARE)

#else

#define DECLARE(name, value) name = value,
enum CUresult { DRIVER_RESULTS(DECLARE) };
enum CUdevice_attribute : unsigned { DEVICE_ATTRIBUTES(DECLARE) };
enum nvrtcResult { COMPILER_RESULTS(DECLARE) };

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUkern_st *CUkernel;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct _nvrtcProgram *nvrtcProgram;

struct CUDA_KERNEL_NODE_PARAMS {
    CUfunction func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra;
    CUkernel kern;
    CUcontext ctx;
};

#endif

#define FIELD_AT(field, offset) static_assert(offsetof(CUDA_KERNEL_NODE_PARAMS, field) == offset);
FIELD_AT(func, 0) FIELD_AT(gridDimX, 8) FIELD_AT(gridDimY, 12) FIELD_AT(gridDimZ, 16)
FIELD_AT(blockDimX, 20) FIELD_AT(blockDimY, 24) FIELD_AT(blockDimZ, 28) FIELD_AT(sharedMemBytes, 32)
FIELD_AT(kernelParams, 40) FIELD_AT(extra, 48) FIELD_AT(kern, 56) FIELD_AT(ctx, 64)
static_assert(sizeof(CUDA_KERNEL_NODE_PARAMS) == 72 && sizeof(CUresult) == 4 && sizeof(nvrtcResult) == 4);

// The stand-in NVRTC's output is this, the target, a newline and the source. No real driver would load it.
constexpr char IMAGE_MAGIC[] = "cer emulator image for ";
