#pragma once

#include "plan/select/ranking.hpp"

#include <algorithm>
#include <bit>

/// Fake GPU servers, and a brute-force choice among their cards to compare the real search with.
namespace gpuvm::test {

/// Where one GPU is in a fake server, and which model it is.
struct Slot {
    int node = 0;
    int root_complex = 0;
    /// The number of the GPU's PCIe switch, or 0 if the GPU has a root port of its own.
    int pcie_switch = 0;
    std::uint16_t device_id = 0x1eb8;
};

/// Returns a host with a GPU in each slot, at buses 0x10, 0x11 and so on. The GPUs are on VFIO, and nothing is wrong
/// with them.
inline Host server_with(const std::vector<Slot>& slots) {
    Host host{{}, "x86_64", "DMAR", {}, Platform{}};
    for (const Slot& slot : slots) {
        const auto number = static_cast<std::uint8_t>(host.devices.size());
        const auto root = static_cast<std::uint8_t>(0x80 + 4 * slot.node + slot.root_complex);
        const auto port = static_cast<std::uint8_t>(slot.pcie_switch);
        const PciAddress address{0, static_cast<std::uint8_t>(0x10 + number)};
        PciDevice gpu{{address, {0x10de, slot.device_id}, {0x030200}}};
        gpu.driver = "vfio-pci";
        gpu.iommu_group = number;
        gpu.numa_node = slot.node;
        gpu.usage = Usage{.holders = std::vector<Holder>()};
        gpu.condition = Condition{};
        gpu.bridges = port == 0 ? std::vector<PciAddress>{{0, root, number, 1}}
                                : std::vector<PciAddress>{{0, root, port}, {1, root, port}, {2, number}};
        host.devices[address] = gpu;
    }
    return host;
}

/// Returns the slots of a server with two NUMA nodes. Each node has two root complexes, and each PCIe switch below them
/// has two GPUs.
inline std::vector<Slot> two_sockets(int gpus) {
    std::vector<Slot> slots;
    slots.reserve(static_cast<std::size_t>(gpus));
    for (int gpu = 0; gpu < gpus; ++gpu) {
        slots.push_back({gpu * 2 / gpus, gpu * 4 / gpus % 2, gpu / 2 + 1});
    }
    return slots;
}

/// Computes a set's score directly from the definition of each member of `Score`.
inline Score reference_score(const Host& host, const Occupancy& occupancy, const Candidates& candidates,
                             const std::vector<PciAddress>& gpus) {
    Score score;
    std::vector<PciAddress> all = occupancy.kept;
    all.insert(all.end(), gpus.begin(), gpus.end());
    for (const PciAddress first : all) {
        for (const PciAddress second : all) {
            const Distance distance = distance_between(host.at(first), host.at(second));
            score.farthest = std::max(score.farthest, distance);
            score.distance += first < second ? static_cast<int>(distance) : 0;
        }
    }
    std::set<PciAddress> switches;
    std::set<std::optional<int>> nodes;
    for (const PciAddress gpu : gpus) {
        score.capability_rank += candidates.at(gpu);
        const std::vector<PciAddress> above = switches_above(host.at(gpu));
        switches.insert(above.begin(), above.end());
        nodes.insert(host.at(gpu).numa_node);
        for (const PciAddress busy : occupancy.running) {
            score.closeness_to_running += 5 - static_cast<int>(distance_between(host.at(gpu), host.at(busy)));
        }
    }
    for (const PciAddress taken : occupancy.taken) {
        for (const PciAddress above : switches_above(host.at(taken))) {
            switches.erase(above);
        }
        nodes.erase(host.at(taken).numa_node);
    }
    score.switches = static_cast<int>(switches.size());
    score.nodes = static_cast<int>(nodes.size());
    return score;
}

/// Returns the best set of `count` candidates, by scoring every possible set.
inline RankedSet best_of_every_set(const Host& host, const Occupancy& occupancy, const Candidates& candidates,
                                   std::size_t count) {
    std::optional<RankedSet> best;
    for (unsigned members = 0; members < 1U << candidates.size(); ++members) {
        if (static_cast<std::size_t>(std::popcount(members)) != count) {
            continue;
        }
        RankedSet set;
        unsigned bit = 0;
        for (const auto& [gpu, capability_rank] : candidates) {
            if ((members >> bit++ & 1U) != 0) {
                set.gpus.push_back(gpu);
            }
        }
        set.score = reference_score(host, occupancy, candidates, set.gpus);
        best = !best || set.beats(*best) ? set : best;
    }
    return best.value();
}

} // namespace gpuvm::test
