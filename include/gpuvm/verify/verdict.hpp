#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/guest/addresses.hpp"
#include "gpuvm/protocol/report.hpp"

namespace gpuvm {

enum class Status { pass, fail, skip };

[[nodiscard]] std::string_view name_of(Status status);

struct CheckResult {
    std::string_view name;
    /// Addresses in the guest. Empty if the check is about no one GPU.
    std::optional<PciAddress> gpu = {};
    std::optional<PciAddress> peer = {};
    /// Where it can be told from the card's twins.
    std::optional<PciAddress> host_gpu = {};
    protocol::Metrics metrics = {};
    std::optional<Finding> failure = {};
    std::optional<std::string> skipped = {};

    [[nodiscard]] Status status() const;
};

struct Verdict {
    std::optional<std::string> domain = {};
    std::optional<GuestAddress> address = {};
    std::vector<CheckResult> checks = {};
    std::vector<Finding> warnings = {};

    /// No failure, and at least one CUDA check that passed.
    [[nodiscard]] bool passed() const;
    /// The failures, then the warnings.
    [[nodiscard]] std::vector<Finding> findings() const;
};

/// The one check that needs no CUDA.
inline constexpr std::string_view guest_pci_check = "guest-pci";

} // namespace gpuvm
