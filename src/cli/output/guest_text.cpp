// The text of `status` and `cp`.

#include "cli/output/card_state_text.hpp"
#include "cli/output/table.hpp"
#include "cli/output/text_output.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {
namespace {

/// Returns the addresses with commas between them, and without the PCI domain 0000.
std::string short_gpu_list(const std::vector<PciAddress>& gpus) {
    std::vector<std::string> names;
    names.reserve(gpus.size());
    for (const PciAddress gpu : gpus) {
        names.push_back(gpu.str().substr(gpu.domain == 0 ? 5 : 0));
    }
    return join(names, ",");
}

std::string guest_gpus_cell(const GuestStatus& guest) {
    std::vector<std::string> parts;
    if (!guest.gpus.empty()) {
        parts.push_back(short_gpu_list(guest.gpus));
    }
    if (const auto& use = guest.share) {
        const DomainShare& share = use->share;
        parts.push_back(fmt::format(
            "{} ({}share{}, {}{})", short_gpu_list(share.gpus), use->fault.empty() ? "" : "unusable ",
            share.from.empty() ? "" : " from " + share.from, share_use_text(*use), share_terms_text(share)));
    }
    return parts.empty() ? "-" : join(parts, ",");
}

std::string guest_verdict_cell(const GuestStatus& guest) {
    if (!guest.verdict) {
        return "-";
    }
    const std::string time = format_time(guest.verdict->time);
    return fmt::format("{} {}{}", guest.verdict->passed ? "passed" : "failed", time.substr(0, time.find('T')),
                       guest.verdict_is_for_these_gpus ? "" : " (other GPUs)");
}

std::string pending_changes_cell(const PendingChanges& pending) {
    std::vector<std::string> parts;
    if (!pending.attach.empty()) {
        parts.push_back("attach " + short_gpu_list(pending.attach));
    }
    if (!pending.detach.empty()) {
        parts.push_back("detach " + short_gpu_list(pending.detach));
    }
    parts.insert(parts.end(), pending.settings.begin(), pending.settings.end());
    return parts.empty() ? "-" : join(parts);
}

} // namespace

std::string status_text(const StatusReport& report, const TextStyle& style) {
    if (report.guests.empty()) {
        return "there are no domains\n";
    }
    Table table;
    table.add({"DOMAIN", "STATE", "ADDRESS", "GPUS", "IMAGE", "VERIFY", "PENDING"});
    for (const GuestStatus& guest : report.guests) {
        table.add({guest.name, guest.state, guest.address ? guest.address->host : "-", guest_gpus_cell(guest),
                   guest.image.value_or("-"), guest_verdict_cell(guest), pending_changes_cell(guest.pending)});
    }
    return table.str(style);
}

std::string copy_text(const CopyReport& report) {
    const bool sends = report.direction == CopyDirection::to_guest;
    const std::string guest = report.domain + ":";
    std::string text;
    for (const CopyReport::Item& item : report.dry_run ? report.items : std::vector<CopyReport::Item>()) {
        text += printable(fmt::format("would copy {}{} to {}{}", sends ? "" : guest, item.source.string(),
                                      sends ? guest : "", item.target.string())) +
                "\n";
    }
    return text;
}

} // namespace gpuvm::cli
