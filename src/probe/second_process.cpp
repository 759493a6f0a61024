#include "probe/second_process.hpp"

#include "gpuvm/base/ranges.hpp"
#include "probe/measure.hpp"

#include <poll.h>

namespace gpuvm::probe {
namespace {

using protocol::FaultKind;

struct Request {
    enum class Job { join, work, write };

    Job job = Job::join;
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

/// Another process's memory.
class Mapping {
public:
    Mapping(const Gpu& gpu, const CuIpcHandle& handle) {
        constexpr unsigned enable_peer_access = 1;
        gpu.select();
        cu::ipc_open(&pointer_, handle, enable_peer_access);
    }
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping() { cu::ipc_close.attempt(pointer_); }

    [[nodiscard]] CuPointer pointer() const { return pointer_; }

private:
    CuPointer pointer_ = 0;
};

/// Writes and checks memory of its own for long enough that the GPU switches between processes.
void work_alone(Gpu& gpu) {
    constexpr int rounds = 16;
    const Buffer buffer(gpu, buffer_size(gpu, std::size_t{256} << 20U, 8));
    for (int round = 0; round < rounds; ++round) {
        const kernels::Word seed = fresh_seed();
        fill_pattern(gpu, buffer, seed);
        require_pattern(gpu, buffer, seed, FaultKind::wrong_result, "words while two processes shared the GPU");
    }
}

void serve_worker(const Child::Line& line) {
    std::map<std::size_t, Gpu> gpus;
    for (Request request; line.receive(request);) {
        protocol::Outcome outcome;
        try {
            if (!gpus.contains(request.ordinal)) {
                gpus.try_emplace(request.ordinal, ordinal_at(request.address, request.ordinal));
            }
            Gpu& gpu = gpus.at(request.ordinal);
            gpu.load(modules::transfer(), "fill_pattern");
            if (request.job == Request::Job::work) {
                work_alone(gpu);
            } else if (request.job == Request::Job::write) {
                const Mapping target(gpu, request.handle);
                gpu.launch(modules::transfer(), "fill_pattern", gpu.filling_grid(), target.pointer(), request.words,
                           request.seed);
                gpu.synchronize();
            }
        } catch (const Failure& failure) {
            outcome.fault = failure.fault();
        }
        line.emit(protocol::Result{{}, outcome});
    }
}

Failure in_second_process(protocol::Fault fault) {
    fault.message = "in a second process, " + fault.message;
    return Failure(fault);
}

} // namespace

SecondProcess::SecondProcess() : child_(serve_worker, Child::Role::follower) {}

protocol::Outcome SecondProcess::answer() {
    while (true) {
        pollfd polled{child_.fd(), POLLIN, 0};
        poll(&polled, 1, -1);
        const Child::News news = child_.news();
        if (news.death) {
            throw in_second_process(*news.death);
        }
        if (!news.records.empty()) {
            return std::get<protocol::Result>(news.records.front()).outcome;
        }
    }
}

std::optional<protocol::Fault> SecondProcess::join(const Gpu& gpu) {
    child_.send(Request{Request::Job::join, gpu.device().ordinal(), gpu.facts().address});
    return answer().fault;
}

void SecondProcess::work_beside(Gpu& gpu) {
    child_.send(Request{Request::Job::work, gpu.device().ordinal(), gpu.facts().address});
    try {
        work_alone(gpu);
    } catch (const Failure&) {
        (void)answer(); // Or the next request would get this answer.
        throw;
    }
    if (const auto fault = answer().fault) {
        throw in_second_process(*fault);
    }
}

bool SecondProcess::write_into(const Gpu& sender, const Gpu& receiver, const Buffer& target, kernels::Word seed) {
    Request request{
        Request::Job::write, sender.device().ordinal(), sender.facts().address, {}, target.bytes() / sizeof seed, seed};
    receiver.synchronize();
    const int result = cu::ipc_export.attempt(&request.handle, target.pointer());
    if (means_no_ipc(result)) {
        return false;
    }
    if (result != 0) {
        throw_cuda_error(cu::ipc_export.name, result);
    }
    child_.send(request);
    const auto fault = answer().fault;
    if (fault && !means_no_ipc(fault->cuda_result)) {
        throw in_second_process(*fault);
    }
    return !fault;
}

} // namespace gpuvm::probe
