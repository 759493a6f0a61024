#include "verify/health/health.hpp"

#include "support/reports.hpp"

namespace gpuvm::test {
namespace {

/// Returns the finding codes of `health` for the first of `count` H100 modules, which are at buses 1, 2, ...
Strings health_codes(const Metrics& metrics, std::uint8_t count = 1, const KernelMessages& log_during_checks = {}) {
    GuestFacts facts{.log_during_checks = log_during_checks};
    for (std::uint8_t bus = 1; bus <= count; ++bus) {
        facts.system.pci.push_back({{{.bus = bus}, {0x10de, 0x2330}, {0x030200}}, "nvidia", {}});
        facts.cuda.devices.push_back({.address = {.bus = bus}, .name = "made up", .capability = {9, 0}});
    }
    CheckResult check{.name = "health", .gpu = {at("01:00")}, .metrics = metrics};
    judge_health(check, facts, facts.cuda.devices.front());
    return codes_of(Verdict{.checks = {check}}.findings());
}

/// Returns the NVLink metrics of a GPU on a board of four, with six links to each peer.
Metrics links_with(const Numbers& down, bool knows_lost_peers = false) {
    Names ends;
    for (std::int64_t link = 0; link < 18; ++link) {
        const PciAddress peer{.bus = static_cast<std::uint8_t>(2 + link / 6)};
        ends.push_back(std::ranges::count(down, link) == 0 || knows_lost_peers ? peer.str() : "unknown");
    }
    return {metric::nvlink_ends.with(ends), metric::nvlinks_down.with(down)};
}

} // namespace

TEST_CASE("replaced memory is judged by the limits of NVIDIA's DCGM") {
    CHECK(health_codes({metric::remapped_rows_uncorrected.with(511)}).empty());
    CHECK(health_codes({metric::remapped_rows_uncorrected.with(512)}) == Strings{"memory-worn"});
    CHECK(health_codes({metric::retired_pages.with(20), metric::retired_pages_uncorrected.with(15)}).empty());
    CHECK(health_codes({metric::retired_pages.with(20), metric::retired_pages_uncorrected.with(16)}) ==
          Strings{"memory-worn?"});
}

TEST_CASE("a faster PCIe link or a longer run is allowed more replays") {
    const auto codes = [](std::int64_t replays, std::int64_t generation, double seconds) {
        return health_codes({{"pcie_replays_before", 0},
                             metric::pcie_replays.with(replays),
                             metric::link_max_generation.with(generation),
                             metric::link_max_width.with(16),
                             metric::watched_s.with(seconds)});
    };
    CHECK(codes(8, 3, 2).empty());
    CHECK(codes(9, 3, 2) == Strings{"pcie-replays?"});
    CHECK(codes(31, 5, 2).empty());
    CHECK(codes(32, 5, 2) == Strings{"pcie-replays?"});
    CHECK(codes(62, 5, 61).empty());
}

TEST_CASE("an NVLink counts only if its peer is in the guest") {
    CHECK(health_codes(links_with({}), 4).empty());
    CHECK(health_codes(links_with({0, 1}), 4) == Strings{"nvlink-down"});
    CHECK(health_codes(links_with({6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17}), 2).empty());
    CHECK(health_codes(links_with({12, 13, 14, 15, 16, 17}, true), 3).empty());
    CHECK(health_codes(links_with({12, 13, 14, 15, 16, 17}, true), 4) == Strings{"nvlink-down"});
}

TEST_CASE("Xid errors during the run are read from the kernel's log if NVML gives none") {
    CHECK(health_codes({}, 2, Names{"NVRM: Xid (PCI:0000:01:00): 62, halted"}) == Strings{"xid-error"});
    CHECK(health_codes({}, 2, Names{"NVRM: Xid (PCI:0000:02:00): 62, halted"}).empty());
    const Names nonfatal{"NVRM: Xid (PCI:0000:01:00): 145, RLW_REMAP Nonfatal XC0 i0 Link 02"};
    CHECK(health_codes({metric::xids.with(Numbers{145})}, 1, nonfatal).empty());
}

} // namespace gpuvm::test
