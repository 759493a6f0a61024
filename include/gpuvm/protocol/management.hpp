#pragma once

#include "gpuvm/protocol/device.hpp"
#include "gpuvm/protocol/metrics.hpp"

/// What NVML says before the checks begin.
namespace gpuvm::protocol {

/// The nvmlReturn_t values that the probe or the diagnosis tells apart.
namespace nvml_results {

inline constexpr int success = 0;
inline constexpr int invalid_argument = 2;
inline constexpr int not_supported = 3;
inline constexpr int insufficient_size = 7;
inline constexpr int insufficient_power = 8;
inline constexpr int irq_issue = 11;
inline constexpr int library_not_found = 12;
inline constexpr int function_not_found = 13;
inline constexpr int corrupted_inforom = 14;
inline constexpr int gpu_is_lost = 15;
inline constexpr int reset_required = 16;
inline constexpr int argument_version_mismatch = 25;
inline constexpr int deprecated = 26;

} // namespace nvml_results

struct GpuProcess {
    unsigned pid = 0;
    /// Empty for a process outside this container.
    std::string name = {};

    bool operator==(const GpuProcess&) const = default;
};

/// The processes that compute on a GPU. Desktop programs and the MPS server are not among them. Empty if NVML failed to
/// list them.
using GpuUsers = std::optional<std::vector<GpuProcess>>;

struct MigInstance {
    std::string uuid;
    /// Also those of other compute instances that share its memory.
    GpuUsers users = std::vector<GpuProcess>();

    bool operator==(const MigInstance&) const = default;
};

/// In the order of nvmlGpuVirtualizationMode_t.
enum class Virtualization { none, passthrough, vgpu, vgpu_host, vsga_host };

[[nodiscard]] std::string_view name_of(Virtualization mode);

struct ManagedGpu {
    PciAddress address;
    std::string uuid = {};
    GpuUsers users = std::vector<GpuProcess>();
    /// A desktop or another graphics program runs on it.
    bool has_graphics = false;
    bool mig = false;
    std::vector<MigInstance> instances = {};
    /// Of the whole card. Under MIG, NVML tells that only to root.
    std::optional<std::int64_t> memory_bytes = {};
    std::optional<Virtualization> virtualization = {};
    Settings settings = {};
    /// The metrics of `health`. They are read here only if CUDA lacks a GPU, since that gets no check.
    Metrics health = {};

    bool operator==(const ManagedGpu&) const = default;
};

/// A GPU on the PCI bus that NVML could not open.
struct RefusedGpu {
    PciAddress address;
    int result = nvml_results::success;

    bool operator==(const RefusedGpu&) const = default;
};

/// It has no GPUs without NVML.
struct Management {
    std::optional<std::string> driver_version = {};
    std::vector<ManagedGpu> gpus = {};
    /// It hung or crashed.
    bool broke_down = false;
    std::vector<RefusedGpu> refused = {};

    [[nodiscard]] bool lists(PciAddress address) const;
    /// Why NVML could not open that GPU; `success` if it did not refuse it.
    [[nodiscard]] int result_for(PciAddress address) const;
    /// Blank for a GPU that NVML does not list.
    [[nodiscard]] ManagedGpu of(PciAddress address) const;
    /// Whether the device is a MIG instance, by CUDA's word or by NVML's.
    [[nodiscard]] bool is_under_mig(const CudaDevice& device) const;
    /// The other processes on that GPU or MIG instance.
    [[nodiscard]] GpuUsers users_of(const CudaDevice& device) const;
    /// Why `memory` and `burn` could harm another process there. Empty if they cannot.
    [[nodiscard]] std::optional<std::string> why_in_use(const CudaDevice& device) const;

    bool operator==(const Management&) const = default;
};

} // namespace gpuvm::protocol
