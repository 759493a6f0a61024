#pragma once

#include "gpuvm/base/pci.hpp"

#include <nlohmann/json_fwd.hpp>

#include <map>
#include <variant>

/// What the probe tells gpuvm, one JSON object a line: System, Cuda, a Result for each task, End.
/// gpuvm always sends its own probe, so both sides have the same version of this file.
namespace gpuvm::protocol {

struct GuestDevice {
    PciIdentity identity;
    std::optional<std::string> driver;
    std::vector<Bar> bars;

    bool operator==(const GuestDevice&) const = default;
};

/// What can be seen without CUDA.
struct System {
    std::vector<GuestDevice> pci;
    /// The version of NVIDIA's kernel module, if it is loaded.
    std::optional<std::string> module_version;
    /// CUDA_VISIBLE_DEVICES
    std::optional<std::string> visible_devices;

    bool operator==(const System&) const = default;
};

enum class FaultKind { no_library, cuda_error, wrong_result, p2p_corrupt, crashed, timed_out };

struct Fault {
    FaultKind kind = FaultKind::cuda_error;
    std::string message;
    /// The CUresult of a `cuda_error`.
    int cuda_result = 0;

    bool operator==(const Fault&) const = default;
};

struct CudaDevice {
    PciAddress address;
    std::string name;
    /// Compute processes that used the GPU before the probe did.
    unsigned other_processes = 0;

    bool operator==(const CudaDevice&) const = default;
};

/// The outcome of starting CUDA. Tasks name a device by its place in `devices`.
struct Cuda {
    std::vector<CudaDevice> devices;
    std::optional<Fault> fault;

    bool operator==(const Cuda&) const = default;
};

enum class Check { device_query, vector_add, p2p };

[[nodiscard]] std::string_view name_of(Check check);

struct Task {
    Check check = Check::device_query;
    std::size_t device = 0;
    /// The receiving GPU of a `p2p` task.
    std::optional<std::size_t> peer = {};

    bool operator==(const Task&) const = default;
};

inline constexpr std::size_t most_devices = 128;

/// The whole suite. The probe runs it, and gpuvm accepts no report that lacks a part of it.
[[nodiscard]] std::vector<Task> tasks_for(std::size_t device_count);

using Metric = std::variant<std::int64_t, double, std::string>;
using Metrics = std::map<std::string, Metric>;

[[nodiscard]] nlohmann::json metrics_json(const Metrics& metrics);

/// A pass, unless it has a fault or a reason for skipping.
struct Outcome {
    Metrics metrics = {};
    std::optional<Fault> fault = {};
    std::optional<std::string> skipped = {};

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

using Record = std::variant<System, Cuda, Result, End>;

/// One line, with its newline.
[[nodiscard]] std::string encode(const Record& record);
/// Throws std::runtime_error for anything but a record.
[[nodiscard]] Record decode(std::string_view line);

} // namespace gpuvm::protocol
