#include "gpuvm/base/ranges.hpp"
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
    explicit Watch(const protocol::Management& management) : logged_(xids_in(read_kernel_log())) {
        constexpr unsigned long long xid_events = 8;
        nvml::call("nvmlEventSetCreate", &events_);
        for (const protocol::ManagedGpu& gpu : management.gpus) {
            const nvml::Card card(gpu.address);
            before_[card.handle()] = read_changing(card);
            if (events_ != nullptr &&
                nvml::call("nvmlDeviceRegisterEvents", card.handle(), xid_events, events_) == nvml::success) {
                xids_[card.handle()] = {};
            }
        }
    }
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch() { nvml::call("nvmlEventSetFree", events_); }

    protocol::Outcome health(PciAddress address) {
        constexpr int slowdown = 1;
        const nvml::Card card(address);
        protocol::Outcome outcome{read_changing(card)};
        Metrics& metrics = outcome.metrics;
        if (card.is_lost()) {
            outcome.fault = {protocol::FaultKind::gpu_lost, "NVML can no longer reach it"};
        } else if (metrics.empty()) {
            return {.skipped = card ? "NVML answers no query for this GPU" : "NVML is not there, or lacks this GPU"};
        }
        for (const auto& [name, reading] : before_[card.handle()]) {
            metrics[name + "_before"] = reading;
        }
        nvml::put(metrics, "slowdown_c", card.query("nvmlDeviceGetTemperatureThreshold", slowdown));
        nvml::put(metrics, "power_limit_w", card.power_limit_w());
        add_xids(card, address, metrics);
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
    void add_xids(const nvml::Card& card, PciAddress address, Metrics& metrics) {
        constexpr int most_events = 1000;
        XidEvent event{};
        for (int count = 0; count < most_events && events_ != nullptr &&
                            nvml::call("nvmlEventSetWait", events_, &event, 0U) == nvml::success;
             ++count) {
            xids_[event.device].push_back(static_cast<std::int64_t>(event.xid));
        }
        const std::string log = read_kernel_log();
        const Numbers& earlier = logged_[address.with_function(0)];
        const Numbers now = xids_in(log)[address.with_function(0)];
        if (!log.empty()) {
            metrics["xids_before"] = distinct(earlier);
            Numbers& during = xids_[card.handle()];
            during.insert(during.end(), now.begin() + std::min(std::ssize(earlier), std::ssize(now)), now.end());
        }
        if (xids_.contains(card.handle())) {
            metrics["xids"] = distinct(xids_[card.handle()]);
        }
    }

    static Numbers distinct(const Numbers& numbers) {
        const std::set<std::int64_t> each(numbers.begin(), numbers.end());
        return {each.begin(), each.end()};
    }

    std::map<PciAddress, Numbers> logged_;
    void* events_ = nullptr;
    /// By NVML's handle.
    std::map<void*, Metrics> before_;
    std::map<void*, Numbers> xids_;
};

} // namespace

void serve_as_monitor(const protocol::Suite& suite, const Child::Line& line) {
    const protocol::Management management = nvml::survey();
    std::optional<Watch> watch;
    if (suite.checks.contains(protocol::Check::health)) {
        watch.emplace(management);
    }
    for (Order order; line.receive(order);) {
        if (order.task) {
            line.emit(protocol::Result{*order.task, watch.value().health(order.address)});
        } else {
            line.emit(management);
        }
    }
}

} // namespace gpuvm::probe
