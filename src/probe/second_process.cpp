#include "probe/second_process.hpp"

#include "gpuvm/base/ranges.hpp"
#include "probe/measure.hpp"

#include <poll.h>

namespace gpuvm::probe {
namespace {

using protocol::FaultKind;

struct Request {
    enum class Action { create_context, work, write };

    Action action = Action::create_context;
    std::size_t ordinal = 0;
    PciAddress address = {};
    CuIpcHandle handle = {};
    kernels::Index words = 0;
    kernels::Word seed = 0;
};

bool means_no_ipc(int result) {
    using namespace cuda_results;
    return has(std::array{out_of_memory, not_supported, not_permitted, peer_access_unsupported, too_many_peers},
               result);
}

/// Another process's device memory, mapped into this process through CUDA IPC.
class IpcMapping {
public:
    IpcMapping(const Gpu& gpu, const CuIpcHandle& handle) {
        constexpr unsigned enable_peer_access = 1;
        gpu.select();
        cu::ipc_open(&pointer_, handle, enable_peer_access);
    }
    IpcMapping(const IpcMapping&) = delete;
    IpcMapping& operator=(const IpcMapping&) = delete;
    ~IpcMapping() { cu::ipc_close.attempt(pointer_); }

    [[nodiscard]] CuPointer pointer() const { return pointer_; }

private:
    CuPointer pointer_ = 0;
};

/// Writes and checks memory of its own for long enough that the GPU switches between processes.
void fill_and_check(Gpu& gpu) {
    constexpr int rounds = 16;
    const Buffer buffer(gpu, buffer_size(gpu, std::size_t{256} << 20U, 8));
    for (int round = 0; round < rounds; ++round) {
        const kernels::Word seed = fresh_seed();
        fill_pattern(gpu, buffer, seed);
        require_pattern(gpu, buffer, seed, FaultKind::wrong_result, "words while two processes shared the GPU");
    }
}

void serve_requests(const ChildProcess::Channel& channel) {
    std::map<std::size_t, Gpu> gpus;
    for (Request request; channel.receive(request);) {
        protocol::Outcome outcome;
        try {
            if (!gpus.contains(request.ordinal)) {
                gpus.try_emplace(request.ordinal, find_ordinal(request.address, request.ordinal));
            }
            Gpu& gpu = gpus.at(request.ordinal);
            gpu.load(modules::transfer(), "fill_pattern");
            if (request.action == Request::Action::work) {
                fill_and_check(gpu);
            } else if (request.action == Request::Action::write) {
                const IpcMapping target(gpu, request.handle);
                gpu.launch(modules::transfer(), "fill_pattern", gpu.filling_grid(), target.pointer(), request.words,
                           request.seed);
                gpu.synchronize();
            }
        } catch (const Failure& failure) {
            outcome.fault = failure.fault();
        }
        channel.emit(protocol::Result{{}, outcome});
    }
}

Failure in_second_process(protocol::Fault fault) {
    fault.message = "in a second process, " + fault.message;
    return Failure(fault);
}

} // namespace

SecondProcess::SecondProcess() : child_(serve_requests, ChildProcess::Role::group_member) {}

protocol::Outcome SecondProcess::await_reply() {
    while (true) {
        pollfd polled{child_.fd(), POLLIN, 0};
        poll(&polled, 1, -1);
        const ChildProcess::Output output = child_.read_output();
        if (output.exit_fault) {
            throw in_second_process(*output.exit_fault);
        }
        if (!output.records.empty()) {
            return std::get<protocol::Result>(output.records.front()).outcome;
        }
    }
}

std::optional<protocol::Fault> SecondProcess::create_context(const Gpu& gpu) {
    child_.send(Request{Request::Action::create_context, gpu.device().ordinal(), gpu.facts().address});
    return await_reply().fault;
}

void SecondProcess::run_alongside(Gpu& gpu) {
    child_.send(Request{Request::Action::work, gpu.device().ordinal(), gpu.facts().address});
    try {
        fill_and_check(gpu);
    } catch (const Failure&) {
        (void)await_reply(); // The next request must not get this reply.
        throw;
    }
    if (const auto fault = await_reply().fault) {
        throw in_second_process(*fault);
    }
}

bool SecondProcess::write_into(const Gpu& sender, const Gpu& receiver, const Buffer& target, kernels::Word seed) {
    Request request{Request::Action::write,       sender.device().ordinal(),
                    sender.facts().address,       {},
                    target.bytes() / sizeof seed, seed};
    receiver.synchronize();
    const int result = cu::ipc_export.attempt(&request.handle, target.pointer());
    if (means_no_ipc(result)) {
        return false;
    }
    if (result != 0) {
        throw_cuda_error(cu::ipc_export.name, result);
    }
    child_.send(request);
    const auto fault = await_reply().fault;
    if (fault && !means_no_ipc(fault->cuda_result)) {
        throw in_second_process(*fault);
    }
    return !fault;
}

} // namespace gpuvm::probe
