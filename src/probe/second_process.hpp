#pragma once

#include "probe/buffer.hpp"
#include "probe/child_process.hpp"

/// The second process that `concurrency` and `p2p` need.
namespace gpuvm::probe {

/// A CUDA worker's second process, for the checks that need two. It loads the driver only at its first request. The
/// worker's deadline also covers it.
class SecondProcess {
public:
    SecondProcess();

    /// Has the second process create a context on a GPU. Returns the fault if it could not.
    [[nodiscard]] std::optional<protocol::Fault> create_context(const Gpu& gpu);
    /// Has both processes write and check their own memory on a GPU at the same time.
    void run_alongside(Gpu& gpu);
    /// Has the second process write `kernels::pattern` from its context on `sender` into this process's `target`,
    /// through CUDA IPC. Returns false if the driver offers no IPC between those GPUs.
    [[nodiscard]] bool write_into(const Gpu& sender, const Gpu& receiver, const Buffer& target, kernels::Word seed);

private:
    [[nodiscard]] protocol::Outcome await_reply();

    ChildProcess child_;
};

} // namespace gpuvm::probe
