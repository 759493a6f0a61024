#include "gpuvm/protocol/report.hpp"

#include "gpuvm/base/json.hpp"

#include <array>

namespace gpuvm::protocol {
namespace {

// In the order of their enumerations.
constexpr std::array<std::string_view, 3> check_names{"device-query", "vector-add", "p2p"};
constexpr std::array<std::string_view, 6> fault_names{"no-library",  "cuda-error", "wrong-result",
                                                      "p2p-corrupt", "crashed",    "timed-out"};

template <typename Enum, std::size_t Count>
Enum named(const std::array<std::string_view, Count>& names, const Json& json, const char* key) {
    const auto found = std::find(names.begin(), names.end(), field<std::string>(json, key));
    if (found == names.end()) {
        throw JsonError(std::string("\"") + key + "\" has an unknown value");
    }
    return static_cast<Enum>(found - names.begin());
}

Metric to_metric(const Json& value) {
    if (value.is_number_integer()) {
        return value.get<std::int64_t>();
    }
    if (value.is_number()) {
        return value.get<double>();
    }
    return value.get<std::string>();
}

} // namespace

void to_json(Json& json, const GuestDevice& device) {
    json = device.identity;
    json["driver"] = or_null(device.driver);
    json["bars"] = device.bars;
}

void from_json(const Json& json, GuestDevice& device) {
    device = {json.get<PciIdentity>(), optional_field<std::string>(json, "driver"),
              field<std::vector<Bar>>(json, "bars")};
}

void to_json(Json& json, const Fault& fault) {
    json = {{"kind", fault_names.at(static_cast<std::size_t>(fault.kind))},
            {"message", fault.message},
            {"cuda_result", fault.cuda_result}};
}

void from_json(const Json& json, Fault& fault) {
    fault = {named<FaultKind>(fault_names, json, "kind"), field<std::string>(json, "message"),
             field<int>(json, "cuda_result")};
}

void to_json(Json& json, const CudaDevice& device) {
    json = {{"address", device.address}, {"name", device.name}, {"other_processes", device.other_processes}};
}

void from_json(const Json& json, CudaDevice& device) {
    device = {field<PciAddress>(json, "address"), field<std::string>(json, "name"),
              field<unsigned>(json, "other_processes")};
}

namespace {

Json record_json(const System& system) {
    return {{"type", "system"},
            {"pci", system.pci},
            {"module_version", or_null(system.module_version)},
            {"visible_devices", or_null(system.visible_devices)}};
}

Json record_json(const Cuda& cuda) {
    return {{"type", "cuda"}, {"devices", cuda.devices}, {"fault", or_null(cuda.fault)}};
}

Json record_json(const Result& result) {
    return {{"type", "result"},
            {"check", name_of(result.task.check)},
            {"device", result.task.device},
            {"peer", or_null(result.task.peer)},
            {"metrics", metrics_json(result.outcome.metrics)},
            {"fault", or_null(result.outcome.fault)},
            {"skipped", or_null(result.outcome.skipped)}};
}

Json record_json(const End& /*end*/) {
    return {{"type", "end"}};
}

Result decode_result(const Json& json) {
    Result result{{named<Check>(check_names, json, "check"), field<std::size_t>(json, "device"),
                   optional_field<std::size_t>(json, "peer")},
                  {{}, optional_field<Fault>(json, "fault"), optional_field<std::string>(json, "skipped")}};
    for (const auto& [name, value] : field<Json::object_t>(json, "metrics")) {
        result.outcome.metrics[name] = to_metric(value);
    }
    return result;
}

Record decode_record(const Json& json) {
    const auto type = field<std::string>(json, "type");
    if (type == "system") {
        return System{field<std::vector<GuestDevice>>(json, "pci"), optional_field<std::string>(json, "module_version"),
                      optional_field<std::string>(json, "visible_devices")};
    }
    if (type == "cuda") {
        return Cuda{field<std::vector<CudaDevice>>(json, "devices"), optional_field<Fault>(json, "fault")};
    }
    if (type == "result") {
        return decode_result(json);
    }
    if (type == "end") {
        return End{};
    }
    throw JsonError("\"type\" has an unknown value");
}

} // namespace

Json metrics_json(const Metrics& metrics) {
    Json json = Json::object();
    for (const auto& [name, metric] : metrics) {
        json[name] = std::visit([](const auto& value) { return Json(value); }, metric);
    }
    return json;
}

std::string_view name_of(Check check) {
    return check_names.at(static_cast<std::size_t>(check));
}

std::vector<Task> tasks_for(std::size_t device_count) {
    std::vector<Task> tasks;
    for (std::size_t device = 0; device < device_count; ++device) {
        tasks.push_back({Check::device_query, device});
        tasks.push_back({Check::vector_add, device});
    }
    for (std::size_t device = 0; device < device_count; ++device) {
        for (std::size_t peer = 0; peer < device_count; ++peer) {
            if (peer != device) {
                tasks.push_back({Check::p2p, device, peer});
            }
        }
    }
    if (device_count == 1) {
        tasks.push_back({Check::p2p, 0});
    }
    return tasks;
}

std::string encode(const Record& record) {
    return dump_json(std::visit([](const auto& value) { return record_json(value); }, record), -1) + "\n";
}

Record decode(std::string_view line) {
    try {
        return decode_record(parse_json_object(line));
    } catch (const Json::exception& exception) {
        throw JsonError(json_reason(exception));
    }
}

} // namespace gpuvm::protocol
