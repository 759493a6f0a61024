#include "probe/checks.hpp"
#include "probe/measure.hpp"
#include "probe/nvml.hpp"

// The `host-transfer` check: copies between pinned host memory and the GPU, in both directions.
namespace gpuvm::probe {
namespace {

using kernels::Index;
using kernels::Word;

// A copy of this size takes over a millisecond on any PCIe link, which is a hundred times as long as its launch.
constexpr std::size_t host_buffer_bytes = std::size_t{64} << 20U;
constexpr std::size_t timed_copies = 15;

/// Adds the link's generation and width. Call it straight after the copies, since an idle link lowers its speed.
void add_link(const nvml::Card& card, protocol::Metrics& metrics) {
    put_if_known(metrics, metric::link_generation, card.query("nvmlDeviceGetCurrPcieLinkGeneration").known());
    put_if_known(metrics, metric::link_width, card.query("nvmlDeviceGetCurrPcieLinkWidth").known());
    nvml::put_link_limits(metrics, card);
}

} // namespace

template <>
void run_check<protocol::Check::host_transfer>(CheckContext& context, const protocol::Task& task,
                                               protocol::Outcome& outcome) {
    Gpu& gpu = context.gpu(task.device);
    const nvml::Card card(gpu.facts().address);
    const std::size_t bytes = buffer_size(gpu, host_buffer_bytes, 3);
    const Buffer device(gpu, bytes);
    const SharedBuffer host(gpu, bytes, SharedBuffer::Kind::pinned);
    const std::span<Word> words = host.as<Word>();
    put(outcome.metrics, metric::bytes, static_cast<std::int64_t>(bytes));

    // Each direction has its own data, which the receiving side checks, so that two faults cannot cancel out. A single
    // copy is checked first, since a later copy would overwrite what an earlier one lost.
    const Word upload_seed = fresh_seed();
    for (Index index = 0; index < words.size(); ++index) {
        words[index] = kernels::pattern(upload_seed, index);
    }
    std::vector<double> seconds;
    for (const std::size_t rounds : {std::size_t{1}, timed_copies}) {
        device.fill(0);
        seconds = gpu.time(rounds, [&] { cu::queue_upload(device.pointer(), words.data(), bytes, nullptr); });
        require_pattern(gpu, device, upload_seed, info_of(task.check).wrong_result, "words after a copy to the GPU");
    }
    put(outcome.metrics, metric::to_gpu_gb_s, median_rate(static_cast<double>(bytes), seconds));

    for (const std::size_t rounds : {std::size_t{1}, timed_copies}) {
        const Word download_seed = fresh_seed();
        fill_pattern(gpu, device, download_seed);
        seconds = gpu.time(rounds, [&] { cu::queue_download(words.data(), device.pointer(), bytes, nullptr); });
        if (rounds == timed_copies) {
            add_link(card, outcome.metrics);
        }
        kernels::Tally tally;
        tally_range(tally, 0, words.size(),
                    [&](Index index) { return words[index] == kernels::pattern(download_seed, index); });
        require_no_errors(tally, words.size(), info_of(task.check).wrong_result, "words after a copy from the GPU");
    }
    put(outcome.metrics, metric::from_gpu_gb_s, median_rate(static_cast<double>(bytes), seconds));
}

} // namespace gpuvm::probe
