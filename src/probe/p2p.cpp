#include "gpuvm/base/embedded.hpp"
#include "gpuvm/probe/checks.hpp"
#include "gpuvm/probe/measure.hpp"

#include <algorithm>

namespace gpuvm::probe {

GPUVM_EMBED(p2p_ptx, GPUVM_PTX_FILE)

namespace {

using kernels::Index;

constexpr std::size_t wanted_bytes = std::size_t{128} << 20U;
constexpr int rounds = 3;

/// Lets `sender` reach the memory of `receiver`.
class PeerAccess {
public:
    PeerAccess(const Gpu& sender, const Gpu& receiver) : sender_(sender.context()), receiver_(receiver.context()) {
        sender.select();
        cu::enable_peer_access(receiver_, 0);
    }
    PeerAccess(const PeerAccess&) = delete;
    PeerAccess& operator=(const PeerAccess&) = delete;
    ~PeerAccess() {
        cu::context_select.attempt(sender_);
        cu::disable_peer_access.attempt(receiver_);
    }

private:
    CuContext sender_;
    CuContext receiver_;
};

} // namespace

void p2p(Gpu& sender, Gpu& receiver, protocol::Outcome& outcome) {
    int possible = 0;
    cu::can_access_peer(&possible, sender.device().handle(), receiver.device().handle());
    if (possible == 0) {
        outcome.skipped = "the driver grants no peer access between these GPUs";
        return;
    }
    const PeerAccess access(sender, receiver);
    const std::size_t bytes = std::min(buffer_size(sender, wanted_bytes, 3), buffer_size(receiver, wanted_bytes, 3));
    const Index count = bytes / sizeof(kernels::Word);
    const Index vectors = bytes / sizeof(kernels::Word4);
    const Buffer source(sender, bytes);
    const Buffer target(receiver, bytes);
    const std::string_view ptx = p2p_ptx();
    outcome.metrics["bytes"] = static_cast<std::int64_t>(bytes);

    // On a broken link the sender reads its own writes back while the receiver sees none, so the receiver checks.
    const auto measure = [&](std::string_view what, const std::function<void()>& send) {
        std::vector<double> seconds;
        for (int round = 0; round < rounds; ++round) {
            const kernels::Word seed = fresh_seed();
            target.fill(0);
            receiver.synchronize();
            // Not awaited: the transfer is queued while this runs, which keeps its launch cost out of the timing.
            sender.launch(ptx, "fill_pattern", sender.filling_grid(), source.pointer(), count, seed);
            seconds.push_back(sender.time(1, send).front());
            sender.synchronize();
            require_clean(run_checker(receiver, ptx, "check_pattern", target.pointer(), count, seed), count,
                          protocol::FaultKind::p2p_corrupt, what);
        }
        return median_rate(bytes, seconds);
    };
    outcome.metrics["copy_gb_s"] = measure("words after a peer copy", [&] {
        cu::copy_peer(target.pointer(), receiver.context(), source.pointer(), sender.context(), bytes, nullptr);
    });
    outcome.metrics["store_gb_s"] = measure("words after kernel stores", [&] {
        sender.launch(ptx, "store_to_peer", grid_over(vectors), source.pointer(), target.pointer(), vectors);
    });
}

} // namespace gpuvm::probe
