#include "job/records/quarantine.hpp"

#include "gpuvm/engine/quarantine.hpp"
#include "job/records/hardware_faults.hpp"

namespace gpuvm {

bool quarantine_faulty_card(const Sources& sources, const Error& error, JobReport& report) {
    const Host host = observe(sources, {.models = true, .condition = report.gpus}).host;
    std::vector<Quarantine> faults = quarantines_for_dead_cards(host, report.gpus);
    if (faults.empty() && report.verdict) {
        faults = find_hardware_faults(report.host, *report.verdict);
    }
    if (faults.empty()) {
        return false;
    }
    if (faults.size() + report.quarantined.size() > 1) {
        if (!report.quarantined.empty() && report.quarantined.front().code == faults.front().code &&
            faults.front().code != codes::gpu_dead.name) {
            lift_quarantine(sources.state_dir.value(), report.quarantined.front().device.address);
            report.quarantined.clear();
            std::erase_if(report.findings, [](const Finding& one) { return one.code == codes::quarantined; });
        }
        Finding finding = error.finding();
        finding.fix = "two cards have failed, and a job quarantines at most one: check the template's driver and "
                      "the host, or test each card in another guest";
        throw Error(finding, error.exit());
    }
    Quarantine& fault = faults.front();
    fault.since = current_time();
    fault.job = report.domain;
    impose_quarantine(sources.state_dir.value(), fault);
    report.quarantined.push_back(fault);
    report.note({quarantine_warning(fault)});
    return true;
}

} // namespace gpuvm
