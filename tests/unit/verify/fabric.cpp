#include "verify/diagnosis/fabric.hpp"

#include "support/reports.hpp"

namespace gpuvm::test {
namespace {

using namespace std::chrono_literals;

constexpr std::uint16_t a100_sxm = 0x20b2;
constexpr std::uint16_t h200_sxm = 0x2335;
constexpr std::uint16_t b200_sxm = 0x2901;

/// Returns the facts of a guest with that many GPUs and switches. On a B200 board, the switches appear as ConnectX
/// functions.
GuestFacts guest_with(std::uint16_t gpu, std::size_t gpus, std::size_t switches,
                      FabricManager manager = FabricManager::absent) {
    const PciIdentity link =
        gpu == b200_sxm ? PciIdentity{{}, {0x15b3, 0x1021}, {0x020700}} : PciIdentity{{}, {0x10de, 0x22a3}, {0x068000}};
    GuestFacts facts{{.pci = {}, .fabric_manager = manager, .uptime_s = 40}};
    facts.system.pci.resize(gpus, {{{}, {0x10de, gpu}, {0x030200}}, "nvidia", {}});
    facts.system.pci.resize(gpus + switches, {link, {}, {}});
    return facts;
}

bool fix_mentions(const GuestFacts& facts, std::string_view words) {
    return contains(diagnose_fabric(facts, "error 802").fix, words);
}

} // namespace

TEST_CASE("the wait for the fabric is long only while a fabric manager may be starting") {
    CHECK(fabric_wait_limit(guest_with(h200_sxm, 8, 4, FabricManager::running), 5min) == 5min);
    CHECK(fabric_wait_limit(guest_with(h200_sxm, 8, 4, FabricManager::installed), 5min) == 5min);
    CHECK(fabric_wait_limit(guest_with(b200_sxm, 8, 4, FabricManager::installed), 5min) == 5min);
    CHECK(fabric_wait_limit(guest_with(h200_sxm, 8, 4), 5min) == 10s);
    CHECK(fabric_wait_limit(guest_with(h200_sxm, 1, 0, FabricManager::installed), 5min) == 10s);
    CHECK(fabric_wait_limit(guest_with(h200_sxm, 1, 0), 1s) == 1s);
    GuestFacts long_up = guest_with(h200_sxm, 8, 4, FabricManager::installed);
    long_up.system.uptime_s = 3600;
    CHECK(fabric_wait_limit(long_up, 5min) == 10s);
}

TEST_CASE("the fix for the fabric suits the parts of the board that the guest has") {
    CHECK(fix_mentions(guest_with(h200_sxm, 8, 4), "install and start nvidia-fabricmanager"));
    CHECK(fix_mentions(guest_with(h200_sxm, 8, 4, FabricManager::installed), "journalctl -u nvidia-fabricmanager"));
    CHECK(fix_mentions(guest_with(h200_sxm, 8, 4, FabricManager::running), "/var/log/fabricmanager.log"));
    CHECK(fix_mentions(guest_with(h200_sxm, 8, 2), "all GPUs and NVSwitches"));
    CHECK(fix_mentions(guest_with(h200_sxm, 4, 4), "all GPUs and NVSwitches"));
    CHECK_FALSE(fix_mentions(guest_with(a100_sxm, 4, 3), "all GPUs and NVSwitches"));
    CHECK(fix_mentions(guest_with(a100_sxm, 8, 3), "all GPUs and NVSwitches"));
    CHECK(fix_mentions(guest_with(b200_sxm, 8, 4), "nvlsm"));
    CHECK(fix_mentions(guest_with(b200_sxm, 1, 1), "NVreg_NvLinkDisable=1"));

    GuestFacts lone = guest_with(h200_sxm, 1, 0);
    lone.system.modules.nvlink_disabled = true;
    lone.is_domain = true;
    CHECK_FALSE(fix_mentions(lone, "NVreg_NvLinkDisable"));
    CHECK(fix_mentions(lone, "attach all GPUs"));
}

} // namespace gpuvm::test
