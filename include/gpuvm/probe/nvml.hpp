#pragma once

#include "gpuvm/base/library.hpp"
#include "gpuvm/base/pci.hpp"

namespace gpuvm::probe {

/// NVIDIA's management library. Its absence, or a query that the card lacks, is no fault: the answer is then empty.
class Nvml {
public:
    Nvml();
    Nvml(const Nvml&) = delete;
    Nvml& operator=(const Nvml&) = delete;
    ~Nvml();

    [[nodiscard]] std::optional<std::string> driver_version() const;
    [[nodiscard]] std::optional<unsigned> compute_processes(PciAddress gpu) const;

private:
    /// The nvmlReturn_t.
    template <typename... Args>
    int call(const char* name, Args... args) const;

    Library library_{"libnvidia-ml.so.1"};
    bool started_ = false;
};

} // namespace gpuvm::probe
