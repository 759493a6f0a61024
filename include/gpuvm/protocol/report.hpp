#pragma once

#include "gpuvm/protocol/device.hpp"
#include "gpuvm/protocol/fault_kind.hpp"
#include "gpuvm/protocol/management.hpp"
#include "gpuvm/protocol/metrics.hpp"
#include "gpuvm/protocol/suite.hpp"

/// What the probe tells gpuvm, one JSON object a line: Start, System, Management, Cuda, then Begun, any Samples and a
/// Result for each task, then End. gpuvm always sends its own probe, so both sides have the same version of this file.
namespace gpuvm::protocol {

struct Start {
    bool operator==(const Start&) const = default;
};

struct GuestDevice {
    PciIdentity identity;
    std::optional<std::string> driver;
    std::vector<Bar> bars;
    /// From its root port down.
    std::vector<PciAddress> bridges = {};
    /// The most lanes that the port above it has.
    std::optional<int> slot_width = {};
    std::optional<double> slot_speed_gt_s = {};
    // These two are read only for an NVIDIA GPU that CUDA lacks.
    /// False if its configuration space reads as all ones.
    bool answers = true;
    /// How a container, a cgroup or a module parameter keeps it from this process.
    std::optional<std::string> withheld = {};

    [[nodiscard]] bool is_on_vfio() const;
    bool operator==(const GuestDevice&) const = default;
};

/// The kernel's side of NVIDIA's driver.
struct Modules {
    /// Of `nvidia`, if it is loaded.
    std::optional<std::string> version = {};
    /// It has been built for the running kernel.
    bool installed = false;
    bool uvm_loaded = false;
    /// Secure Boot or lockdown is on, so that only signed modules load.
    bool locked_down = false;
    /// Of the module that DKMS has built for the running kernel.
    std::optional<std::string> built_version = {};
    /// Whether the loaded module, or else the built one, is the open flavour.
    std::optional<bool> is_open = {};
    /// By NVreg_NvLinkDisable.
    bool nvlink_disabled = false;

    bool operator==(const Modules&) const = default;
};

enum class FabricManager { absent, installed, running };

/// The kernel log's messages about NVIDIA's driver. Empty if this user may not read that log.
using KernelMessages = std::optional<std::vector<std::string>>;

/// What can be seen without NVIDIA's libraries. It is read after CUDA's start, which may load the modules.
struct System {
    std::vector<GuestDevice> pci;
    Modules modules = {};
    /// CUDA_VISIBLE_DEVICES
    std::optional<std::string> visible_devices = {};
    /// NVIDIA_VISIBLE_DEVICES, by which a container is given its GPUs.
    std::optional<std::string> container_devices = {};
    KernelMessages kernel_log = {};
    /// Looked for only if CUDA waits for the fabric.
    FabricManager fabric_manager = FabricManager::absent;
    std::int64_t uptime_s = 0;

    bool operator==(const System&) const = default;
};

struct Fault {
    FaultKind kind = FaultKind::cuda_error;
    std::string message;
    /// The CUresult of a `cuda_error`.
    int cuda_result = 0;
    /// The GPU at fault, where a task has several and it is known.
    std::optional<std::size_t> device = {};
    /// It came from making a context or loading the first kernels, so no other check can run on that GPU.
    bool in_setup = false;

    bool operator==(const Fault&) const = default;
};

/// The outcome of starting CUDA.
struct Cuda {
    std::vector<CudaDevice> devices;
    std::optional<Fault> fault = {};
    /// The newest runtime that the driver serves.
    std::optional<Version> version = {};
    /// The driver release in the library's file name.
    std::optional<std::string> library_version = {};

    [[nodiscard]] bool sees(PciAddress gpu) const;
    bool operator==(const Cuda&) const = default;
};

struct Begun {
    Task task;

    bool operator==(const Begun&) const = default;
};

/// One interval of `burn`.
struct Sample {
    Task task;
    Metrics metrics;

    bool operator==(const Sample&) const = default;
};

/// A pass, unless it has a fault or a reason for skipping.
struct Outcome {
    Metrics metrics = {};
    std::optional<Fault> fault = {};
    std::optional<std::string> skipped = {};
    double seconds = 0;

    bool operator==(const Outcome&) const = default;
};

struct Result {
    Task task;
    Outcome outcome;

    bool operator==(const Result&) const = default;
};

struct End {
    /// Those that came after System's.
    KernelMessages kernel_log = {};

    bool operator==(const End&) const = default;
};

using Record = std::variant<Start, System, Management, Cuda, Begun, Sample, Result, End>;

/// One line, with its newline.
[[nodiscard]] std::string encode(const Record& record);
/// Throws std::runtime_error for anything but a record.
[[nodiscard]] Record decode(std::string_view line);

} // namespace gpuvm::protocol
