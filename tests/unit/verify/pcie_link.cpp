#include "verify/health/pcie_link.hpp"

#include "support/reports.hpp"

namespace gpuvm::test {
namespace {

constexpr PciId h100_pcie{0x10de, 0x2331};
constexpr PciId rtx_4090{0x10de, 0x2684};
constexpr PciId rtx_5090{0x10de, 0x2b85};

/// Returns the finding codes of `host-transfer` at these rates, on a PCIe 5 card with 16 lanes.
Strings link_codes(double up, double down, std::int64_t lanes, const LinkFacts& facts = {},
                   std::int64_t generation = 5) {
    CheckResult check{.name = "host-transfer",
                      .metrics = {metric::to_gpu_gb_s.with(up), metric::from_gpu_gb_s.with(down),
                                  metric::link_width.with(lanes), metric::link_generation.with(generation),
                                  metric::link_max_width.with(16), metric::link_max_generation.with(5)}};
    judge_link(check, facts, true);
    return codes_of(Verdict{.checks = {check}}.findings());
}

} // namespace

TEST_CASE("slow copies only warn, and lost PCIe lanes fail") {
    CHECK(link_codes(51, 54, 16).empty());
    CHECK(link_codes(38, 32, 16).empty());
    CHECK(link_codes(20, 54, 16) == Strings{"link-degraded?"});
    CHECK(link_codes(27, 27, 8, {.slot_width = 16, .id = h100_pcie}) == Strings{"link-degraded"});
    CHECK(link_codes(27, 27, 8, {.slot_width = 8, .id = h100_pcie}).empty());
    CHECK(link_codes(27, 27, 8, {.id = h100_pcie}) == Strings{"link-degraded?"});
    CHECK(link_codes(400, 300, 1, {.slot_width = 16, .id = h100_pcie}).empty()); // The copies used Grace's own link.
}

TEST_CASE("a desktop card is compared with the lanes that it had earlier") {
    CHECK(link_codes(27, 27, 8, {.slot_width = 16, .id = rtx_4090}) == Strings{"link-degraded?"});
    CHECK(link_codes(27, 27, 8, {.slot_width = 16, .id = rtx_4090, .earlier_lanes = 8}).empty());
    CHECK(link_codes(3, 3, 1, {.slot_width = 16, .id = rtx_4090, .earlier_lanes = 1}) == Strings{"link-degraded?"});
    CHECK(link_codes(27, 27, 8, {.id = rtx_4090, .earlier_lanes = 16}) == Strings{"link-degraded"});
    CHECK(link_codes(27, 27, 8, {.slot_width = 8, .id = rtx_4090, .earlier_lanes = 16})
              .empty()); // The slot is now bifurcated.
}

TEST_CASE("lanes that the bus reset at a guest's start may have lost are only a warning") {
    LinkFacts facts{.slot_width = 16, .id = rtx_5090, .has_other_functions = true, .earlier_lanes = 16};
    CheckResult check{.name = "host-transfer",
                      .metrics = {metric::to_gpu_gb_s.with(27.0), metric::from_gpu_gb_s.with(27.0),
                                  metric::link_width.with(8), metric::link_generation.with(5)}};
    judge_link(check, facts, true);
    CHECK_FALSE(check.failure);
    CHECK(contains(check.warnings.at(0).fix, "leave the audio function out"));
    CHECK(link_codes(13, 13, 4, facts) == Strings{"link-degraded"});
    SECTION("without the audio function") {
        facts.has_other_functions = false;
    }
    SECTION("on another chip") {
        facts.id = rtx_4090;
    }
    CHECK(link_codes(27, 27, 8, facts) == Strings{"link-degraded"});
}

TEST_CASE("a link is compared with the speed of its slot") {
    CHECK(link_codes(12, 12, 16, {}, 3).empty());
    CHECK(link_codes(3, 3, 16, {}, 1) == Strings{"link-degraded?"});
    CHECK(link_codes(12, 12, 16, {Link{2.5, 16, 32, 16}, 16, 8}, 3).empty());
    CHECK(link_codes(12, 12, 16, {Link{2.5, 16, 8, 16}, 16, 32}, 3).empty()); // The card is the slower one.
    CHECK(link_codes(12, 12, 16, {Link{2.5, 16, 32, 16}, 16, 32}, 3) == Strings{"link-degraded"});
    CHECK(link_codes(50, 50, 16, {Link{2.5, 16, 32, 16}, 16, 32}, 1).empty()); // NVML saw the link while it was idle.
    CHECK(link_codes(30, 30, 16, {Link{2.5, 8, 32, 16}, 16, 32}).empty()); // The host saw the link while it was idle.
}

} // namespace gpuvm::test
