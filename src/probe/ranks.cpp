#include "probe/ranks.hpp"

#include "probe/measure.hpp"

#include <algorithm>
#include <bit>

namespace gpuvm::probe {

Ranks::Ranks(std::vector<Gpu*> gpus) : gpus_(std::move(gpus)) {
    for (const Gpu* sender : gpus_) {
        streams_.emplace_back(*sender);
        events_.emplace_back(*sender);
        for (const Gpu* receiver : gpus_) {
            if (receiver != sender) {
                access_.emplace_back(*sender, *receiver);
            }
        }
    }
}

std::string_view Ranks::transport() const {
    const auto direct = std::count_if(access_.begin(), access_.end(), [](const PeerAccess& one) { return bool{one}; });
    if (direct == std::ssize(access_)) {
        return access_.empty() ? "loopback" : "peer";
    }
    return direct == 0 ? "staged" : "mixed";
}

std::size_t Ranks::buffer_size(std::size_t max_bytes, std::size_t copies) const {
    for (const Gpu* one : gpus_) {
        const auto sharing = static_cast<std::size_t>(std::count(gpus_.begin(), gpus_.end(), one));
        max_bytes = probe::buffer_size(*one, max_bytes, copies * sharing);
    }
    return std::bit_floor(max_bytes);
}

std::deque<Buffer> Ranks::buffers(std::size_t count, std::size_t bytes) const {
    std::deque<Buffer> all;
    for (std::size_t rank = 0; rank < count; ++rank) {
        all.emplace_back(gpu(rank), bytes);
    }
    return all;
}

void Ranks::send(std::size_t sender, CuPointer source, std::size_t receiver, CuPointer target,
                 std::size_t bytes) const {
    gpu(sender).select();
    cu::copy_peer(target, gpu(receiver).context(), source, gpu(sender).context(), bytes, stream(sender));
}

void Ranks::make_first_rank_wait() const {
    for (std::size_t rank = 1; rank < size(); ++rank) {
        events_[rank].record(stream(rank));
        events_[rank].make_stream_wait(gpu(0), stream(0));
    }
}

void Ranks::barrier() const {
    make_first_rank_wait();
    events_[0].record(stream(0));
    for (std::size_t rank = 1; rank < size(); ++rank) {
        events_[0].make_stream_wait(gpu(rank), stream(rank));
    }
}

double Ranks::time(const std::function<void()>& work) const {
    const Event start(gpu(0));
    const Event end(gpu(0));
    make_first_rank_wait();
    start.record(stream(0));
    barrier();
    work();
    make_first_rank_wait();
    end.record(stream(0));
    return median({end.seconds_since(start)});
}

void Ranks::throw_for_rank(std::size_t rank, const Failure& failure) const {
    throw failure.of(access_.empty() ? 0 : rank);
}

} // namespace gpuvm::probe
