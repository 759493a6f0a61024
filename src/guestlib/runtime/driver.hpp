#pragma once

#include "guestlib/runtime/failure.hpp"

#include <atomic>

/// The way to libcuda.so.1. No lock of this library may be held during a call to it: the dynamic loader holds its own
/// lock while a library registers kernels, and a call to the driver may need that lock.
namespace gpuvm::guestlib::runtime {

/// Loads libcuda.so.1 if that has not happened yet, and tells whether there is one.
bool load_driver();

/// The address of a symbol of the loaded driver, or null.
void* find_in_driver(const char* symbol);

/// A function of the driver, which is looked up at its first call.
template <typename... Arguments>
class DriverFunction {
public:
    constexpr DriverFunction(const char* symbol) : symbol_(symbol) {}

    Error attempt(Arguments... arguments) {
        void* address = address_.load(std::memory_order_acquire);
        if (address == nullptr) [[unlikely]] {
            address = find_in_driver(symbol_);
            if (address == nullptr) {
                return Error::needs_newer_driver;
            }
            address_.store(address, std::memory_order_release);
        }
        return reinterpret_cast<Error (*)(Arguments...)>(address)(arguments...);
    }

    void operator()(Arguments... arguments) { check(attempt(arguments...)); }

private:
    const char* symbol_;
    std::atomic<void*> address_ = nullptr;
};

/// The three forms in which the driver has a copy or a fill.
template <typename... Arguments>
struct QueuedFunction {
    DriverFunction<Arguments...> legacy, per_thread;
    DriverFunction<Arguments..., Stream> async;

    void operator()(Arguments... arguments, Queue queue) {
        if (queue.blocking) {
            (queue.stream == Stream::per_thread ? per_thread : legacy)(arguments...);
        } else {
            async(arguments..., queue.stream);
        }
    }
};

namespace cu {

using std::size_t;

inline DriverFunction<unsigned> init{"cuInit"};
inline DriverFunction<int*> driver_get_version{"cuDriverGetVersion"};
inline DriverFunction<const char*, void**, int, std::uint64_t, int*> get_proc_address{"cuGetProcAddress_v2"};

inline DriverFunction<int*> device_get_count{"cuDeviceGetCount"};
inline DriverFunction<char*, int, int> device_get_name{"cuDeviceGetName"};
inline DriverFunction<char*, int> device_get_uuid{"cuDeviceGetUuid_v2"};
inline DriverFunction<size_t*, int> device_total_mem{"cuDeviceTotalMem_v2"};
inline DriverFunction<int*, int, int> device_get_attribute{"cuDeviceGetAttribute"};

inline DriverFunction<Context*, int> primary_retain{"cuDevicePrimaryCtxRetain"};
inline DriverFunction<int> primary_release{"cuDevicePrimaryCtxRelease_v2"};
inline DriverFunction<int> primary_reset{"cuDevicePrimaryCtxReset_v2"};
inline DriverFunction<int, unsigned> primary_set_flags{"cuDevicePrimaryCtxSetFlags_v2"};
inline DriverFunction<int, unsigned*, int*> primary_get_state{"cuDevicePrimaryCtxGetState"};
inline DriverFunction<Context*> ctx_get_current{"cuCtxGetCurrent"};
inline DriverFunction<Context> ctx_set_current{"cuCtxSetCurrent"};
inline DriverFunction<int*> ctx_get_device{"cuCtxGetDevice"};
inline DriverFunction<> ctx_synchronize{"cuCtxSynchronize"};
inline DriverFunction<unsigned*> ctx_get_flags{"cuCtxGetFlags"};
inline DriverFunction<Context, unsigned> ctx_enable_peer{"cuCtxEnablePeerAccess"};
inline DriverFunction<Context> ctx_disable_peer{"cuCtxDisablePeerAccess"};

inline DriverFunction<Library*, const void*, void*, void*, unsigned, void*, void*, unsigned> library_load{
    "cuLibraryLoadData"};
inline DriverFunction<Library> library_unload{"cuLibraryUnload"};
inline DriverFunction<Kernel*, Library, const char*> library_get_kernel{"cuLibraryGetKernel"};
inline DriverFunction<char**, size_t*, Library, const char*> library_get_global{"cuLibraryGetGlobal"};
inline DriverFunction<Function> func_load{"cuFuncLoad"};
inline DriverFunction<Function*, Kernel> kernel_get_function{"cuKernelGetFunction"};
inline DriverFunction<int, int, Kernel, int> kernel_set_attribute{"cuKernelSetAttribute"};
inline DriverFunction<int*, int, Function> func_get_attribute{"cuFuncGetAttribute"};
inline DriverFunction<Function, int, int> func_set_attribute{"cuFuncSetAttribute"};
inline DriverFunction<Function, int> func_set_cache{"cuFuncSetCacheConfig"};
inline DriverFunction<Function, int> func_set_banks{"cuFuncSetSharedMemConfig"};
inline DriverFunction<const char**, Function> func_get_name{"cuFuncGetName"};
inline DriverFunction<Function, size_t, size_t*, size_t*> func_get_param_info{"cuFuncGetParamInfo"};
inline DriverFunction<int*, Function, int, size_t, unsigned> active_blocks{
    "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags"};
inline DriverFunction<size_t*, Function, int, int> available_shared{"cuOccupancyAvailableDynamicSMemPerBlock"};
inline DriverFunction<int*, Function, const DriverLaunchConfig*> active_clusters{"cuOccupancyMaxActiveClusters"};
inline DriverFunction<int*, Function, const DriverLaunchConfig*> cluster_size{"cuOccupancyMaxPotentialClusterSize"};

template <typename... Rest>
using LaunchFunction = DriverFunction<Kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                      Stream, void**, Rest...>;
inline LaunchFunction<void**> launch_kernel{"cuLaunchKernel"};
inline LaunchFunction<> launch_cooperative_kernel{"cuLaunchCooperativeKernel"};
inline DriverFunction<const DriverLaunchConfig*, Kernel, void**, void**> launch_kernel_ex{"cuLaunchKernelEx"};

inline DriverFunction<void**, size_t> mem_alloc{"cuMemAlloc_v2"};
inline DriverFunction<void**, size_t*, size_t, size_t, unsigned> mem_alloc_pitch{"cuMemAllocPitch_v2"};
inline DriverFunction<void*> mem_free{"cuMemFree_v2"};
inline DriverFunction<void**, size_t, unsigned> mem_host_alloc{"cuMemHostAlloc"};
inline DriverFunction<void*> mem_free_host{"cuMemFreeHost"};
inline DriverFunction<unsigned, const int*, void* const*, const void*> pointer_get_attributes{"cuPointerGetAttributes"};

using LinearCopy = QueuedFunction<void*, const void*, size_t>;
inline LinearCopy copy_any{"cuMemcpy", "cuMemcpy_ptds", "cuMemcpyAsync"};
inline LinearCopy copy_to_device{"cuMemcpyHtoD_v2", "cuMemcpyHtoD_v2_ptds", "cuMemcpyHtoDAsync_v2"};
inline LinearCopy copy_to_host{"cuMemcpyDtoH_v2", "cuMemcpyDtoH_v2_ptds", "cuMemcpyDtoHAsync_v2"};
inline LinearCopy copy_on_device{"cuMemcpyDtoD_v2", "cuMemcpyDtoD_v2_ptds", "cuMemcpyDtoDAsync_v2"};
inline QueuedFunction<void*, Context, const void*, Context, size_t> copy_between{"cuMemcpyPeer", "cuMemcpyPeer_ptds",
                                                                                 "cuMemcpyPeerAsync"};
inline QueuedFunction<const DriverCopy*> copy_box{"cuMemcpy3D_v2", "cuMemcpy3D_v2_ptds", "cuMemcpy3DAsync_v2"};
inline QueuedFunction<const void*, unsigned char, size_t> fill_bytes{"cuMemsetD8_v2", "cuMemsetD8_v2_ptds",
                                                                     "cuMemsetD8Async"};
inline QueuedFunction<const void*, size_t, unsigned char, size_t, size_t> fill_rows{
    "cuMemsetD2D8_v2", "cuMemsetD2D8_v2_ptds", "cuMemsetD2D8Async"};

template <typename... Rest>
using AddNodeFunction = DriverFunction<Node*, Graph, const Node*, Rest...>;
inline AddNodeFunction<const void*, size_t, AnyNode*> graph_add_node{"cuGraphAddNode_v2"};
inline AddNodeFunction<size_t, const DriverKernelNode*> graph_add_kernel{"cuGraphAddKernelNode_v2"};
inline AddNodeFunction<size_t, const DriverCopy*, Context> graph_add_copy{"cuGraphAddMemcpyNode"};
inline DriverFunction<Node, DriverKernelNode*> node_get_kernel{"cuGraphKernelNodeGetParams_v2"};
inline DriverFunction<Node, DriverCopy*> node_get_copy{"cuGraphMemcpyNodeGetParams"};
inline DriverFunction<Node, const DriverKernelNode*> node_set_kernel{"cuGraphKernelNodeSetParams_v2"};
inline DriverFunction<Node, const DriverCopy*> node_set_copy{"cuGraphMemcpyNodeSetParams"};
inline DriverFunction<Node, const void*> node_set_fill{"cuGraphMemsetNodeSetParams"};
inline DriverFunction<Node, const void*> node_set_host{"cuGraphHostNodeSetParams"};
inline DriverFunction<Node, void*> node_set_wait{"cuGraphEventWaitNodeSetEvent"};
inline DriverFunction<Node, void*> node_set_record{"cuGraphEventRecordNodeSetEvent"};
inline DriverFunction<Exec, Node, const DriverKernelNode*> exec_set_kernel{"cuGraphExecKernelNodeSetParams_v2"};
inline DriverFunction<Exec, Node, const DriverCopy*, Context> exec_set_copy{"cuGraphExecMemcpyNodeSetParams"};
inline DriverFunction<Exec, Node, const void*, Context> exec_set_fill{"cuGraphExecMemsetNodeSetParams"};
inline DriverFunction<Exec, Node, const void*> exec_set_host{"cuGraphExecHostNodeSetParams"};
inline DriverFunction<Exec, Node, void*> exec_set_graph{"cuGraphExecChildGraphNodeSetParams"};
inline DriverFunction<Exec, Node, void*> exec_set_wait{"cuGraphExecEventWaitNodeSetEvent"};
inline DriverFunction<Exec, Node, void*> exec_set_record{"cuGraphExecEventRecordNodeSetEvent"};

} // namespace cu
} // namespace gpuvm::guestlib::runtime
