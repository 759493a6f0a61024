#include "cli/output/table.hpp"
#include "cli/output/text_output.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/host/topology.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm::cli {
namespace {

std::string node_text(const Host& host, std::optional<std::uint32_t> id) {
    if (!id) {
        return "no NUMA node";
    }
    const auto node = host.platform->nodes.find(*id);
    return fmt::format("node {}", *id) + (node == host.platform->nodes.end()
                                              ? ""
                                              : fmt::format(": CPUs {}, {}", format_number_set(node->second.cpus()),
                                                            format_bytes(node->second.memory)));
}

/// The lines above a device in the tree.
std::vector<std::string> branches_of(const Host& host, const PciDevice& device) {
    std::vector<std::string> branches{node_text(host, node_of(host, device)),
                                      "root complex " + root_complex_of(device).bus_str()};
    for (const PciAddress upstream : switches_above(device)) {
        branches.push_back("switch " + upstream.str());
    }
    return branches;
}

std::string tree_text(const Topology& topology) {
    const Host& host = topology.inventory.world.host;
    std::vector<PciAddress> devices = topology.devices;
    const auto rank = [&](PciAddress address) {
        const PciDevice& device = host.at(address);
        return std::tuple(node_of(host, device), root_complex_of(device), switches_above(device), address);
    };
    std::sort(devices.begin(), devices.end(), [&](PciAddress a, PciAddress b) { return rank(a) < rank(b); });

    // The branches are left out of the table, so that they do not widen its first column.
    Table table;
    std::vector<std::string> headings;
    std::vector<std::string> open;
    for (const PciAddress address : devices) {
        const PciDevice& device = host.at(address);
        const std::vector<std::string> branches = branches_of(host, device);
        auto depth = static_cast<std::size_t>(
            std::mismatch(branches.begin(), branches.end(), open.begin(), open.end()).first - branches.begin());
        for (headings.emplace_back(); depth < branches.size(); ++depth) {
            headings.back() += std::string(2 * depth, ' ') + branches[depth] + "\n";
        }
        open = branches;
        table.add({std::string(2 * depth, ' ') + address.str(), std::string(kind_of(device)),
                   device.model.value_or(device.id.str()),
                   device.link ? link_text(device.link->speed_gt_s, device.link->width) : "-",
                   owner_text(topology.inventory, topology.unit_of(address))});
    }
    const std::string rows = table.str();
    const auto lines = split(rows, '\n');
    std::string text;
    for (std::size_t row = 0; row < headings.size(); ++row) {
        text += fmt::format("{}{}\n", headings[row], lines.at(row));
    }
    return text;
}

std::string matrix_text(const Host& host, const std::vector<PciAddress>& gpus) {
    Table table;
    std::vector<std::string> heading{"", ""};
    for (std::size_t column = 0; column < gpus.size(); ++column) {
        heading.push_back(fmt::format("GPU{}", column));
    }
    table.add(heading);
    for (std::size_t row = 0; row < gpus.size(); ++row) {
        std::vector<std::string> cells{heading[row + 2], gpus[row].str()};
        for (const PciAddress other : gpus) {
            cells.emplace_back(name_of(distance_between(host.at(gpus[row]), host.at(other))));
        }
        table.add(cells);
    }
    return table.str() + "\nPIX: one switch; PXB: several; PHB: one root complex; NODE: one node; SYS: between nodes\n";
}

} // namespace

std::string topology_text(const Topology& topology) {
    const std::vector<PciAddress> gpus = topology.gpus();
    return (topology.devices.empty() ? "the host has no such GPU, and no NIC\n" : tree_text(topology)) +
           (gpus.size() > 1 ? "\n" + matrix_text(topology.inventory.world.host, gpus) : "");
}

} // namespace gpuvm::cli
