#pragma once

#include "probe/buffer.hpp"
#include "probe/streams.hpp"

#include <deque>

namespace gpuvm::probe {

/// The parties to a computation, each with a stream on its GPU. Several may have the same GPU.
class Ranks {
public:
    explicit Ranks(std::vector<Gpu*> gpus);
    Ranks(const Ranks&) = delete;
    Ranks& operator=(const Ranks&) = delete;
    ~Ranks() = default;

    [[nodiscard]] std::size_t size() const { return gpus_.size(); }
    [[nodiscard]] Gpu& gpu(std::size_t rank) const { return *gpus_.at(rank); }
    [[nodiscard]] CuStream stream(std::size_t rank) const { return streams_.at(rank).handle(); }
    /// A grid that fills that rank's GPU, on its stream.
    [[nodiscard]] Grid grid(std::size_t rank) const { return gpu(rank).filling_grid().on(stream(rank)); }
    /// How copies travel: "peer", "staged", "mixed" or "loopback".
    [[nodiscard]] std::string_view transport() const;

    /// As `buffer_size`, for every rank, and a power of two.
    [[nodiscard]] std::size_t buffer_size(std::size_t max_bytes, std::size_t copies) const;
    /// One for each of the first `count` ranks.
    [[nodiscard]] std::deque<Buffer> buffers(std::size_t count, std::size_t bytes) const;

    /// Queued on the sender's stream. Without peer access, the driver stages it through host memory.
    void send(std::size_t sender, CuPointer source, std::size_t receiver, CuPointer target, std::size_t bytes) const;
    /// What any rank queues after this waits for all that any has queued before it. The CPU does not wait.
    void barrier() const;
    /// The seconds from when every rank is ready until the last has done what `work` queues.
    [[nodiscard]] double time(const std::function<void()>& work) const;

    /// Throws `failure` as the fault of that rank's GPU.
    [[noreturn]] void blame(std::size_t rank, const Failure& failure) const;

private:
    /// Makes the first rank wait for the others.
    void gather() const;

    std::vector<Gpu*> gpus_;
    std::deque<PeerAccess> access_;
    std::deque<Stream> streams_;
    std::deque<Event> events_;
};

// The three parts of `multi-gpu`.
void all_reduce(const Ranks& ranks, protocol::Metrics& metrics);
void monte_carlo(const Ranks& ranks, protocol::Metrics& metrics);
void quantum_fourier(const Ranks& ranks, protocol::Metrics& metrics);

} // namespace gpuvm::probe
