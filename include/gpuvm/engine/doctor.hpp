#pragma once

#include "gpuvm/engine/observe/observe.hpp"
#include "gpuvm/plan/checks/devices.hpp"
#include "gpuvm/plan/select/selection.hpp"

namespace gpuvm {

struct DoctorRequest {
    std::optional<std::string> domain;
    Selectors selectors;
    std::vector<Code> forced = {};
    bool shared = false;
    bool all_vendors = false;
};

struct DoctorReport {
    std::optional<std::string> domain = {};
    Host host = {};
    /// The cards that were looked at.
    std::vector<PciAddress> gpus = {};
    Findings findings = {};

    /// No finding is an error.
    [[nodiscard]] bool passed() const;
};

/// Takes no lock, and changes nothing.
[[nodiscard]] DoctorReport doctor(const Sources& sources, const DoctorRequest& request);

} // namespace gpuvm
