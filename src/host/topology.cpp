#include "gpuvm/host/topology.hpp"

#include <algorithm>
#include <array>

namespace gpuvm {

std::string_view name_of(Distance distance) {
    constexpr std::array<std::string_view, 6> names{"X", "PIX", "PXB", "PHB", "NODE", "SYS"};
    return names.at(static_cast<std::size_t>(distance));
}

std::string_view device_kind_name(const PciDevice& device) {
    return device.pci_class.is_display() ? "GPU" : (device.is_nvswitch() ? "NVSwitch" : "NIC");
}

PciAddress root_complex_of(const PciDevice& device) {
    const PciAddress top = device.bridges->empty() ? device.address : device.bridges->front();
    return {top.domain, top.bus};
}

std::vector<PciAddress> switches_above(const PciDevice& device) {
    // After the root port, each switch is an upstream port and then a downstream port.
    std::vector<PciAddress> switches;
    for (std::size_t at = 1; at + 1 < device.bridges->size(); at += 2) {
        switches.push_back(device.bridges->at(at));
    }
    return switches;
}

Distance distance_between(const PciDevice& first, const PciDevice& second) {
    if (first.address == second.address) {
        return Distance::same;
    }
    if (!first.bridges->empty() && !second.bridges->empty() && first.bridges->front() == second.bridges->front()) {
        return switches_above(first) == switches_above(second) ? Distance::one_switch : Distance::switches;
    }
    if (first.numa_node != second.numa_node) {
        return Distance::system;
    }
    return root_complex_of(first) == root_complex_of(second) ? Distance::root_complex : Distance::node;
}

std::optional<std::uint32_t> numa_node_of(const Host& host, const PciDevice& device) {
    if (device.numa_node >= 0) {
        return static_cast<std::uint32_t>(device.numa_node.value_or(0));
    }
    const NumaNodes& nodes = host.platform->nodes;
    return nodes.size() == 1 ? std::optional(nodes.begin()->first) : std::nullopt;
}

CliqueKey clique_key(const Host& host, const PciDevice& gpu) {
    const auto node = numa_node_of(host, gpu);
    return {node, node ? PciAddress{} : root_complex_of(gpu)};
}

std::vector<Board> find_boards(const Host& host) {
    constexpr std::size_t gpus_per_board = 8;
    std::vector<PciAddress> switches;
    std::map<PciId, std::vector<PciAddress>> by_model;
    for (const auto& [address, device] : host.devices) {
        if (device.is_nvswitch()) {
            switches.push_back(address);
        } else if (device.is_nvidia_gpu() && !device.virtual_function) {
            by_model[device.id].push_back(address);
        }
    }
    const auto commonest_model = std::max_element(by_model.begin(), by_model.end(), [](const auto& a, const auto& b) {
        return a.second.size() < b.second.size();
    });
    // Old NVIDIA chipsets also have devices with the PCI class of an NVSwitch, but never this many GPUs.
    if (switches.empty() || commonest_model == by_model.end() || commonest_model->second.size() <= gpus_per_board / 2) {
        return {};
    }
    // Nothing on PCI says which board a device is on. The boards of a DGX-2 follow each other by address.
    const std::vector<PciAddress>& gpus = commonest_model->second;
    std::vector<Board> boards((gpus.size() + gpus_per_board - 1) / gpus_per_board);
    for (std::size_t at = 0; at < gpus.size(); ++at) {
        boards[at / gpus_per_board].gpus.push_back(gpus[at]);
    }
    for (std::size_t at = 0; at < switches.size(); ++at) {
        boards[at * boards.size() / switches.size()].switches.push_back(switches[at]);
    }
    return boards;
}

} // namespace gpuvm
