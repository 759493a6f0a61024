#include "probe/health_readings.hpp"
#include "probe/management.hpp"
#include "probe/workers.hpp"

// The two workers that load only NVML: the NVML worker and a GPU's health monitor.
namespace gpuvm::probe {
namespace {

/// The layout of NVML's nvmlEventData_t.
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

/// Reads a GPU's counters before and after the checks, and collects the Xid errors in between.
class HealthMonitor {
public:
    explicit HealthMonitor(PciAddress address) : card_(address), before_(read_changing_health(card_)) {
        constexpr unsigned long long xid_events = 8;
        events_.result = card_ ? nvml::call("nvmlEventSetCreate", &events_.value) : card_.lookup_result();
        if (events_) {
            events_.result = card_.ask("nvmlDeviceRegisterEvents", xid_events, events_.value);
        }
    }
    HealthMonitor(const HealthMonitor&) = delete;
    HealthMonitor& operator=(const HealthMonitor&) = delete;
    ~HealthMonitor() { nvml::call("nvmlEventSetFree", events_.value); }

    /// Makes the queries that take long. Call it while the other checks run.
    void read_slow_queries() { inforom_ = is_inforom_valid(card_); }

    [[nodiscard]] protocol::Outcome health() const {
        HealthReadings readings = read_changing_health(card_);
        read_final_health(card_, readings);
        readings.add(metric::inforom_valid, inforom_);
        readings.add(metric::xids, xids());
        const bool has_answers = !readings.metrics.empty();
        readings.unanswered.insert(before_.unanswered.begin(), before_.unanswered.end());
        protocol::Metrics& metrics = readings.metrics;
        protocol::put_readings_before(metrics, before_.metrics);
        if (readings.has_result(nvml::gpu_is_lost)) {
            return {metrics, protocol::Fault{protocol::FaultKind::gpu_lost, "NVML can no longer reach the GPU"}};
        }
        // NVML can answer any query with `reset_required` or `corrupted_inforom`, and both are health findings.
        if (readings.has_result(nvml::reset_required)) {
            put(metrics, metric::recovery_action, "reset");
        } else if (readings.has_result(nvml::corrupted_inforom)) {
            put(metrics, metric::inforom_valid, false);
        } else if (!has_answers) {
            return {.skipped = why_no_readings()};
        }
        protocol::Names unsupported;
        protocol::Names unread;
        for (const auto& [name, result] : readings.unanswered) {
            nvml::means_unsupported(result) ? unsupported.push_back(name)
                                            : unread.push_back(name + " (" + describe_result(result) + ")");
        }
        put(metrics, metric::skipped, unsupported);
        put(metrics, metric::unread, unread);
        put(metrics, metric::watched_s,
            protocol::rounded(std::chrono::duration<double>(Clock::now() - start_).count()));
        return {metrics};
    }

private:
    [[nodiscard]] std::string why_no_readings() const {
        if (nvml::start() == nvml::library_not_found) {
            return "NVML (libnvidia-ml.so.1) is not installed";
        }
        if (nvml::start() != nvml::success) {
            return "NVML does not start: " + describe_result(nvml::start());
        }
        return card_ ? "NVML answers no query for this GPU"
                     : "NVML cannot open this GPU: " + describe_result(card_.lookup_result());
    }

    /// Returns the Xid errors that NVML has reported since the monitor started.
    [[nodiscard]] nvml::Answer<protocol::Numbers> xids() const {
        constexpr int max_events = 1000;
        std::set<std::int64_t> received;
        XidEvent event{};
        for (int count = 0; events_ && count < max_events &&
                            nvml::call("nvmlEventSetWait", events_.value, &event, 0U) == nvml::success;
             ++count) {
            received.insert(static_cast<std::int64_t>(event.xid));
        }
        return {events_.result, {received.begin(), received.end()}};
    }

    Clock::time_point start_ = Clock::now();
    nvml::Card card_;
    HealthReadings before_;
    nvml::Answer<void*> events_;
    nvml::Answer<bool> inforom_;
};

} // namespace

void run_nvml_worker(const ChildProcess::Channel& channel) {
    for (WorkerRequest request; channel.receive(request);) {
        protocol::Management management = read_management_facts();
        for (protocol::ManagedGpu& gpu : management.gpus) {
            gpu.health = request.reads_health ? HealthMonitor(gpu.address).health().metrics : protocol::Metrics();
        }
        channel.emit(management);
    }
}

void run_health_monitor(PciAddress gpu, const ChildProcess::Channel& channel) {
    HealthMonitor monitor(gpu);
    for (WorkerRequest request; channel.receive(request);) {
        channel.emit(protocol::Result{{}, request.task ? monitor.health() : protocol::Outcome{}});
        if (!request.task) {
            monitor.read_slow_queries();
        }
    }
}

} // namespace gpuvm::probe
