#pragma once

#include "probe/buffer.hpp"
#include "probe/child_process.hpp"

namespace gpuvm::probe {

/// A worker's second process, for the checks that need two. It loads the driver only when it is first asked.
/// The worker's deadline covers it.
class SecondProcess {
public:
    SecondProcess();

    /// Has it make a context on that GPU, and returns why it could not.
    [[nodiscard]] std::optional<protocol::Fault> create_context(const Gpu& gpu);
    /// Both processes do `fill_and_check` on that GPU at the same time.
    void run_alongside(Gpu& gpu);
    /// From its context on `sender`, it writes `kernels::pattern` into this process's `target`, through CUDA IPC.
    /// False if the driver offers no IPC there.
    [[nodiscard]] bool write_into(const Gpu& sender, const Gpu& receiver, const Buffer& target, kernels::Word seed);

private:
    [[nodiscard]] protocol::Outcome await_reply();

    ChildProcess child_;
};

} // namespace gpuvm::probe
