#pragma once

#include "gpuvm/base/library.hpp"
#include "gpuvm/protocol/report.hpp"

#include <stdexcept>

namespace gpuvm::probe {

/// Ends a check.
class Failure : public std::runtime_error {
public:
    Failure(protocol::FaultKind kind, const std::string& message, int cuda_result = 0)
        : std::runtime_error(message), kind_(kind), cuda_result_(cuda_result) {}

    [[nodiscard]] protocol::Fault fault() const { return {kind_, what(), cuda_result_}; }

private:
    protocol::FaultKind kind_;
    int cuda_result_;
};

using CuDevice = int;
using CuPointer = unsigned long long;
using CuContext = struct OpaqueContext*;
using CuModule = struct OpaqueModule*;
using CuFunction = struct OpaqueFunction*;
using CuEvent = struct OpaqueEvent*;
using CuStream = struct OpaqueStream*;

enum class CuAttribute : int {
    multiprocessors = 16,
    memory_clock_khz = 36,
    memory_bus_bits = 37,
    capability_major = 75,
    capability_minor = 76,
};

/// Throws `no_library` if libcuda.so.1, or that function, is missing.
[[nodiscard]] void* driver_symbol(const char* name);
[[noreturn]] void throw_cuda_error(const char* function, int result);

/// A function of the CUDA driver API, looked up when it is called.
template <typename... Args>
struct DriverCall {
    const char* name;

    /// Returns the CUresult.
    int attempt(Args... args) const { // NOLINT(modernize-use-nodiscard): destructors have no use for it
        return reinterpret_cast<int (*)(Args...)>(driver_symbol(name))(args...);
    }
    void operator()(Args... args) const {
        if (const int result = attempt(args...); result != 0) {
            throw_cuda_error(name, result);
        }
    }
};

/// The names without _v2 would take 32-bit sizes.
namespace cu {
inline constexpr DriverCall<unsigned> init{"cuInit"};
inline constexpr DriverCall<int*> driver_version{"cuDriverGetVersion"};
inline constexpr DriverCall<int*> device_count{"cuDeviceGetCount"};
inline constexpr DriverCall<CuDevice*, int> device{"cuDeviceGet"};
inline constexpr DriverCall<char*, int, CuDevice> device_name{"cuDeviceGetName"};
inline constexpr DriverCall<char*, int, CuDevice> device_bus_id{"cuDeviceGetPCIBusId"};
inline constexpr DriverCall<unsigned char*, CuDevice> device_uuid{"cuDeviceGetUuid"};
inline constexpr DriverCall<std::size_t*, CuDevice> device_memory{"cuDeviceTotalMem_v2"};
inline constexpr DriverCall<int*, CuAttribute, CuDevice> device_attribute{"cuDeviceGetAttribute"};
inline constexpr DriverCall<int*, CuDevice, CuDevice> can_access_peer{"cuDeviceCanAccessPeer"};
inline constexpr DriverCall<CuContext*, CuDevice> context_retain{"cuDevicePrimaryCtxRetain"};
inline constexpr DriverCall<CuDevice> context_release{"cuDevicePrimaryCtxRelease"};
inline constexpr DriverCall<CuContext> context_select{"cuCtxSetCurrent"};
inline constexpr DriverCall<> synchronize{"cuCtxSynchronize"};
inline constexpr DriverCall<CuContext, unsigned> enable_peer_access{"cuCtxEnablePeerAccess"};
inline constexpr DriverCall<CuContext> disable_peer_access{"cuCtxDisablePeerAccess"};
inline constexpr DriverCall<CuModule*, const void*> module_load{"cuModuleLoadData"};
inline constexpr DriverCall<CuModule> module_unload{"cuModuleUnload"};
inline constexpr DriverCall<CuFunction*, CuModule, const char*> module_function{"cuModuleGetFunction"};
inline constexpr DriverCall<CuFunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CuStream,
                            void**, void**>
    launch{"cuLaunchKernel"};
inline constexpr DriverCall<std::size_t*, std::size_t*> memory_info{"cuMemGetInfo_v2"};
inline constexpr DriverCall<CuPointer*, std::size_t> allocate{"cuMemAlloc_v2"};
inline constexpr DriverCall<CuPointer> free{"cuMemFree_v2"};
inline constexpr DriverCall<CuPointer, unsigned, std::size_t> set_words{"cuMemsetD32_v2"};
inline constexpr DriverCall<CuPointer, const void*, std::size_t> upload{"cuMemcpyHtoD_v2"};
inline constexpr DriverCall<void*, CuPointer, std::size_t> download{"cuMemcpyDtoH_v2"};
inline constexpr DriverCall<CuPointer, CuContext, CuPointer, CuContext, std::size_t, CuStream> copy_peer{
    "cuMemcpyPeerAsync"};
inline constexpr DriverCall<CuEvent*, unsigned> event_create{"cuEventCreate"};
inline constexpr DriverCall<CuEvent> event_destroy{"cuEventDestroy_v2"};
inline constexpr DriverCall<CuEvent, CuStream> event_record{"cuEventRecord"};
inline constexpr DriverCall<CuEvent> event_wait{"cuEventSynchronize"};
inline constexpr DriverCall<float*, CuEvent, CuEvent> event_elapsed{"cuEventElapsedTime"};
} // namespace cu

} // namespace gpuvm::probe
