#include "plan/layout/cliques.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/host/topology.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

constexpr std::string_view clique_property = "x-nv-gpudirect-clique";
constexpr const char* omit_p2p_fix = "leave out --p2p; a domain that has it keeps it until all its cards are detached";
constexpr std::size_t max_cliques = 16;

/// QEMU adds a capability of its own to the card's, at C8h, or from 8.1 at D4h if the card has one there.
Findings check_capability_space(const PciDevice& gpu, Version qemu) {
    constexpr Version first_with_offset_d4{8, 1};
    constexpr std::uint16_t first_turing_device_id = 0x1e00;
    const auto& offsets = gpu.condition.capabilities;
    const bool is_c8_taken = offsets ? has(*offsets, 0xc8) : gpu.id.device >= first_turing_device_id;
    if (is_c8_taken && offsets && has(*offsets, 0xd4)) {
        return {{codes::p2p_unsupported, "QEMU has no room for a clique in " + gpu.label(),
                 "the card has capabilities at both C8h and D4h", omit_p2p_fix}};
    }
    if (is_c8_taken && qemu < first_with_offset_d4) {
        return {{codes::p2p_unsupported, fmt::format("QEMU {} is too old for a clique in {}", qemu.str(), gpu.label()),
                 offsets ? "it would put its capability at C8h, where the card has one"
                         : "it would put its capability at C8h, where most cards from Turing on have one; only root "
                           "can read this card's",
                 fmt::format("upgrade to QEMU {}, or {}", first_with_offset_d4.str(), omit_p2p_fix)}};
    }
    return {};
}

} // namespace

LayoutChanges plan_cliques(const World& world, const Definition& definition) {
    LayoutChanges changes{.findings = check_overrides(world.hypervisor, "--p2p"), .depends_on_versions = true};
    std::map<CliqueKey, std::vector<PciAddress>> cliques;
    for (const auto& [address, owned] : read_ownership(definition).devices) {
        const PciDevice* gpu = world.host.find(address);
        if (gpu == nullptr || !gpu->pci_class.is_display() || !definition.hostdev(address)) {
            continue;
        }
        if (!gpu->is_nvidia_gpu() || !owned.identity.is_nvidia_gpu()) {
            changes.findings.push_back({codes::p2p_unsupported, gpu->label() + " can have no clique",
                                        "QEMU has them for NVIDIA's GPUs only", omit_p2p_fix});
            continue;
        }
        append(changes.findings, check_capability_space(*gpu, world.hypervisor.qemu));
        cliques[clique_key(world.host, *gpu)].push_back(address);
    }
    if (cliques.size() > max_cliques) {
        changes.findings.push_back({codes::p2p_unsupported, fmt::format("these GPUs form {} cliques", cliques.size()),
                                    fmt::format("QEMU has {}", max_cliques), omit_p2p_fix});
    }
    std::size_t id = 0;
    for (const auto& [key, gpus] : cliques) {
        for (const PciAddress gpu : gpus) {
            const std::string alias = alias_of(definition.hostdev(gpu).value().element).value();
            changes.tuning.settings.push_back(property_setting(alias, clique_property, id));
        }
        changes.reasons.push_back(
            fmt::format("peer-to-peer clique {} is {}, on {}", id++, join(gpus),
                        key.first ? fmt::format("node {}", *key.first) : "root complex " + key.second.bus_str()));
    }
    return changes;
}

Findings check_kvm_visible(const Definition& definition) {
    const bool has_cliques = contains(definition.str(), clique_property);
    if (!has_cliques || element_at(definition, "features/kvm/hidden").attribute("state") != "on") {
        return {};
    }
    return {as_warning({codes::kvm_hidden, "peer access may stay off in the guest",
                        "its driver reportedly ignores cliques while <kvm><hidden> is on",
                        "remove that element or leave out --hide-kvm; only GeForce drivers before 465 need it"})};
}

} // namespace gpuvm
