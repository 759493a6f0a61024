#include "gpuvm/protocol/throttling.hpp"
#include "probe/checks.hpp"
#include "probe/measure.hpp"
#include "probe/memory_tester.hpp"
#include "probe/nvml.hpp"
#include "probe/streams.hpp"
#include "probe/workload.hpp"

#include <algorithm>
#include <cmath>

// The `burn` check: full load for `--duration`, with every result checked and the sensors sampled.
namespace gpuvm::probe {
namespace {

using Seconds = std::chrono::duration<double>;

// The GPU idles only between batches, while the CPU reads their tallies.
constexpr double batch_seconds = 0.2;
constexpr double burn_launch_seconds = 4e-3;

/// Collects the sensor readings and the work done over a period of the burn.
class BurnReadings {
public:
    explicit BurnReadings(std::optional<unsigned> highest_mhz) : highest_mhz_(highest_mhz) {}

    void add(const nvml::Sensors& sensors, double operations) {
        operations_ += operations;
        ++count_;
        if (sensors.power_w) {
            watts_.push_back(*sensors.power_w);
        }
        hottest_ = std::max(hottest_, sensors.temperature_c);
        slowest_ = slowest_ && sensors.sm_mhz ? std::min(slowest_, sensors.sm_mhz) : std::max(slowest_, sensors.sm_mhz);
        if (sensors.throttling) {
            throttling_ = throttling_.value_or(0) | *sensors.throttling;
            halved_count_ += is_clock_halved(*sensors.throttling, sensors.sm_mhz) ? 1 : 0;
        }
    }

    [[nodiscard]] protocol::Metrics metrics() const {
        protocol::Metrics all{metric::gflops.with(median_rate(operations_, {Seconds(Clock::now() - start_).count()}))};
        put_if_known(all, metric::temperature_c, hottest_);
        put_if_known(all, metric::sm_mhz, slowest_);
        if (!watts_.empty()) {
            put(all, metric::power_w, protocol::rounded(median(watts_)));
        }
        if (throttling_) {
            put(all, metric::throttling, nvml::throttling_names(*throttling_));
            put(all, metric::percent_slowed, protocol::percent(halved_count_, count_));
        }
        return all;
    }

private:
    /// Whether the card's protection holds the clock at half or less.
    [[nodiscard]] bool is_clock_halved(unsigned long long bits, std::optional<unsigned> mhz) const {
        const bool is_below_half = mhz && highest_mhz_ && 2 * *mhz < *highest_mhz_;
        return std::ranges::any_of(protocol::throttling::all, [&](const protocol::Throttling& reason) {
            return (bits & reason.bit) != 0 &&
                   (reason.by_hardware || (reason.bit == protocol::throttling::thermal.bit && is_below_half));
        });
    }

    std::optional<unsigned> highest_mhz_;
    Clock::time_point start_ = Clock::now();
    double operations_ = 0;
    int count_ = 0;
    int halved_count_ = 0;
    std::vector<double> watts_;
    std::optional<unsigned> hottest_;
    std::optional<unsigned> slowest_;
    std::optional<unsigned long long> throttling_;
};

/// Returns the arithmetic that draws the most power: tensor FP16, or FP32 on a card without tensor cores.
Arithmetic highest_power_arithmetic(const Gpu& gpu) {
    const std::vector<Arithmetic> all = supported_arithmetic(gpu.facts());
    const auto found = std::find_if(all.begin(), all.end(),
                                    [](const Arithmetic& one) { return one.needs == protocol::Feature::tensor; });
    return found != all.end() ? *found : all.front();
}

/// Runs arithmetic and memory traffic at the same time, since either alone leaves a large card below its power limit.
class BurnLoad {
public:
    // Two blocks on each SM keep its arithmetic busy, and leave room for a block that keeps the memory busy.
    BurnLoad(Gpu& gpu, const Arithmetic& arithmetic)
        : stream_(gpu, Stream::Priority::high),
          workload_(gpu, arithmetic, 2U * gpu.facts().multiprocessors, burn_launch_seconds, stream_.handle()),
          memory_tester_(gpu, buffer_size(gpu, std::size_t{1} << 30U, 1)), start_(gpu), arithmetic_done_(gpu),
          memory_done_(gpu) {
        memory_tester_.write({kernels::Pattern::random, fresh_seed()});
    }

    [[nodiscard]] double bytes_transferred() const { return memory_tester_.bytes_transferred(); }

    /// Queues one batch of work, and returns the number of arithmetic operations in it.
    double queue_batch() {
        start_.record();
        for (int launch = 0; launch < launches_; ++launch) {
            workload_.queue();
            for (int sweep = launch * sweeps_ / launches_; sweep < (launch + 1) * sweeps_ / launches_; ++sweep) {
                memory_tester_.invert();
            }
        }
        arithmetic_done_.record(stream_.handle());
        memory_done_.record();
        return workload_.operations() * launches_;
    }

    /// Checks the batch's results, and sizes the next batch so that its arithmetic and its memory traffic end together.
    void finish_batch(protocol::Metrics& metrics) {
        const auto resized = [&](int count, const Event& end) {
            return static_cast<int>(
                std::clamp(std::round(count * batch_seconds / median({end.seconds_since(start_)})), 1.0, 500.0));
        };
        launches_ = resized(launches_, arithmetic_done_);
        sweeps_ = resized(sweeps_, memory_done_);
        workload_.require_exact(metrics);
        memory_tester_.require_intact(metrics);
    }

private:
    Stream stream_;
    Workload workload_;
    MemoryTester memory_tester_;
    Event start_;
    Event arithmetic_done_;
    Event memory_done_;
    int launches_ = 1;
    int sweeps_ = 1;
};

} // namespace

template <>
void run_check<protocol::Check::burn>(CheckContext& context, const protocol::Task& task, protocol::Outcome& outcome) {
    Gpu& gpu = context.gpu(task.device);
    const nvml::Card card(gpu.facts().address);
    const Arithmetic arithmetic = highest_power_arithmetic(gpu);
    BurnLoad load(gpu, arithmetic);

    const Clock::time_point start = Clock::now();
    const Duration duration = context.suite().burn;
    Duration next_sample = context.suite().sample_interval();
    const std::optional<unsigned> highest_mhz = card.highest_sm_mhz();
    BurnReadings whole(highest_mhz);
    BurnReadings interval(highest_mhz);
    for (bool is_over = false; !is_over;) {
        const double operations = load.queue_batch();
        const nvml::Sensors sensors = card.sensors();
        load.finish_batch(outcome.metrics);
        whole.add(sensors, operations);
        interval.add(sensors, operations);

        const auto elapsed = Clock::now() - start;
        is_over = elapsed >= duration;
        if (is_over || elapsed >= next_sample) {
            protocol::Metrics sample = std::exchange(interval, BurnReadings(highest_mhz)).metrics();
            put(sample, metric::seconds, std::round(Seconds(elapsed).count() * 10) / 10);
            context.emit({task, sample});
            next_sample += context.suite().sample_interval();
        }
    }
    outcome.metrics = whole.metrics();
    put(outcome.metrics, metric::load, std::string(arithmetic.name));
    put(outcome.metrics, metric::memory_gb_s,
        median_rate(load.bytes_transferred(), {Seconds(Clock::now() - start).count()}));
    put_if_known(outcome.metrics, metric::max_sm_mhz, highest_mhz);
    const std::optional<double> limit = card.power_limit_w().known();
    put_if_known(outcome.metrics, metric::power_limit_w, limit);
    if (const auto power = protocol::number(outcome.metrics, metric::power_w); power && limit > 0) {
        put(outcome.metrics, metric::percent_of_power_limit, protocol::percent(*power, limit.value_or(0)));
    }
}

} // namespace gpuvm::probe
