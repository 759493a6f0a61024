#include "plan/layout/numa.hpp"

#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/memory.hpp"
#include "gpuvm/domain/pinning.hpp"
#include "gpuvm/host/topology.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// The domain's GPUs, by host node.
using GpusByNode = std::map<std::uint32_t, std::vector<PciAddress>>;

GpusByNode gpus_by_node(const Host& host, const Definition& definition,
                        std::vector<PciAddress>* without_node = nullptr) {
    GpusByNode gpus;
    for (const PciAddress address : definition.host_addresses()) {
        const PciDevice* device = host.find(address);
        if (device == nullptr || !device->pci_class.is_display()) {
            continue;
        }
        if (const auto node = node_of(host, *device); node && host.platform.nodes.contains(*node)) {
            gpus[*node].push_back(address);
        } else if (without_node != nullptr) {
            without_node->push_back(address);
        }
    }
    return gpus;
}

/// Each part of the guest that goes to one host node.
struct GuestPart {
    /// Empty for a guest without nodes.
    std::optional<std::uint32_t> cell;
    NumaCell contents;
    std::uint32_t node = 0;
};

class NumaPlanner {
public:
    NumaPlanner(const World& world, const Definition& definition, const NumberSet& previous_cpus)
        : host_(world.host), definition_(definition), pinning_(read_pinning(definition)), previous_cpus_(previous_cpus),
          taken_cpus_(world.pinned_cpus) {}

    NumaPlan run() {
        std::vector<PciAddress> without_node;
        gpus_ = gpus_by_node(host_, definition_, &without_node);
        if (!without_node.empty()) {
            warn("--numa cannot place the guest near " + join(without_node), "the host names no NUMA node for it",
                 "turn on NUMA in the host's firmware, or make a new host dump");
        }
        if (pinning_.is_automatic) {
            warn("--numa leaves the guest to numad, which knows nothing of its cards",
                 "the definition has placement='auto'", "remove that");
        }
        if (gpus_.empty() || pinning_.is_automatic) {
            return plan_;
        }
        const bool is_pinned = pinning_.pins_cpus() || pinning_.binds_memory();
        if (is_pinned) {
            plan_.changes.reasons.emplace_back("the definition's own pinning is kept");
        }
        const std::vector<GuestPart> parts = !pinning_.cells.empty()          ? parts_from_user_cells()
                                             : gpus_.size() > 1 && !is_pinned ? parts_from_new_cells()
                                                                              : guest_as_one_part();
        // Half a guest near its cards would be far from its other half.
        if (!is_pinned || check_pinning(host_, definition_).empty()) {
            pin_parts(parts);
        }
        for (const GuestPart& part : parts) {
            if (part.cell && pinning_.cells.size() != 1) {
                plan_.guest_nodes.emplace(part.node, *part.cell);
            }
        }
        return plan_;
    }

private:
    void warn(std::string message, std::string cause, std::string fix) {
        plan_.changes.findings.push_back(
            as_warning({codes::numa_unfit, std::move(message), std::move(cause), std::move(fix)}));
    }

    void set(std::string path, AttributeValues values) {
        plan_.changes.tuning.settings.push_back({std::move(path), std::move(values)});
    }

    std::vector<GuestPart> guest_as_one_part() {
        if (gpus_.size() > 1) {
            warn("the guest does not see that its cards are on several nodes", "it has pinning, and no <numa> cells",
                 "remove the pinning, or add a cell for each node");
            return {};
        }
        return {{{}, {pinning_.all_vcpus(), read_memory_demand(definition_).total}, gpus_.begin()->first}};
    }

    /// The one host node that a cell of the user's is pinned to, if there is one.
    [[nodiscard]] std::optional<std::uint32_t> pinned_host_node(const NumaCell& cell) const {
        NumberSet nodes = cell.host_nodes;
        const NumberSet cpus = nodes.empty() ? pinning_.host_cpus_for(cell.vcpus) : NumberSet();
        for (const auto& [id, node] : host_.platform.nodes) {
            if (overlap(cpus, node.cpus())) {
                nodes.insert(id);
            }
        }
        nodes = nodes.empty() ? pinning_.memory_nodes : nodes;
        return nodes.size() == 1 ? std::optional(*nodes.begin()) : std::nullopt;
    }

    std::vector<GuestPart> parts_from_user_cells() {
        std::vector<GuestPart> parts;
        auto next = gpus_.begin();
        for (const auto& [id, cell] : pinning_.cells) {
            const auto host_node =
                pinning_.pins_cpus() || pinning_.binds_memory() ? pinned_host_node(cell) : next->first;
            if (host_node && host_.platform.nodes.contains(*host_node)) {
                parts.push_back({id, cell, *host_node});
            }
            next = std::next(next) == gpus_.end() ? gpus_.begin() : std::next(next);
        }
        for (const auto& entry : gpus_) {
            if (std::none_of(parts.begin(), parts.end(),
                             [&](const GuestPart& one) { return one.node == entry.first; })) {
                warn("the guest has no node for " + join(entry.second),
                     fmt::format("none of its <numa> cells is on host node {}", entry.first),
                     "add a cell for that node, or remove the cells and let --numa make them");
            }
        }
        return parts;
    }

    /// Equal parts, in whole cores and whole pages.
    std::vector<GuestPart> parts_from_new_cells() {
        const MemoryDemand demand = read_memory_demand(definition_);
        std::uint64_t page = std::uint64_t{2} << 20U;
        for (const auto& [size, bytes] : demand.huge) {
            page = std::max(page, size != 0 ? size : host_.platform.memory.value_or(Memory{}).default_huge_page);
        }
        const auto count = static_cast<std::uint32_t>(gpus_.size());
        const std::uint32_t cores = pinning_.vcpus / pinning_.threads;
        const std::uint64_t cell_memory = demand.total / count / page * page;
        if (cores < count || cell_memory == 0) {
            plan_.changes.findings.push_back(
                {codes::numa_unfit, fmt::format("the guest is too small for cards on {} nodes", count),
                 fmt::format("each node needs a core and some memory, and it has {} and {}", cores,
                             format_bytes(demand.total)),
                 "enlarge the guest, or choose cards on one node"});
            return {};
        }
        std::vector<GuestPart> parts;
        for (const auto& [node, gpus] : gpus_) {
            const auto id = static_cast<std::uint32_t>(parts.size());
            NumaCell cell{.memory = id == 0 ? demand.total - cell_memory * (count - 1) : cell_memory};
            const std::uint32_t end = id + 1 == count ? pinning_.vcpus : cores * (id + 1) / count * pinning_.threads;
            for (std::uint32_t vcpu = cores * id / count * pinning_.threads; vcpu < end; ++vcpu) {
                cell.vcpus.insert(vcpu);
            }
            set(fmt::format("cpu/numa/cell[id={}]", id), {{"cpus", format_number_set(cell.vcpus)},
                                                          {"memory", std::to_string(cell.memory >> 10U)},
                                                          {"unit", "KiB"}});
            parts.push_back({id, cell, node});
        }
        return parts;
    }

    /// Those that the domain has already come first, and the core with CPU 0, which is the host's busiest, last.
    [[nodiscard]] std::vector<NumberSet> free_cores(std::uint32_t node) const {
        std::vector<NumberSet> cores = host_.platform.nodes.at(node).cores;
        std::erase_if(cores, [&](const NumberSet& core) { return overlap(core, taken_cpus_); });
        const auto rank = [&](const NumberSet& core) {
            return std::tuple(!overlap(core, previous_cpus_), core.contains(0), *core.begin());
        };
        std::sort(cores.begin(), cores.end(), [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
        return cores;
    }

    /// A CPU for each vCPU, with neighbours on one core. If there are too few, the vCPUs share them all.
    NumberSet pin_vcpus(const GuestPart& part) {
        const NumberSet& vcpus = part.contents.vcpus;
        std::set<NumberSet> cores;
        NumberSet pool;
        for (const NumberSet& core : free_cores(part.node)) {
            if (pool.size() < vcpus.size()) {
                cores.insert(core);
                pool.insert(core.begin(), core.end());
            }
        }
        std::vector<std::uint32_t> order;
        for (const NumberSet& core : cores) {
            order.insert(order.end(), core.begin(), core.end());
        }
        const bool is_enough = order.size() >= vcpus.size();
        if (!is_enough) {
            pool = pool.empty() ? host_.platform.nodes.at(part.node).cpus() : pool;
            warn(fmt::format("{} vCPUs share the CPUs {} of node {}", vcpus.size(), format_number_set(pool), part.node),
                 fmt::format("only {} there are on cores that no other domain has pinned", order.size()),
                 "give the guest fewer vCPUs, or free some cores");
        }
        auto next = order.begin();
        for (const std::uint32_t vcpu : pool.empty() ? NumberSet() : vcpus) {
            set(fmt::format("cputune/vcpupin[vcpu={}]", vcpu),
                {{"cpuset", is_enough ? std::to_string(*next++) : format_number_set(pool)}});
        }
        taken_cpus_.insert(pool.begin(), pool.end());
        return pool;
    }

    void bind_memory(const GuestPart& part) {
        if (part.cell) {
            set(fmt::format("numatune/memnode[cellid={}]", *part.cell),
                {{"mode", "strict"}, {"nodeset", std::to_string(part.node)}});
        }
        const std::uint64_t size = host_.platform.nodes.at(part.node).memory;
        const std::uint64_t bound = bound_memory_[part.node] += part.contents.memory;
        if (size != 0 && bound > size) {
            plan_.changes.findings.push_back(
                {codes::memory_short, fmt::format("the guest's memory does not fit on node {}", part.node),
                 fmt::format("it would have {} there, and the node has {}", format_bytes(bound), format_bytes(size)),
                 "lower <memory>, or leave out --numa; a domain that has it keeps it until all its cards are "
                 "detached"});
        }
    }

    void pin_parts(const std::vector<GuestPart>& parts) {
        NumberSet cpus;
        NumberSet nodes;
        for (const GuestPart& part : parts) {
            std::vector<std::string> phrases;
            if (!pinning_.binds_memory()) {
                bind_memory(part);
                nodes.insert(part.node);
                phrases.push_back(format_bytes(part.contents.memory) + " of memory");
            }
            if (const NumberSet pool = pinning_.pins_cpus() ? NumberSet() : pin_vcpus(part); !pool.empty()) {
                cpus.insert(pool.begin(), pool.end());
                phrases.push_back(fmt::format("vCPUs {} on CPUs {}", format_number_set(part.contents.vcpus),
                                              format_number_set(pool)));
            }
            if (!phrases.empty()) {
                plan_.changes.reasons.push_back(fmt::format(
                    "host node {}{} gets {}{}", part.node,
                    gpus_.contains(part.node) ? ", which has " + join(gpus_.at(part.node)) + "," : "",
                    join(phrases, " and "), part.cell ? fmt::format(", as the guest's node {}", *part.cell) : ""));
            }
        }
        if (!cpus.empty() && !element_at(definition_, "cputune/emulatorpin")) {
            set("cputune/emulatorpin", {{"cpuset", format_number_set(cpus)}});
        }
        if (!nodes.empty() && parts.size() >= pinning_.cells.size()) {
            set("numatune/memory", {{"mode", "strict"}, {"nodeset", format_number_set(nodes)}});
        }
    }

    const Host& host_;
    const Definition& definition_;
    Pinning pinning_;
    const NumberSet& previous_cpus_;
    NumberSet taken_cpus_;
    GpusByNode gpus_;
    std::map<std::uint32_t, std::uint64_t> bound_memory_;
    NumaPlan plan_;
};

} // namespace

NumaPlan plan_numa(const World& world, const Definition& definition, const NumberSet& previous_cpus) {
    return NumaPlanner(world, definition, previous_cpus).run();
}

Findings check_pinning(const Host& host, const Definition& definition) {
    if (host.platform.nodes.size() < 2) {
        return {};
    }
    const Pinning pinning = read_pinning(definition);
    const NumberSet cpus = pinning.host_cpus_for(pinning.all_vcpus());
    NumberSet memory = pinning.memory_nodes;
    for (const auto& [id, cell] : pinning.cells) {
        memory.insert(cell.host_nodes.begin(), cell.host_nodes.end());
    }
    Findings findings;
    for (const auto& [node, gpus] : gpus_by_node(host, definition)) {
        const NumberSet local_cpus = host.platform.nodes.at(node).cpus();
        std::vector<std::string> causes;
        if (!cpus.empty() && !local_cpus.empty() && !overlap(cpus, local_cpus)) {
            causes.push_back("its vCPUs are pinned to CPUs " + format_number_set(cpus));
        }
        if (!memory.empty() && !memory.contains(node)) {
            causes.push_back("its memory is bound to node " + format_number_set(memory));
        }
        if (!causes.empty()) {
            findings.push_back(
                as_warning({codes::numa_far, fmt::format("the guest is far from {} on node {}", join(gpus), node),
                            join(causes, ", and "),
                            fmt::format("pin it to CPUs {}, or remove its pinning and attach with --numa",
                                        format_number_set(local_cpus))}));
        }
    }
    return findings;
}

} // namespace gpuvm
