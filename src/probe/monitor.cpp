#include "gpuvm/probe/nvml.hpp"
#include "gpuvm/probe/survey.hpp"
#include "gpuvm/probe/workers.hpp"

namespace gpuvm::probe {
namespace {

using protocol::Metrics;
using protocol::Numbers;

/// nvmlEventData_t
struct XidEvent {
    void* device;
    unsigned long long type;
    unsigned long long xid;
    std::array<unsigned, 2> instance;
};

/// What can change during a run.
Metrics read_changing(const nvml::Card& card) {
    constexpr int corrected = 0;
    constexpr int uncorrected = 1;
    constexpr int since_driver_start = 0;
    constexpr const char* count_errors = "nvmlDeviceGetTotalEccErrors";
    const nvml::Sensors sensors = card.sensors();
    Metrics metrics;
    nvml::put(metrics, "ecc_corrected", card.query<unsigned long long>(count_errors, corrected, since_driver_start));
    nvml::put(metrics, "ecc_uncorrected",
              card.query<unsigned long long>(count_errors, uncorrected, since_driver_start));
    nvml::put(metrics, "pcie_replays", card.query("nvmlDeviceGetPcieReplayCounter"));
    nvml::put(metrics, "temperature_c", sensors.temperature_c);
    nvml::put(metrics, "power_w", sensors.power_w);
    if (sensors.throttling) {
        metrics["throttling"] = nvml::throttling_names(*sensors.throttling);
    }

    unsigned for_corrected = 0;
    unsigned for_uncorrected = 0;
    unsigned pending = 0;
    const auto failed = card.query("nvmlDeviceGetRemappedRows", &for_corrected, &for_uncorrected, &pending);
    if (failed) {
        metrics["remapped_rows"] = std::int64_t{for_corrected} + for_uncorrected;
        metrics["remap_failed"] = *failed != 0;
        metrics["remap_pending"] = pending != 0;
    } else if (const auto retiring = card.query("nvmlDeviceGetRetiredPagesPendingStatus")) {
        metrics["remap_pending"] = *retiring != 0; // Cards before Ampere retire pages instead.
    }
    return metrics;
}

class Watch {
public:
    explicit Watch(PciAddress address)
        : address_(address), card_(address), logged_(xids_in(read_kernel_log())[address.with_function(0)]),
          before_(read_changing(card_)) {
        constexpr unsigned long long xid_events = 8;
        hears_xids_ = card_ && nvml::call("nvmlEventSetCreate", &events_) == nvml::success &&
                      nvml::call("nvmlDeviceRegisterEvents", card_.handle(), xid_events, events_) == nvml::success;
    }
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch() { nvml::call("nvmlEventSetFree", events_); }

    [[nodiscard]] protocol::Outcome health() const {
        constexpr int slowdown = 1;
        const nvml::Card& card = card_;
        protocol::Outcome outcome{read_changing(card)};
        Metrics& metrics = outcome.metrics;
        if (card.is_lost()) {
            outcome.fault = {protocol::FaultKind::gpu_lost, "NVML can no longer reach it"};
        } else if (metrics.empty()) {
            return {.skipped = card ? "NVML answers no query for this GPU" : "NVML is not there, or lacks this GPU"};
        }
        for (const auto& [name, reading] : before_) {
            metrics[name + "_before"] = reading;
        }
        nvml::put(metrics, "slowdown_c", card.query("nvmlDeviceGetTemperatureThreshold", slowdown));
        nvml::put(metrics, "power_limit_w", card.power_limit_w());
        add_xids(metrics);
        protocol::Names skipped;
        for (const char* name :
             {"ecc_uncorrected", "remap_pending", "throttling", "temperature_c", "power_w", "pcie_replays", "xids"}) {
            if (!metrics.contains(name)) {
                skipped.emplace_back(name);
            }
        }
        metrics["skipped"] = skipped;
        return outcome;
    }

private:
    /// NVML tells of those during the run. Earlier ones are only in the kernel's log.
    void add_xids(Metrics& metrics) const {
        constexpr std::size_t most_events = 1000;
        Numbers during;
        for (XidEvent event{}; hears_xids_ && during.size() < most_events &&
                               nvml::call("nvmlEventSetWait", events_, &event, 0U) == nvml::success;) {
            during.push_back(static_cast<std::int64_t>(event.xid));
        }
        const std::string log = read_kernel_log();
        const Numbers now = xids_in(log)[address_.with_function(0)];
        during.insert(during.end(), now.begin() + std::min(std::ssize(logged_), std::ssize(now)), now.end());
        if (!log.empty()) {
            metrics["xids_before"] = distinct(logged_);
        }
        if (hears_xids_ || !log.empty()) {
            metrics["xids"] = distinct(during);
        }
    }

    static Numbers distinct(const Numbers& numbers) {
        const std::set<std::int64_t> each(numbers.begin(), numbers.end());
        return {each.begin(), each.end()};
    }

    PciAddress address_;
    nvml::Card card_;
    Numbers logged_;
    Metrics before_;
    void* events_ = nullptr;
    bool hears_xids_ = false;
};

} // namespace

void serve_as_surveyor(const Child::Line& line) {
    for (Order order; line.receive(order);) {
        line.emit(nvml::survey());
    }
}

void serve_as_watcher(PciAddress gpu, const Child::Line& line) {
    const Watch watch(gpu);
    for (Order order; line.receive(order);) {
        line.emit(protocol::Result{{}, order ? watch.health() : protocol::Outcome{}});
    }
}

} // namespace gpuvm::probe
