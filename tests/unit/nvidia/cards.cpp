// What gpuvm's tables say about a PCI ID: the drivers that support the card, its generation and its board.

#include "gpuvm/nvidia/module_fit.hpp"

#include "support/test.hpp"

namespace gpuvm::test {
namespace {

using nvidia::Board;
using nvidia::Flavour;

PciId nvidia_id(std::uint16_t device) {
    return {0x10de, device};
}

/// Returns the finding of check_module(), or a finding with the code "fits" if there is none.
Finding module_finding(std::uint16_t device, std::string_view version, Flavour flavour) {
    return nvidia::check_module(nvidia_id(device), "the card", version, flavour)
        .value_or(Finding{{"fits"}, "", "", ""});
}

} // namespace

TEST_CASE("a module that supports a card is never called unsuitable") {
    CHECK(module_finding(0x102d, "470.256.02", Flavour::closed).code.name == "fits"); // K80
    CHECK(module_finding(0x128b, "470.256.02", Flavour::closed).code.name == "fits"); // GT 710
    CHECK(module_finding(0x15f8, "580.95.05", Flavour::closed).code.name == "fits");  // P100
    CHECK(module_finding(0x1b80, "367.27", Flavour::closed).code.name == "fits");     // GTX 1080
    CHECK(module_finding(0x1eb8, "595.71.05", Flavour::open).code.name == "fits");    // T4
    CHECK(module_finding(0x2335, "580.95.05", Flavour::closed).code.name == "fits");  // H200
    CHECK(module_finding(0x2684, "520.56.06", Flavour::closed).code.name == "fits");  // RTX 4090
    CHECK(module_finding(0x2b85, "570.86.16", Flavour::open).code.name == "fits");    // RTX 5090
    CHECK(module_finding(0x2b85, "", Flavour::any).code.name == "fits");
    CHECK(module_finding(0x15f8, "current", Flavour::any).code.name == "fits");
    CHECK(module_finding(0x3f00, "570.86.16", Flavour::open).code.name == "fits"); // newer than the table
    CHECK_FALSE(nvidia::check_module({0x1002, 0x15f8}, "the card", "595.71.05", Flavour::open));
}

TEST_CASE("a branch that has dropped a card names the last one that supports it") {
    const Finding pascal = module_finding(0x15f8, "595.71.05", Flavour::open);
    CHECK(pascal.code == codes::driver_unsuitable);
    CHECK(pascal.message == "branch 595 of NVIDIA's driver no longer supports the card");
    CHECK(pascal.fix == "install branch 580 with the closed (proprietary) kernel module, and reboot");
    CHECK(contains(module_finding(0x102d, "535.183.01", Flavour::any).fix, "branch 470"));
    CHECK(module_finding(0x1091, "470.256.02", Flavour::closed).fix == "use a newer card"); // Fermi
}

TEST_CASE("a branch that is older than the card is too old") {
    const Finding blackwell = module_finding(0x2b85, "550.163.01", Flavour::closed);
    CHECK(blackwell.code == codes::driver_too_old);
    CHECK(blackwell.fix == "install branch 570 or newer with the open kernel module, and reboot");
    CHECK(module_finding(0x26b9, "470.256.02", Flavour::closed).fix == "install branch 525 or newer, and reboot");
}

TEST_CASE("the finding for a wrong flavour of module names the right flavour") {
    for (const int device : {0x2342, 0x2901, 0x2b85, 0x2e12, 0x3182, 0x3f00}) {
        const Finding finding = module_finding(static_cast<std::uint16_t>(device), "580.95.05", Flavour::closed);
        CHECK(finding.code == codes::driver_unsuitable);
        CHECK(contains(finding.fix, "open kernel module"));
    }
    CHECK(module_finding(0x1db4, "", Flavour::open).message == "the card needs NVIDIA's closed kernel module");
}

TEST_CASE("the chips of Blackwell have their own capabilities") {
    const auto capability = [](std::uint16_t device) {
        return nvidia::generation_of(nvidia_id(device)).value().capability.str();
    };
    CHECK(Strings{capability(0x2901), capability(0x2b00), capability(0x2e12), capability(0x2f04), capability(0x3182)} ==
          Strings{"10.0", "11.0", "12.1", "12.0", "10.3"});
    CHECK_FALSE(nvidia::generation_of(nvidia_id(0x3f00)));
}

TEST_CASE("only SXM modules have a board with switches") {
    CHECK(nvidia::board_of(nvidia_id(0x20b2)) == Board::nvswitch_ampere);
    CHECK(nvidia::board_of(nvidia_id(0x2335)) == Board::nvswitch_hopper);
    CHECK(nvidia::board_of(nvidia_id(0x3182)) == Board::nvswitch_blackwell);
    CHECK(nvidia::board_of(nvidia_id(0x2941)) == Board::rack);
    CHECK(nvidia::board_of(nvidia_id(0x233b)) == Board::none); // H200 NVL
    CHECK(nvidia::board_of({0x8086, 0x2335}) == Board::none);
}

TEST_CASE("only server cards count as data-centre cards") {
    for (const int device : {0x102d, 0x1bb3, 0x1eb8, 0x2331, 0x2335, 0x26b9, 0x2901, 0x2bb5}) {
        CHECK(nvidia::is_data_centre(nvidia_id(static_cast<std::uint16_t>(device))));
    }
    for (const int device : {0x15f0, 0x1d81, 0x20f6, 0x2230, 0x2684, 0x2bb1, 0x2e12, 0x3f00}) {
        CHECK_FALSE(nvidia::is_data_centre(nvidia_id(static_cast<std::uint16_t>(device))));
    }
    CHECK_FALSE(nvidia::is_data_centre({0x8086, 0x1bb3}));
}

TEST_CASE("GB202 and GB203 may lose lanes in a bus reset") {
    CHECK(nvidia::has_narrow_link_after_bus_reset(nvidia_id(0x2b85)));
    CHECK(nvidia::has_narrow_link_after_bus_reset(nvidia_id(0x2c02)));
    CHECK_FALSE(nvidia::has_narrow_link_after_bus_reset(nvidia_id(0x2d04)));
    CHECK_FALSE(nvidia::has_narrow_link_after_bus_reset(nvidia_id(0x2684)));
}

} // namespace gpuvm::test
