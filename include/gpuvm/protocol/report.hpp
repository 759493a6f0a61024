#pragma once

#include "gpuvm/protocol/device.hpp"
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

    bool operator==(const Modules&) const = default;
};

/// What can be seen without NVIDIA's libraries. It is read after CUDA's start, which may load the modules.
struct System {
    std::vector<GuestDevice> pci;
    Modules modules = {};
    /// CUDA_VISIBLE_DEVICES
    std::optional<std::string> visible_devices = {};

    bool operator==(const System&) const = default;
};

struct ManagedGpu {
    PciAddress address;
    std::string uuid = {};
    /// Those that used the GPU before the probe did.
    unsigned processes = 0;
    bool mig = false;
    /// The UUID of its first MIG instance.
    std::optional<std::string> instance = {};

    bool operator==(const ManagedGpu&) const = default;
};

/// What NVML says. It is blank without NVML.
struct Management {
    std::optional<std::string> driver_version = {};
    std::vector<ManagedGpu> gpus = {};
    /// It hung or crashed.
    bool broke_down = false;

    /// Blank for a GPU that NVML does not list.
    [[nodiscard]] ManagedGpu of(PciAddress address) const;

    bool operator==(const Management&) const = default;
};

enum class FaultKind {
    no_library,
    old_library,
    cuda_error,
    crashed,
    timed_out,
    gpu_lost,
    wrong_result,
    memory_corrupt,
    sm_faulty,
    transfer_corrupt,
    p2p_corrupt,
    no_overlap,
    sharing_failed,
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
    bool operator==(const End&) const = default;
};

using Record = std::variant<Start, System, Management, Cuda, Begun, Sample, Result, End>;

/// One line, with its newline.
[[nodiscard]] std::string encode(const Record& record);
/// Throws std::runtime_error for anything but a record.
[[nodiscard]] Record decode(std::string_view line);

} // namespace gpuvm::protocol
