#include "gpuvm/engine/store/card_records.hpp"

#include "engine/store/record_file.hpp"
#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/base/log.hpp"

namespace gpuvm {
namespace {

constexpr RecordFormat quarantine_format{"quarantine-", 1, "the card is then in use again"};
constexpr RecordFormat measurement_format{"verified-", 1, "the next 'gpuvm verify' writes it anew"};

Quarantine read_quarantine(const Json& json) {
    return {field<PciIdentity>(json, "device"),       time_field(json, "since"),
            field<std::string>(json, "reason"),       optional_field<std::string>(json, "code"),
            optional_field<std::string>(json, "job"), field<std::map<std::string, std::string>>(json, "evidence")};
}

/// Only what the choice of cards depends on.
Json cuda_json(const protocol::CudaDevice& device) {
    return {{"name", device.name},
            {"capability", device.capability.str()},
            {"memory_bytes", device.memory_bytes},
            {"concurrent_kernels", device.concurrent_kernels},
            {"managed_memory", device.managed_memory},
            {"ecc", device.ecc}};
}

protocol::CudaDevice read_cuda(const Json& json, PciAddress address) {
    const auto capability = protocol::Version::parse(field<std::string>(json, "capability"));
    if (!capability) {
        throw JsonError("\"capability\" is no version");
    }
    return {.address = address,
            .name = field<std::string>(json, "name"),
            .capability = *capability,
            .memory_bytes = field<std::int64_t>(json, "memory_bytes"),
            .concurrent_kernels = field<bool>(json, "concurrent_kernels"),
            .managed_memory = field<bool>(json, "managed_memory"),
            .ecc = field<bool>(json, "ecc")};
}

Json failures_json(const std::vector<FailedCheck>& failures) {
    Json list = Json::array();
    for (const FailedCheck& one : failures) {
        list.push_back({{"check", one.check},
                        {"peer", or_null(one.peer)},
                        {"code", one.code},
                        {"under_mig", one.under_mig},
                        {"metric", or_null(one.metric)}});
    }
    return list;
}

std::vector<FailedCheck> read_failures(const Json& record) {
    std::vector<FailedCheck> failures;
    for (const Json& json : field<std::vector<Json>>(record, "failures", {})) {
        failures.push_back({field<std::string>(json, "check"), optional_field<PciAddress>(json, "peer"),
                            field<std::string>(json, "code"), field<bool>(json, "under_mig"),
                            optional_field<std::string>(json, "metric")});
    }
    if (!field<bool>(record, "passed") && failures.empty()) {
        failures.emplace_back();
    }
    return failures;
}

Measurement read_measurement(const Json& json) {
    Measurement measurement{.device = field<PciIdentity>(json, "device"),
                            .time = time_field(json, "time"),
                            .failures = read_failures(json),
                            .p2p = optional_field<bool>(json, "p2p"),
                            .rates = field<std::map<std::string, double>>(json, "rates"),
                            .uuid = field<std::string>(json, "uuid", ""),
                            .settings = field<protocol::Settings>(json, "settings", {}),
                            .lanes_under_load = optional_field<int>(json, "lanes_under_load")};
    if (const auto cuda = optional_field<Json>(json, "cuda")) {
        measurement.cuda = read_cuda(*cuda, measurement.device.address);
    }
    return measurement;
}

} // namespace

Quarantines load_quarantines(const Path& state_dir) {
    Quarantines quarantines;
    for (const Path& path : record_paths(state_dir, quarantine_format)) {
        if (const auto quarantine = load_record(path, quarantine_format, read_quarantine)) {
            quarantines.emplace(quarantine->device.address, *quarantine);
        }
    }
    return quarantines;
}

void store_quarantine(const Path& state_dir, const Quarantine& quarantine) {
    store_record(record_path(state_dir, quarantine_format, quarantine.device.address.str()), quarantine_format,
                 {{"device", quarantine.device},
                  {"since", time_json(quarantine.since)},
                  {"reason", quarantine.reason},
                  {"code", or_null(quarantine.code)},
                  {"job", or_null(quarantine.job)},
                  {"evidence", quarantine.evidence}});
}

void remove_quarantine(const Path& state_dir, PciAddress gpu) {
    remove_file(record_path(state_dir, quarantine_format, gpu.str()));
}

Measurements load_measurements(const Path& state_dir) {
    Measurements measurements;
    for (const Path& path : record_paths(state_dir, measurement_format)) {
        try {
            if (const auto measurement = load_record(path, measurement_format, read_measurement)) {
                measurements.emplace(measurement->device.address, *measurement);
            }
        } catch (const Error& error) {
            log::debug("{}", error.what());
        }
    }
    return measurements;
}

void store_measurement(const Path& state_dir, const Measurement& measurement) {
    store_record(record_path(state_dir, measurement_format, measurement.device.address.str()), measurement_format,
                 {{"device", measurement.device},
                  {"time", time_json(measurement.time)},
                  {"passed", measurement.passed()},
                  {"failures", failures_json(measurement.failures)},
                  {"cuda", measurement.cuda ? cuda_json(*measurement.cuda) : Json()},
                  {"p2p", or_null(measurement.p2p)},
                  {"rates", measurement.rates},
                  {"uuid", measurement.uuid},
                  {"settings", measurement.settings},
                  {"lanes_under_load", or_null(measurement.lanes_under_load)}});
}

} // namespace gpuvm
