#pragma once

#include "probe/second_process.hpp"

/// The interface between a CUDA worker and the checks in checks/.
namespace gpuvm::probe {

/// What a check can use: the GPUs, the second process and the suite. A CUDA worker keeps it from one check to the next.
class CheckContext {
public:
    /// Construct this before the driver is loaded, since it may fork the second process.
    CheckContext(const protocol::Suite& suite, std::vector<PciAddress> addresses, const ChildProcess::Channel& channel);

    /// Sets the GPUs' addresses in the worker that listed the CUDA devices, which started without them.
    void set_devices(const protocol::Cuda& cuda);
    [[nodiscard]] std::size_t gpu_count() const { return addresses_.size(); }
    /// Returns a GPU, and creates its CUDA context on first use. A failure to do so is marked `in_setup`.
    [[nodiscard]] Gpu& gpu(std::size_t device);
    /// Returns the second process. Only a check with `uses_second_process` may call this.
    [[nodiscard]] SecondProcess& second_process() { return second_process_.value(); }
    [[nodiscard]] const protocol::Suite& suite() const { return suite_; }
    void emit(const protocol::Sample& sample) const { channel_.emit(sample); }

    /// The GPU of the present task also runs a desktop or another graphics program.
    bool has_graphics = false;

private:
    const protocol::Suite& suite_;
    std::vector<PciAddress> addresses_;
    const ChildProcess::Channel& channel_;
    std::optional<SecondProcess> second_process_;
    std::map<std::size_t, Gpu> gpus_;
};

/// Runs one check. Each check that needs CUDA specializes this in its own file in checks/, and the probe does not link
/// if one is missing. A check adds its metrics to `outcome` as it goes, and throws Failure if it fails.
template <protocol::Check Which>
void run_check(CheckContext& context, const protocol::Task& task, protocol::Outcome& outcome);

} // namespace gpuvm::probe
