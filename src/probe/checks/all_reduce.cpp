#include "probe/measure.hpp"
#include "probe/ranks.hpp"

// The all-reduce part of `multi-gpu`.
namespace gpuvm::probe {
namespace {

using kernels::Index;
using kernels::Word;

/// An all-reduce in which each rank owns a part of the array. It gets that part from every other rank, adds the parts
/// up, and sends the sums to all ranks.
class AllReduce {
public:
    explicit AllReduce(const Ranks& ranks)
        : ranks_(ranks), count_(ranks.size()),
          part_bytes_(ranks.buffer_size(std::size_t{256} << 20U, 2) / count_ / 256 * 256),
          arrays_(ranks.buffers(count_, part_bytes_ * count_)),
          inboxes_(ranks.buffers(count_, part_bytes_ * (count_ - 1))) {}

    /// Returns the bytes that each rank sends in a round, which is how NCCL's tests count their bus bandwidth.
    [[nodiscard]] double bytes_sent() const { return static_cast<double>(2 * (count_ - 1) * part_bytes_); }

    /// Runs and checks one all-reduce, and returns the seconds that it took.
    double round() {
        const Word seed = fresh_seed();
        for (std::size_t rank = 0; rank < count_; ++rank) {
            inboxes_[rank].fill(0, ranks_.stream(rank));
            fill_pattern(ranks_.gpu(rank), arrays_[rank], seed + static_cast<Word>(rank), ranks_.stream(rank));
        }
        const double seconds = ranks_.time([&] { reduce(); });
        check(seed);
        return seconds;
    }

private:
    [[nodiscard]] CuPointer part(std::size_t rank, std::size_t owner) const {
        return arrays_[rank].pointer() + owner * part_bytes_;
    }

    /// Calls `action` with each sender, receiver and their distance. At each distance every rank has a different
    /// receiver, so that no link carries two copies at once.
    void for_each_pair(const std::function<void(std::size_t, std::size_t, std::size_t)>& action) const {
        for (std::size_t distance = 1; distance < count_; ++distance) {
            for (std::size_t sender = 0; sender < count_; ++sender) {
                action(sender, (sender + distance) % count_, distance);
            }
        }
    }

    void reduce() const {
        for_each_pair([&](std::size_t sender, std::size_t owner, std::size_t distance) {
            ranks_.send(sender, part(sender, owner), owner, inboxes_[owner].pointer() + (distance - 1) * part_bytes_,
                        part_bytes_);
        });
        ranks_.barrier();
        for (std::size_t owner = 0; owner < count_; ++owner) {
            ranks_.gpu(owner).launch(modules::multi_gpu(), "add_parts", ranks_.grid(owner), part(owner, owner),
                                     inboxes_[owner].pointer(), Index{part_bytes_ / sizeof(Word)},
                                     static_cast<Word>(count_ - 1));
        }
        for_each_pair([&](std::size_t owner, std::size_t receiver, std::size_t /*distance*/) {
            ranks_.send(owner, part(owner, owner), receiver, part(receiver, owner), part_bytes_);
        });
    }

    /// Checks every rank's sums. A rank with more wrong sums than the others lost data that it received. If all have
    /// the same number, any of them may be at fault.
    void check(Word seed) const {
        const Index words = part_bytes_ / sizeof(Word) * count_;
        std::vector<kernels::Tally> tallies;
        for (std::size_t rank = 0; rank < count_; ++rank) {
            tallies.push_back(run_checking_kernel(ranks_.gpu(rank), modules::multi_gpu(), "check_reduced",
                                                  arrays_[rank].pointer(), words, seed, static_cast<Word>(count_)));
        }
        const auto worst = std::max_element(tallies.begin(), tallies.end(), [&](const auto& a, const auto& b) {
            return std::pair(a.checked != words, a.wrong) < std::pair(b.checked != words, b.wrong);
        });
        try {
            // Wrong sums here mean that data was lost between GPUs, as in `p2p`.
            require_no_errors(*worst, words, info_of(protocol::Check::p2p).wrong_result, "sums after an all-reduce");
        } catch (const Failure& failure) {
            const auto is_alike = [&](const kernels::Tally& tally) { return tally.wrong == worst->wrong; };
            if (worst->checked == words && std::all_of(tallies.begin(), tallies.end(), is_alike)) {
                throw;
            }
            ranks_.throw_for_rank(static_cast<std::size_t>(worst - tallies.begin()), failure);
        }
    }

    const Ranks& ranks_;
    std::size_t count_;
    std::size_t part_bytes_;
    std::deque<Buffer> arrays_;
    std::deque<Buffer> inboxes_;
};

} // namespace

void all_reduce(const Ranks& ranks, protocol::Metrics& metrics) {
    AllReduce operation(ranks);
    std::vector<double> seconds(3);
    std::generate(seconds.begin(), seconds.end(), [&] { return operation.round(); });
    put(metrics, metric::all_reduce_gb_s, median_rate(operation.bytes_sent(), seconds));
}

} // namespace gpuvm::probe
