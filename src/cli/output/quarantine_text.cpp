// The text of the `quarantine` command.

#include "cli/output/table.hpp"
#include "cli/output/text_output.hpp"
#include "gpuvm/base/terminal.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {
namespace {

std::string quarantine_outcome_text(const Host& host, const QuarantineOutcome& outcome) {
    const PciDevice* device = host.find(outcome.gpu);
    const std::string card = device != nullptr ? device->label() : outcome.gpu.str() + " (no longer in this host)";
    switch (outcome.kind) {
    case QuarantineOutcome::Kind::added:
        return fmt::format("put {} in quarantine: {}", card, outcome.reason);
    case QuarantineOutcome::Kind::already_in_quarantine:
        return fmt::format("{} is in quarantine already, and keeps its reason: {}", card, outcome.reason);
    case QuarantineOutcome::Kind::cleared:
        return fmt::format("took {} out of quarantine; its reason was: {}", card, outcome.reason);
    case QuarantineOutcome::Kind::not_in_quarantine:
        break;
    }
    return fmt::format("{} was not in quarantine", card);
}

} // namespace

std::string quarantine_text(const QuarantineReport& report, const TextStyle& style) {
    std::string outcomes;
    for (const QuarantineOutcome& outcome : report.outcomes) {
        outcomes += wrap_text(printable(quarantine_outcome_text(report.host, outcome)), style.width) + "\n";
    }
    if (report.quarantines.empty()) {
        return outcomes + (outcomes.empty() ? "no card is in quarantine\n" : "no card is in quarantine now\n");
    }
    Table table;
    table.add({"ADDRESS", "ID", "SINCE", "CODE", "REASON"});
    for (const auto& [address, quarantine] : report.quarantines) {
        table.add({address.str(), quarantine.device.id.str(), format_time(quarantine.since),
                   quarantine.code.value_or("-"), quarantine.reason});
    }
    return outcomes + (outcomes.empty() ? "" : "\nin quarantine now:\n") + table.str(style);
}

} // namespace gpuvm::cli
