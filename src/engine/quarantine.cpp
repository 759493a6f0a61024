#include "gpuvm/engine/quarantine.hpp"

#include "gpuvm/base/audit.hpp"
#include "gpuvm/engine/store/card_records.hpp"
#include "gpuvm/engine/store/lock.hpp"

namespace gpuvm {
namespace {

HostLock lock_for_change(const Sources& sources) {
    if (sources.host_file) {
        throw Error(codes::usage, "with --host-file nothing is changed", "", "leave it out");
    }
    return {};
}

} // namespace

void impose_quarantine(const Path& state_dir, const Quarantine& quarantine) {
    const PciAddress gpu = quarantine.device.address;
    store_quarantine(state_dir, quarantine);
    audit({"quarantine", "set " + gpu.str() + " aside: " + quarantine.reason, {gpu}, quarantine.job});
}

void lift_quarantine(const Path& state_dir, PciAddress gpu) {
    remove_quarantine(state_dir, gpu);
    audit({"clear-quarantine", "take " + gpu.str() + " out of quarantine", {gpu}});
}

std::vector<Quarantine> dead_cards(const Host& host, const std::vector<PciAddress>& gpus) {
    std::vector<Quarantine> faults;
    for (const PciAddress address : gpus) {
        if (const PciDevice& gpu = host.at(address); gpu.condition->answers == false) {
            faults.push_back({.device = gpu.identity(),
                              .reason = gpu.label() + " does not answer after its reset",
                              .code = std::string(codes::gpu_dead.name),
                              .evidence = {{"configuration space", "all ones"}}});
        }
    }
    return faults;
}

Finding warning_of(const Quarantine& quarantine) {
    const std::string gpu = quarantine.device.address.str();
    return as_warning({codes::quarantined, gpu + " is set aside", quarantine.reason,
                       "repair or replace it, then run 'gpuvm quarantine clear " + gpu + "'"});
}

QuarantineReport list_quarantines(const Sources& sources) {
    virt::require_local(sources.uri);
    return {observe(sources, {.models = true}).host,
            sources.state_dir ? load_quarantines(*sources.state_dir) : Quarantines()};
}

QuarantineReport add_quarantines(const Sources& sources, const std::vector<Selector>& gpus, const std::string& reason) {
    const HostLock lock = lock_for_change(sources);
    QuarantineReport report = list_quarantines(sources);
    for (const PciAddress gpu : select(report.host, {gpus}).gpus()) {
        if (const PciDevice& device = report.host.at(gpu); record_of(report.quarantines, device) == nullptr) {
            impose_quarantine(sources.state_dir.value(),
                              report.quarantines[gpu] = {device.identity(), current_time(), reason});
            report.changed = true;
        }
    }
    return report;
}

QuarantineReport clear_quarantines(const Sources& sources, const std::vector<Selector>& gpus) {
    const HostLock lock = lock_for_change(sources);
    QuarantineReport report = list_quarantines(sources);
    std::vector<PciAddress> cleared;
    for (const Selector& selector : gpus) {
        const auto* address = std::get_if<PciAddress>(&selector);
        const bool is_recorded = address != nullptr && report.quarantines.contains(*address);
        cleared.push_back(is_recorded ? *address : select_card(report.host, selector).gpu);
    }
    for (const PciAddress gpu : cleared) {
        if (report.quarantines.erase(gpu) != 0) {
            lift_quarantine(sources.state_dir.value(), gpu);
            report.changed = true;
        }
    }
    return report;
}

} // namespace gpuvm
