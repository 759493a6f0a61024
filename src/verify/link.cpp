#include "gpuvm/verify/link.hpp"

#include <fmt/core.h>

#include <array>

namespace gpuvm {
namespace {

using protocol::number;

// Healthy machines reach 50 to 87% of what their link carries, and half the lanes at most 44%.
constexpr double lowest_percent_of_link = 45;

std::optional<double> speed_of(std::optional<double> generation) {
    constexpr std::array<double, 7> gigatransfers{2.5, 5, 8, 16, 32, 64, 128};
    return generation >= 1 && generation <= static_cast<double>(gigatransfers.size())
               ? std::optional(gigatransfers.at(static_cast<std::size_t>(*generation) - 1))
               : std::nullopt;
}

/// In GB/s, after the line's coding.
double capacity(double speed_gt_s, double width) {
    return speed_gt_s * width / 8 * (speed_gt_s < 8 ? 0.8 : 128.0 / 130);
}

/// The smaller of those that are known.
std::optional<double> least(std::optional<double> a, std::optional<double> b) {
    if (a > 0 && b > 0) {
        return std::min(a, b);
    }
    return std::max(a, b) > 0 ? std::max(a, b) : std::nullopt;
}

/// The speed that the link should have under load.
std::optional<double> due_speed(const protocol::Metrics& metrics, const Link& host) {
    const auto loaded = speed_of(number(metrics, "link_generation"));
    const auto card = host.max_speed_gt_s > 0 ? host.max_speed_gt_s : speed_of(number(metrics, "link_max_generation"));
    // A slot that is not known may be older than the card, but hardly older than the third generation.
    constexpr double third_generation = 8;
    return std::max(loaded, least(card, host.slot_speed_gt_s || !loaded ? host.slot_speed_gt_s : third_generation));
}

} // namespace

void judge_link(CheckResult& check, const LinkFacts& facts, bool judge_rates) {
    protocol::Metrics& metrics = check.metrics;
    const Link host = facts.host.value_or(Link{});
    const auto up = number(metrics, "to_gpu_gb_s");
    const auto down = number(metrics, "from_gpu_gb_s");
    const auto speed = due_speed(metrics, host);
    if (!up || !down || !speed) {
        return;
    }
    // Some idle links drop lanes. A width that could not have carried the copies is not the one that they had.
    const auto plausible = [&](std::optional<double> width) {
        return width && capacity(*speed, *width) >= std::max(*up, *down) ? width : std::nullopt;
    };
    const auto card_width = least(number(metrics, "link_max_width"), host.max_width);
    const auto loaded = plausible(number(metrics, "link_width"));
    const auto trained = loaded ? loaded : plausible(host.width);
    const auto width = trained ? trained : plausible(card_width);
    if (!width) {
        return; // Such as Grace's own link to its GPU, which is far faster than their PCIe.
    }
    const double carried = capacity(*speed, *width);
    const double percent = protocol::percent(std::min(*up, *down), carried);
    metrics["link_gb_s"] = protocol::rounded(carried);
    metrics["percent_of_link"] = percent;
    if (facts.host) {
        metrics["host_link_width"] = std::int64_t{host.width};
    }

    const std::string rates = fmt::format("copies reach {:.1f} GB/s to it and {:.1f} from it", *up, *down);
    if (const auto possible = least(card_width, facts.slot_width); possible > width) {
        const Finding finding{codes::link_degraded,
                              fmt::format("{} has {:.0f} of its {:.0f} PCIe lanes", check.gpu.str(), *width, *possible),
                              rates + (facts.slot_width ? "" : "; its slot may have no more"),
                              facts.slot_width ? "reseat the card and its riser; if the slot is wired so, pass "
                                                 "--force link-degraded"
                                               : "see 'lspci -vv' on the host for the width of the port above it"};
        facts.slot_width ? check.fail(finding) : check.warn(finding);
    } else if (judge_rates && percent < lowest_percent_of_link) {
        check.warn({codes::link_degraded, "copies between the host and " + check.gpu.str() + " are slow",
                    fmt::format("{}, on a link that carries {:.1f}", rates, carried),
                    "put the guest on the card's NUMA node with 'gpuvm attach --numa', and see the link's speed under "
                    "load"});
    }
}

} // namespace gpuvm
