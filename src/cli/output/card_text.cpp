#include "cli/output/table.hpp"
#include "cli/output/text_output.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace gpuvm::cli {
namespace {

std::string or_dash(std::optional<int> number) {
    return number ? std::to_string(*number) : "-";
}

void add_usage(Table& table, const PciDevice& device) {
    const Usage& usage = *device.usage;
    const std::string function = fmt::format("function {}: ", device.address.function);
    if (!usage.holders || !usage.holders->empty()) {
        table.add({"held by", function + (usage.holders ? describe(*usage.holders)
                                                        : "unknown, since not every process could be inspected")});
    }
    for (const std::string& service : usage.services) {
        table.add({"serves", function + service});
    }
    if (usage.display) {
        table.add({"display", *usage.display});
    }
    if (usage.modeset) {
        table.add({"modeset", "on"});
    }
    if (usage.persistence != Persistence::off) {
        table.add({"persistence", usage.persistence == Persistence::on ? "on" : "unknown"});
    }
}

} // namespace

/// Each generation doubles the rate, from 8 GT/s in the third.
std::string link_text(double speed_gt_s, int width) {
    const auto rate = static_cast<unsigned>(std::clamp(speed_gt_s, 0.0, 1024.0));
    return fmt::format("Gen{} x{}", static_cast<int>(std::bit_width(rate)) - 1, width);
}

std::string owner_text(const Inventory& inventory, const Card& card) {
    const Binding binding = inventory.binding(card);
    std::string text = inventory.owners_known ? join(inventory.owners(card)) : "unknown";
    text = text.empty() ? "-" : text;
    const World& world = inventory.world;
    text += record_of(*world.quarantines, world.host.at(card.gpu)) != nullptr ? " (quarantined)" : "";
    return text + (binding.pinned ? " (pinned)" : "") + (binding.release_pending ? " (release pending)" : "");
}

std::string listing_text(const Listing& listing) {
    Table table;
    table.add({"ADDRESS", "ID", "MODEL", "DRIVER", "GROUP", "NUMA", "LINK", "OWNER"});
    for (const Card& card : listing.cards) {
        const PciDevice& gpu = listing.inventory.world.host.at(card.gpu);
        table.add({gpu.address.str(), gpu.id.str(), gpu.model.value_or("-"), gpu.driver.value_or("-"),
                   or_dash(gpu.iommu_group), or_dash(gpu.numa_node),
                   gpu.link ? link_text(gpu.link->speed_gt_s, gpu.link->width) : "-",
                   owner_text(listing.inventory, card)});
    }
    return table.str() + queue_text(*listing.inventory.world.leases);
}

std::string details_text(const CardDetails& details) {
    const Host& host = details.inventory.world.host;
    const PciDevice& gpu = host.at(details.card.gpu);
    Table table;
    table.add({"address", gpu.address.str()});
    table.add({"model", gpu.model.value_or("not in pci.ids")});
    table.add({"owner", owner_text(details.inventory, details.card)});
    if (const Quarantine* quarantine = record_of(*details.inventory.world.quarantines, gpu)) {
        table.add({"quarantine", fmt::format("since {}: {}", format_time(quarantine->since), quarantine->reason)});
    }
    if (const Measurement* last = record_of(*details.inventory.world.measurements, gpu)) {
        table.add(
            {"last verify", fmt::format("{} at {}", last->passed() ? "passed" : "failed", format_time(last->time))});
        for (const FailedCheck& failure : last->failures) {
            table.add({"failed check", failure.str()});
        }
        for (const auto& [name, setting] : last->settings) {
            table.add({std::string(protocol::setting_title(name)), setting});
        }
    }
    table.add({"NUMA node", or_dash(gpu.numa_node)});
    table.add({"link", gpu.link ? fmt::format("{}, of {} at most", link_text(gpu.link->speed_gt_s, gpu.link->width),
                                              link_text(gpu.link->max_speed_gt_s, gpu.link->max_width))
                                : "-"});
    const auto add_device = [&](const char* label, const PciDevice& device) {
        table.add({label, fmt::format("{}  {}  class {}  group {}  {}", device.address.str(), device.id.str(),
                                      device.pci_class.str(), or_dash(device.iommu_group),
                                      device.driver.value_or("no driver"))});
    };
    for (const PciAddress address : details.card.functions) {
        add_device("function", host.at(address));
    }
    for (const PciAddress address : host.neighbours_of(details.card)) {
        add_device("same group", host.at(address));
    }
    for (const Bar& bar : gpu.bars) {
        table.add({fmt::format("BAR {}", bar.index),
                   fmt::format("{}, {}-bit{}{}", format_bytes(bar.size), bar.is_64_bit ? 64 : 32,
                               bar.prefetchable ? ", prefetchable" : "", bar.assigned ? "" : ", unassigned")});
    }
    for (const PciAddress address : details.card.functions) {
        add_usage(table, host.at(address));
    }
    return table.str();
}

} // namespace gpuvm::cli
