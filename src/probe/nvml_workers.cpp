#include "probe/health_readings.hpp"
#include "probe/management.hpp"
#include "probe/workers.hpp"

namespace gpuvm::probe {
namespace {

/// nvmlEventData_t
struct XidEvent {
    void* device;
    unsigned long long type;
    unsigned long long xid;
    std::array<unsigned, 2> instance;
};

std::string describe_result(int result) {
    auto* name_of = reinterpret_cast<const char* (*)(int)>(nvml::symbol("nvmlErrorString"));
    return "error " + std::to_string(result) + (name_of != nullptr ? std::string(", ") + name_of(result) : "");
}

class Watch {
public:
    explicit Watch(PciAddress address) : card_(address), before_(read_changing(card_)) {
        constexpr unsigned long long xid_events = 8;
        events_.result = card_ ? nvml::call("nvmlEventSetCreate", &events_.value) : card_.lookup_result();
        if (events_) {
            events_.result = card_.ask("nvmlDeviceRegisterEvents", xid_events, events_.value);
        }
    }
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch() { nvml::call("nvmlEventSetFree", events_.value); }

    /// For the time while the other checks run.
    void read_slow_queries() { inforom_ = is_inforom_valid(card_); }

    [[nodiscard]] protocol::Outcome health() const {
        HealthReadings readings = read_changing(card_);
        read_lasting(card_, readings);
        readings.add("inforom_valid", inforom_);
        readings.add("xids", xids());
        const bool has_answers = !readings.metrics.empty();
        readings.unanswered.insert(before_.unanswered.begin(), before_.unanswered.end());
        protocol::Metrics& metrics = readings.metrics;
        for (const auto& [name, reading] : before_.metrics) {
            metrics[name + "_before"] = reading;
        }
        if (readings.met(nvml::gpu_is_lost)) {
            return {metrics, protocol::Fault{protocol::FaultKind::gpu_lost, "NVML can no longer reach it"}};
        }
        // Any query can fail for these two reasons.
        if (readings.met(nvml::reset_required)) {
            metrics["recovery_action"] = "reset";
        } else if (readings.met(nvml::corrupted_inforom)) {
            metrics["inforom_valid"] = false;
        } else if (!has_answers) {
            return {.skipped = why_silent()};
        }
        protocol::Names unsupported;
        protocol::Names unread;
        for (const auto& [name, result] : readings.unanswered) {
            nvml::means_unsupported(result) ? unsupported.push_back(name)
                                            : unread.push_back(name + " (" + describe_result(result) + ")");
        }
        metrics["skipped"] = unsupported;
        metrics["unread"] = unread;
        metrics["watched_s"] = protocol::rounded(std::chrono::duration<double>(Clock::now() - start_).count());
        return {metrics};
    }

private:
    [[nodiscard]] std::string why_silent() const {
        if (nvml::start() == nvml::library_not_found) {
            return "NVML (libnvidia-ml.so.1) is not installed";
        }
        if (nvml::start() != nvml::success) {
            return "NVML does not start: " + describe_result(nvml::start());
        }
        return card_ ? "NVML answers no query for this GPU"
                     : "NVML cannot open this GPU: " + describe_result(card_.lookup_result());
    }

    /// Those since the watch began.
    [[nodiscard]] nvml::Answer<protocol::Numbers> xids() const {
        constexpr int most_events = 1000;
        std::set<std::int64_t> heard;
        XidEvent event{};
        for (int count = 0; events_ && count < most_events &&
                            nvml::call("nvmlEventSetWait", events_.value, &event, 0U) == nvml::success;
             ++count) {
            heard.insert(static_cast<std::int64_t>(event.xid));
        }
        return {events_.result, {heard.begin(), heard.end()}};
    }

    Clock::time_point start_ = Clock::now();
    nvml::Card card_;
    HealthReadings before_;
    nvml::Answer<void*> events_;
    nvml::Answer<bool> inforom_;
};

} // namespace

void serve_as_surveyor(const Child::Line& line) {
    for (Order order; line.receive(order);) {
        protocol::Management management = read_management_facts();
        for (protocol::ManagedGpu& gpu : management.gpus) {
            gpu.health = order.wants_health ? Watch(gpu.address).health().metrics : protocol::Metrics();
        }
        line.emit(management);
    }
}

void serve_as_watcher(PciAddress gpu, const Child::Line& line) {
    Watch watch(gpu);
    for (Order order; line.receive(order);) {
        line.emit(protocol::Result{{}, order.task ? watch.health() : protocol::Outcome{}});
        if (!order.task) {
            watch.read_slow_queries();
        }
    }
}

} // namespace gpuvm::probe
