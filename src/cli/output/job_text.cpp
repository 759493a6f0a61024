#include "cli/output/table.hpp"
#include "cli/output/text_output.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {

std::string job_text(const JobReport& report) {
    std::string text;
    if (report.dry_run && !report.error) {
        text += fmt::format("would run the job in a copy of domain '{}', with {}\n",
                            printable(report.template_name.value_or("")), join(report.gpus));
        for (const std::string& reason : report.reasons) {
            text += fmt::format("why: {}\n", printable(reason));
        }
    }
    return text;
}

std::string kept_text(const JobReport& report) {
    if (!report.kept) {
        return "";
    }
    const std::string domain = report.domain.value_or("");
    return fmt::format("{0} is kept until {1}\n  look: {2}\n  end it sooner: virsh destroy {0} && gpuvm recover\n",
                       domain, format_time(report.kept->until),
                       printable(report.kept->login.value_or("virsh console " + domain)));
}

std::string queue_text(const Leases& leases) {
    Table table;
    table.add({"JOB", "STATE", "SINCE", "GPUS", "USER", "PID", "FOR"});
    for (const Lease& lease : leases) {
        table.add({lease.id.name(), std::string(lease.state()), format_time(lease.since), std::to_string(lease.count),
                   lease.user, std::to_string(lease.pid), lease.domain});
    }
    return leases.empty() ? "" : "\n" + table.str();
}

std::string quarantine_text(const QuarantineReport& report) {
    Table table;
    table.add({"ADDRESS", "ID", "SINCE", "CODE", "REASON"});
    for (const auto& [address, quarantine] : report.quarantines) {
        table.add({address.str(), quarantine.device.id.str(), format_time(quarantine.since),
                   quarantine.code.value_or("-"), quarantine.reason});
    }
    return report.quarantines.empty() ? "no card is in quarantine\n" : table.str();
}

std::string preparation_text(const Preparation& preparation) {
    if (preparation.dry_run) {
        return preparation.recipe.script();
    }
    std::string text = preparation.steps.empty() ? "nothing to change\n" : "";
    for (const std::string& step : preparation.steps) {
        text += fmt::format("done: {}\n", printable(step));
    }
    return text + fmt::format("domain '{}' has driver {}\n", printable(preparation.domain),
                              printable(preparation.driver.value_or("unknown")));
}

} // namespace gpuvm::cli
