#pragma once

#include "probe/buffer.hpp"
#include "probe/test_vectors.hpp"

/// The arithmetic test that `compute` and `burn` share.
namespace gpuvm::probe {

/// One kind of arithmetic on all of a GPU's SMs, with every result checked.
class Workload {
public:
    /// Finds the number of steps at which a launch of `blocks` takes at least `seconds`.
    Workload(Gpu& gpu, const Arithmetic& arithmetic, unsigned blocks, double seconds, CuStream stream = nullptr);

    /// Returns the number of arithmetic operations in one launch.
    [[nodiscard]] double operations() const;
    /// Queues a launch and its check.
    void queue();
    /// Queues a launch and its check, waits for the launch, and returns the seconds that it took.
    [[nodiscard]] double run_timed();

    /// Waits for the launches so far, and returns the SMs that ran them.
    /// If a result was wrong, adds the SMs at fault to `metrics`, and throws `sm_faulty` or `wrong_result`.
    std::set<unsigned> require_exact(protocol::Metrics& metrics);

private:
    void launch();
    void check();
    [[nodiscard]] std::set<unsigned> find_faulty_sms(std::set<unsigned> suspects);

    Gpu& gpu_;
    Arithmetic arithmetic_;
    Grid grid_;
    kernels::Index steps_ = 1;
    TestVector test_vector_;
    Words expected_;
    kernels::Slots slots_;
    kernels::Index words_checked_ = 0;
    Buffer inputs_;
    Buffer answers_;
    Buffer results_;
    Buffer sm_of_slot_;
    DeviceVariable<kernels::SmTally> tally_;
};

} // namespace gpuvm::probe
