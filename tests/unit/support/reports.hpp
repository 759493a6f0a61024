#pragma once

#include "support/planning.hpp"
#include "verify/judge.hpp"

/// Reports as the probe would write them, to be changed and judged.
namespace gpuvm::test {

using namespace protocol;
using Records = std::vector<Record>;

/// Returns the report of a guest that has these host devices at buses 1, 2, ..., and in which CUDA sees the first
/// `seen` of them.
inline Records report_of(const Strings& devices, std::size_t seen) {
    const Host host = sample_world().host;
    System system;
    Cuda cuda;
    for (const std::string& name : devices) {
        const PciDevice& device = host.at(at(name));
        const PciAddress address{.bus = static_cast<std::uint8_t>(system.pci.size() + 1)};
        system.pci.push_back({{address, device.id, device.pci_class}, "nvidia", device.bars});
        if (cuda.devices.size() < seen) {
            cuda.devices.push_back({address, "made up", "uuid of " + name});
        }
    }
    Records records{Start{}, system, Management{}, cuda};
    for (const Task& task : list_tasks({}, seen)) {
        records.emplace_back(TaskStarted{task});
        records.emplace_back(Result{task, {}});
    }
    records.emplace_back(End{});
    return records;
}

template <typename T>
T& record(Records& records) {
    return std::get<T>(*std::find_if(records.begin(), records.end(),
                                     [](const Record& one) { return std::holds_alternative<T>(one); }));
}

inline Outcome& outcome_of(Records& records, Check check, std::size_t device = 0) {
    const auto is_it = [&](const Record& one) {
        const auto* result = std::get_if<Result>(&one);
        return result != nullptr && result->task.check == check && result->task.device == device;
    };
    return std::get<Result>(*std::find_if(records.begin(), records.end(), is_it)).outcome;
}

/// Returns a verdict's row for a check on the card at that host address.
inline CheckResult row_on(const char* gpu, std::string_view check, std::optional<Code> failure = {}) {
    CheckResult row{check, {at("01:00"), at(gpu)}};
    if (failure) {
        row.fail({*failure, "made up", "", ""});
    }
    return row;
}

/// Judges the records as the report of a domain that has these <hostdev> elements.
inline Verdict verdict_on(const Records& records, const std::string& hostdevs, const Criteria& criteria = {}) {
    ReportReader reader(criteria.suite);
    for (const Record& one : records) {
        if (!reader.take(trim(encode(one)))) {
            break;
        }
    }
    const Definition definition(domain_xml(hostdevs));
    return judge(reader.finish({SessionResult::Stage::reporting, 0}), criteria,
                 expect(sample_world().host, definition, definition));
}

} // namespace gpuvm::test
