#include "verify/health/pcie_link.hpp"

#include "gpuvm/nvidia/cards.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

using protocol::number;

// Copies on healthy machines reach 50 to 87% of what their link can carry. With half the lanes they reach at most 44%.
constexpr double min_percent_of_link = 45;

/// Returns the GB/s that a link can carry, after the overhead of its line coding.
double link_gb_s(double speed_gt_s, double width) {
    return speed_gt_s * width / 8 * (speed_gt_s < 8 ? 0.8 : 128.0 / 130);
}

/// Returns the smaller of two values. A value that is missing or zero is unknown, and is ignored.
std::optional<double> min_known(std::optional<double> a, std::optional<double> b) {
    if (a > 0 && b > 0) {
        return std::min(a, b);
    }
    return std::max(a, b) > 0 ? std::max(a, b) : std::nullopt;
}

constexpr const char* reseat_card =
    "reseat the card and its riser; if the slot is wired with fewer lanes, pass --force link-degraded";

/// The lanes that a link has, and those that it could have.
struct Lanes {
    double now = 0;
    std::optional<double> possible;
};

/// Returns the finding for a link with too few lanes, or nothing if the card has all the lanes that it should.
std::optional<Finding> judge_lanes(const std::string& gpu, const LinkFacts& link, Lanes lanes,
                                   const std::string& rates) {
    const auto earlier = link.earlier_lanes ? min_known(link.earlier_lanes, link.slot_width) : std::nullopt;
    const double expected_lanes = std::max({lanes.possible.value_or(0), earlier.value_or(0), lanes.now});
    if (expected_lanes == lanes.now) {
        return std::nullopt;
    }
    Finding finding{codes::link_degraded,
                    fmt::format("{} has {:.0f} of its {:.0f} PCIe lanes", gpu, lanes.now, expected_lanes), rates,
                    reseat_card};
    const bool is_half = 2 * lanes.now == expected_lanes;
    if (is_half && link.has_other_functions && nvidia::has_narrow_link_after_bus_reset(link.id)) {
        finding.cause += "; a card that is passed through with its audio function gets a bus reset when the guest "
                         "starts, and this model may have only half its lanes after that reset";
        finding.fix =
            "leave the audio function out: detach the card, attach it with --hotpluggable, and reboot the host";
        return as_warning(finding);
    }
    if (earlier > lanes.now) {
        finding.cause += fmt::format("; it had {:.0f} in this slot at an earlier verify", *earlier);
        return finding;
    }
    if (!link.slot_width) {
        finding.cause += "; gpuvm cannot see the slot's width, and the slot may have no more lanes";
        finding.fix = "check the width (LnkCap) of the PCIe port above the card; as root on the host, run: lspci -vv";
        return as_warning(finding);
    }
    if (nvidia::is_data_centre(link.id)) {
        return finding;
    }
    finding.cause += "; some desktop cards are wired with fewer lanes than they advertise";
    finding.fix = "see the card's data sheet; if it should have more lanes, reseat the card and its riser";
    return is_half && earlier == lanes.now ? std::nullopt : std::optional(as_warning(finding));
}

} // namespace

std::optional<double> speed_of_generation(std::optional<double> generation) {
    constexpr std::array<double, 7> gigatransfers{2.5, 5, 8, 16, 32, 64, 128};
    return generation >= 1 && generation <= static_cast<double>(gigatransfers.size())
               ? std::optional(gigatransfers.at(static_cast<std::size_t>(*generation) - 1))
               : std::nullopt;
}

void judge_link(CheckResult& check, const LinkFacts& link, bool compares_rates) {
    // A slot of unknown speed may be older than the card, but is assumed to be at least PCIe 3, which has 8 GT/s.
    constexpr double third_generation = 8;
    protocol::Metrics& metrics = check.metrics;
    const Link host = link.host.value_or(Link{});
    const auto to_gpu = number(metrics, metric::to_gpu_gb_s);
    const auto from_gpu = number(metrics, metric::from_gpu_gb_s);
    const auto loaded_speed = speed_of_generation(number(metrics, metric::link_generation));
    const auto card_speed =
        min_known(host.max_speed_gt_s, speed_of_generation(number(metrics, metric::link_max_generation)));
    const auto slot_speed = link.slot_speed_gt_s || !loaded_speed ? link.slot_speed_gt_s : third_generation;
    const auto speed = std::max(loaded_speed, min_known(card_speed, slot_speed));
    if (!to_gpu || !from_gpu || !speed) {
        return;
    }
    // An idle link slows down, and some drop lanes. A reading that is too low to have carried the copies was taken
    // while the link was idle, and is ignored.
    const auto could_carry = [&](double at, double width) {
        return link_gb_s(at, width) >= std::max(*to_gpu, *from_gpu);
    };
    const auto plausible = [&](std::optional<double> width) {
        return width && could_carry(*speed, *width) ? width : std::nullopt;
    };
    const auto card_width = min_known(number(metrics, metric::link_max_width), host.max_width);
    const auto loaded = plausible(number(metrics, metric::link_width));
    const auto trained = loaded ? loaded : plausible(host.width);
    const auto width = trained ? trained : plausible(card_width);
    if (!width) {
        return; // The copies did not use PCIe. Grace, for one, has a far faster link to its GPU.
    }
    const double link_rate = link_gb_s(*speed, *width);
    const double percent = protocol::percent(std::min(*to_gpu, *from_gpu), link_rate);
    put(metrics, metric::link_gb_s, protocol::rounded(link_rate));
    put(metrics, metric::percent_of_link, percent);
    if (link.host) {
        put(metrics, metric::host_link_width, std::int64_t{host.width});
    }
    if (constexpr double widest = 32; loaded && loaded <= widest) {
        put(metrics, metric::lanes_under_load, static_cast<std::int64_t>(*loaded));
    }

    const std::string gpu = check.gpu.str();
    const std::string rates =
        fmt::format("copies reach {:.1f} GB/s to the GPU and {:.1f} GB/s from it", *to_gpu, *from_gpu);
    const auto lane_finding = judge_lanes(gpu, link, {*width, min_known(card_width, link.slot_width)}, rates);
    if (lane_finding) {
        lane_finding->severity == Severity::error ? check.fail(*lane_finding) : check.warn(*lane_finding);
    }
    if (loaded_speed && card_speed && link.slot_speed_gt_s && loaded_speed < speed &&
        could_carry(*loaded_speed, *width)) {
        check.fail({codes::link_degraded,
                    fmt::format("the PCIe link of {} runs at generation {:.0f} under load", gpu,
                                number(metrics, metric::link_generation).value_or(0)),
                    fmt::format("that is {:g} GT/s, and both the card and its slot can do {:g} GT/s; {}", *loaded_speed,
                                *speed, rates),
                    "check the slot's speed in the host's firmware setup, and reseat the card and its riser; if the "
                    "riser supports no faster generation, pass --force link-degraded"});
    } else if (!lane_finding && compares_rates && percent < min_percent_of_link) {
        check.warn({codes::link_degraded, "copies between the host and " + gpu + " are slow",
                    fmt::format("{}, on a link that carries {:.1f} GB/s", rates, link_rate),
                    "put the guest on the card's NUMA node, which the --numa option of gpuvm attach does, and check "
                    "the link's speed under load"});
    }
}

} // namespace gpuvm
