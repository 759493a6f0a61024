#include "gpuvm/apply/card_records.hpp"

#include "gpuvm/apply/record_file.hpp"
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

Measurement read_measurement(const Json& json) {
    Measurement measurement{.device = field<PciIdentity>(json, "device"),
                            .time = time_field(json, "time"),
                            .passed = field<bool>(json, "passed"),
                            .p2p = optional_field<bool>(json, "p2p"),
                            .rates = field<std::map<std::string, double>>(json, "rates")};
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
                  {"passed", measurement.passed},
                  {"cuda", measurement.cuda ? cuda_json(*measurement.cuda) : Json()},
                  {"p2p", or_null(measurement.p2p)},
                  {"rates", measurement.rates}});
}

} // namespace gpuvm
