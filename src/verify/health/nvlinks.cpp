#include "verify/diagnosis/fabric.hpp"
#include "verify/health/health.hpp"

#include <fmt/ranges.h>

#include <algorithm>

// Judges a GPU's NVLinks. A link that is down is often no fault: a card without a bridge has all its links down, and a
// bridged H100 six of its eighteen. So a link counts only if the tested machine has the device at its remote end.
namespace gpuvm {
namespace {

struct Nvlinks {
    std::size_t count = 0;
    protocol::Numbers down;
    /// The GPUs at the remote ends of the links that are down, where NVML still knows them.
    std::vector<PciAddress> lost_peers;
    std::map<PciAddress, std::size_t> up_by_peer;
    std::size_t up_to_switches = 0;
};

Nvlinks summarize_nvlinks(const protocol::Metrics& metrics) {
    const auto ends = protocol::value(metrics, metric::nvlink_ends);
    Nvlinks links;
    links.down = protocol::value(metrics, metric::nvlinks_down);
    for (std::size_t link = 0; link < ends.size(); ++link) {
        const bool is_down = std::ranges::count(links.down, static_cast<std::int64_t>(link)) > 0;
        const auto peer = PciAddress::parse(ends[link]);
        links.count += ends[link] != "none" ? 1U : 0U;
        links.up_to_switches += !is_down && ends[link] == "switch" ? 1U : 0U;
        if (peer && is_down) {
            links.lost_peers.push_back(*peer);
        } else if (peer) {
            ++links.up_by_peer[*peer];
        }
    }
    return links;
}

bool is_sxm_module(const GuestFacts& facts, const protocol::CudaDevice& device) {
    return nvidia::board_of(facts.id_of(device.address)) != nvidia::Board::none;
}

/// Returns why some of the links that are down should be up, or nothing if there is no such evidence.
std::optional<std::string> why_links_should_be_up(const Nvlinks& links, const BoardParts& share,
                                                  const GuestFacts& facts, const protocol::CudaDevice& device) {
    const auto is_here = [&](PciAddress peer) { return peer != device.address && facts.cuda.sees(peer); };
    const bool is_sxm = is_sxm_module(facts, device);
    const bool is_on_blackwell_fabric = share.board == nvidia::Board::nvswitch_blackwell && share.reaches_switches();
    if (is_sxm && (share.has_all_switches() || is_on_blackwell_fabric)) {
        return "each of them leads to one of the tested machine's NVSwitches";
    }
    if (const std::size_t due = links.count / share.all_switches() * share.switches;
        is_sxm && links.down.size() + due > links.count) {
        return fmt::format("at least {} of the GPU's links lead to the tested machine's NVSwitches", due);
    }
    if (const auto peer = std::ranges::find_if(links.lost_peers, is_here); peer != links.lost_peers.end()) {
        return "one of them leads to " + peer->str();
    }
    // From Ampere on, a bridge has four or six links, and a board of four gives each peer a third of them all.
    for (const auto& [peer, up] : links.up_by_peer) {
        const bool is_whole = is_sxm ? 3 * up >= links.count : up % 4 == 0 || up % 6 == 0;
        if (!is_whole && is_here(peer) && device.capability.major >= 8) {
            return fmt::format("only {} of the GPU's links to {} are up", up, peer.str());
        }
    }
    return std::nullopt;
}

} // namespace

void judge_nvlinks(CheckResult& check, const GuestFacts& facts, const protocol::CudaDevice& device) {
    const Nvlinks links = summarize_nvlinks(check.metrics);
    const BoardParts share = count_board_parts(facts);
    // MIG turns a card's links off. Without switches, that also takes down its peers' links to it.
    const bool has_mig = std::ranges::any_of(facts.management.gpus, &protocol::ManagedGpu::mig);
    const bool is_off = facts.system.modules.nvlink_disabled || facts.management.is_under_mig(device) ||
                        (has_mig && !share.reaches_switches());
    if (links.down.empty() || is_off) {
        return;
    }
    Finding finding{codes::nvlink_down,
                    fmt::format("{} of the {} NVLinks of {} are down", links.down.size(), links.count, check.gpu.str()),
                    fmt::format("the links that are down are {}", fmt::join(links.down, ", ")),
                    "reset the GPUs or restart the host; if the links stay down, reseat the card or its bridge"};
    if (const auto reason = why_links_should_be_up(links, share, facts, device)) {
        finding.cause += "; " + *reason;
        check.fail(finding);
    } else if (links.up_to_switches > 0 && share.switches == 0) {
        finding.cause += "; the GPU's other links lead to NVSwitches outside the tested machine";
        check.warn(finding);
    } else if (links.down.size() == links.count && share.gpus > 1 && is_sxm_module(facts, device)) {
        finding.cause +=
            "; the tested machine has other GPUs of such a board, but its host may have turned the links off";
        check.warn(finding);
    }
}

} // namespace gpuvm
