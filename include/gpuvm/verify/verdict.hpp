#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/guest/addresses.hpp"
#include "gpuvm/protocol/report.hpp"

namespace gpuvm {

enum class Status { pass, fail, skip };

[[nodiscard]] std::string_view name_of(Status status);

/// A GPU's address in the guest, and on the host where that can be known.
struct GpuName {
    std::optional<PciAddress> guest = {};
    std::optional<PciAddress> host = {};

    /// "0000:01:00.0 (host 0000:81:00.0)"
    [[nodiscard]] std::string str() const;
    explicit operator bool() const { return guest || host; }

    bool operator==(const GpuName&) const = default;
};

/// The rows that hold the criteria, beside those of the checks.
inline constexpr std::string_view require_row = "require";
inline constexpr std::string_view baseline_row = "baseline";

struct CheckResult {
    std::string_view name;
    /// Blank if the check is about no one GPU.
    GpuName gpu = {};
    GpuName peer = {};
    /// Its ranks were all on one GPU, so it says nothing of any link.
    bool loopback = false;
    protocol::Metrics metrics = {};
    std::vector<protocol::Metrics> samples = {};
    double seconds = 0;
    std::optional<Finding> failure = {};
    /// The place in the verdict of the check whose failure explains this one's.
    std::optional<std::size_t> explained_by = {};
    std::optional<std::string> skipped = {};
    std::vector<Finding> warnings = {};

    [[nodiscard]] Status status() const;
    [[nodiscard]] bool is(protocol::Check check) const { return name == name_of(check); }
    /// It is a check between GPUs.
    [[nodiscard]] bool is_joint() const;
    /// Returns the description of the row's check, or null for a `require` or `baseline` row.
    [[nodiscard]] const protocol::CheckInfo* info() const;
    /// Returns what the text output shows of the row's metrics.
    [[nodiscard]] protocol::DisplayedMetrics displayed_metrics() const;
    /// "0000:01:00.0 to 0000:02:00.0"; empty for no GPU.
    [[nodiscard]] std::string place() const;
    /// "memory on 0000:01:00.0"
    [[nodiscard]] std::string label() const;

    /// Only the first failure is kept.
    void fail(Finding finding);
    void warn(Finding finding) { warnings.push_back(as_warning(std::move(finding))); }
};

struct TestedGpu {
    GpuName name;
    protocol::CudaDevice device;
    /// By another process, so that its rates say nothing.
    bool in_use = false;
    /// It is a share of a card, whose other guests cannot be seen.
    bool is_vgpu = false;
};

/// A card as NVML shows it, also if CUDA does not.
struct SeenCard {
    GpuName name;
    std::string uuid;
    bool mig = false;
    protocol::Settings settings = {};
};

/// Something that a pass says nothing about.
struct Untested {
    /// Checks, or parts of one.
    std::vector<std::string> what;
    /// None if it is about no GPU in particular.
    std::vector<GpuName> gpus;
    std::string reason;

    /// "memory, burn on 0000:01:00.0: another process is using the GPU"
    [[nodiscard]] std::string str() const;
};

struct Verdict {
    std::optional<std::string> domain = {};
    std::optional<GuestAddress> address = {};
    std::vector<TestedGpu> gpus = {};
    std::vector<CheckResult> checks = {};
    /// Those that belong to no one check.
    std::vector<Finding> warnings = {};
    std::vector<SeenCard> cards = {};
    std::vector<Untested> untested = {};

    [[nodiscard]] bool has_failure() const;
    /// No failure, and at least one CUDA check that passed.
    [[nodiscard]] bool passed() const;
    /// The failures that no other explains, then the warnings.
    [[nodiscard]] std::vector<Finding> findings() const;
    /// The first CUDA device at that address.
    [[nodiscard]] const TestedGpu* find(const GpuName& name) const;
};

} // namespace gpuvm
