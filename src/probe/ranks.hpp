#pragma once

#include "probe/buffer.hpp"
#include "probe/streams.hpp"

#include <deque>

/// Spreads a computation over several GPUs, for `multi-gpu`.
namespace gpuvm::probe {

/// The participants in a computation, called ranks as in MPI. Each has a stream on its GPU, and several may share a
/// GPU.
class Ranks {
public:
    explicit Ranks(std::vector<Gpu*> gpus);
    Ranks(const Ranks&) = delete;
    Ranks& operator=(const Ranks&) = delete;
    ~Ranks() = default;

    [[nodiscard]] std::size_t size() const { return gpus_.size(); }
    [[nodiscard]] Gpu& gpu(std::size_t rank) const { return *gpus_.at(rank); }
    [[nodiscard]] CuStream stream(std::size_t rank) const { return streams_.at(rank).handle(); }
    /// Returns a grid that fills a rank's GPU, on the rank's stream.
    [[nodiscard]] Grid grid(std::size_t rank) const { return gpu(rank).filling_grid().on(stream(rank)); }
    /// Returns how copies travel between the ranks: "peer", "staged", "mixed" or "loopback".
    [[nodiscard]] std::string_view transport() const;

    /// Returns a power of two, at most `max_bytes`, such that every rank has room for `copies` buffers of that size.
    [[nodiscard]] std::size_t buffer_size(std::size_t max_bytes, std::size_t copies) const;
    /// Allocates one buffer on each of the first `count` ranks.
    [[nodiscard]] std::deque<Buffer> buffers(std::size_t count, std::size_t bytes) const;

    /// Queues a copy on the sender's stream. Without peer access, the driver stages it through host memory.
    void send(std::size_t sender, CuPointer source, std::size_t receiver, CuPointer target, std::size_t bytes) const;
    /// Makes all work that is queued after this call wait for all work that any rank queued before it. The CPU does not
    /// wait.
    void barrier() const;
    /// Returns the seconds from when every rank is ready until the last rank has finished what `work` queues.
    [[nodiscard]] double time(const std::function<void()>& work) const;

    /// Throws `failure` as the fault of that rank's GPU.
    [[noreturn]] void throw_for_rank(std::size_t rank, const Failure& failure) const;

private:
    /// Makes the first rank wait for the others.
    void make_first_rank_wait() const;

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
