#include "kernels/multi_gpu.hpp"
#include "probe/measure.hpp"
#include "probe/ranks.hpp"

#include <bit>
#include <cmath>
#include <numbers>

// The quantum Fourier transform (QFT) part of `multi-gpu`.
namespace gpuvm::probe {
namespace {

using kernels::Amplitude;
using kernels::Index;
using kernels::Word;

std::vector<Amplitude> root_table(Word qubits) {
    const Index half_turn = Index{1} << qubits;
    std::vector<Amplitude> table;
    for (Index t = 0; t < kernels::fine_roots + std::max<Index>(1, 2 * half_turn / kernels::fine_roots); ++t) {
        const Index steps = t < kernels::fine_roots ? t : (t - kernels::fine_roots) * kernels::fine_roots;
        const double angle = std::numbers::pi * static_cast<double>(steps) / static_cast<double>(half_turn);
        table.push_back({static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))});
    }
    return table;
}

/// A state vector in equal shards on the first `count` ranks. Gates on its top qubits need an exchange of shards.
class Transform {
public:
    Transform(const Ranks& ranks, std::size_t count, Word qubits, Word shift)
        : ranks_(ranks), qubits_(qubits), shift_(shift), size_((Index{1} << qubits) / count),
          shards_(ranks.buffers(count, size_ * sizeof(Amplitude))),
          inboxes_(ranks.buffers(count > 1 ? count : 0, size_ * sizeof(Amplitude))) {
        const std::vector<Amplitude> table = root_table(qubits);
        roots_ = ranks.buffers(count, table.size() * sizeof(Amplitude));
        for (std::size_t rank = 0; rank < count; ++rank) {
            roots_[rank].upload(table.data());
            ranks.gpu(rank).load(modules::multi_gpu(), "gates_within");
            ranks.gpu(rank).load(modules::multi_gpu(), "gates_across");
        }
    }

    /// Runs the transform, and returns the seconds that it took.
    double run() {
        for (std::size_t rank = 0; rank < shards_.size(); ++rank) {
            launch(rank, "prepare_state");
        }
        return ranks_.time([&] {
            for (Word qubit = qubits_; qubit-- > 0;) {
                apply_gates(qubit);
            }
        });
    }

    /// Compares every amplitude with the known answer, and returns the state's checksum.
    [[nodiscard]] Index check() const {
        Index checksum = 0;
        for (std::size_t rank = 0; rank < shards_.size(); ++rank) {
            const auto outcome = run_checking_kernel<kernels::StateTally>(ranks_.gpu(rank), modules::multi_gpu(),
                                                                          "check_state", shards_[rank].pointer(), size_,
                                                                          shard(rank), roots_[rank].pointer());
            try {
                require_no_errors(outcome.tally, size_, info_of(protocol::Check::multi_gpu).wrong_result,
                                  "amplitudes after the QFT");
            } catch (const Failure& failure) {
                if (shards_.size() == 1) {
                    ranks_.throw_for_rank(rank, failure);
                }
                throw; // An exchange spreads an error, so the rank that shows it need not be the one that made it.
            }
            checksum += outcome.checksum;
        }
        return checksum;
    }

private:
    [[nodiscard]] kernels::Shard shard(std::size_t rank) const { return {qubits_, shift_, rank * size_}; }

    template <typename... Extra>
    void launch(std::size_t rank, const char* kernel, Extra... extra) const {
        ranks_.gpu(rank).launch(modules::multi_gpu(), kernel, ranks_.grid(rank), shards_[rank].pointer(), size_,
                                shard(rank), roots_[rank].pointer(), extra...);
    }

    void apply_gates(Word qubit) const {
        const std::size_t rank_bit = (Index{1} << qubit) / size_;
        if (rank_bit == 0) {
            for (std::size_t rank = 0; rank < shards_.size(); ++rank) {
                launch(rank, "gates_within", qubit);
            }
            return;
        }
        ranks_.barrier();
        for (std::size_t rank = 0; rank < shards_.size(); ++rank) {
            const std::size_t other = rank ^ rank_bit;
            ranks_.send(rank, shards_[rank].pointer(), other, inboxes_[other].pointer(), shards_[rank].bytes());
        }
        ranks_.barrier();
        for (std::size_t rank = 0; rank < shards_.size(); ++rank) {
            launch(rank, "gates_across", qubit, inboxes_[rank].pointer());
        }
    }

    const Ranks& ranks_;
    Word qubits_;
    Word shift_;
    /// The number of amplitudes in each shard.
    Index size_;
    std::deque<Buffer> shards_;
    std::deque<Buffer> inboxes_;
    std::deque<Buffer> roots_;
};

} // namespace

void quantum_fourier(const Ranks& ranks, protocol::Metrics& metrics) {
    const std::size_t count = std::bit_floor(ranks.size());
    const auto qubits =
        static_cast<Word>(std::countr_zero(ranks.buffer_size(std::size_t{512} << 20U, 4) / sizeof(Amplitude)));
    const Word shift = fresh_seed();
    const auto run_on = [&](std::size_t used) {
        Transform transform(ranks, used, qubits, shift);
        const double seconds = transform.run();
        return std::pair(seconds, transform.check());
    };
    const auto [seconds_alone, checksum_alone] = run_on(1);
    const auto [seconds_split, checksum_split] = run_on(count);
    // The comparison with the known answer allows for rounding. The two runs do the same arithmetic, so their bits must
    // match exactly.
    if (checksum_split != checksum_alone) {
        throw Failure(info_of(protocol::Check::multi_gpu).wrong_result,
                      "the quantum Fourier transform gave a different result on several ranks than on one");
    }
    put(metrics, metric::qft_qubits, std::int64_t{qubits});
    put(metrics, metric::qft_ranks, static_cast<std::int64_t>(count));
    put(metrics, metric::qft_speedup, protocol::rounded(seconds_alone / seconds_split));
}

} // namespace gpuvm::probe
