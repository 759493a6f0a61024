#include "gpuvm/prepare/driver_requirements.hpp"

#include "support/test.hpp"

namespace gpuvm::test {
namespace {

/// Returns the driver that cards with these device IDs need, as text such as "closed 375-580".
std::string requirements_text(const std::vector<std::uint16_t>& ids) {
    std::vector<PciIdentity> devices{{{}, {0x10de, 0x1aef}, {0x040300}}};
    for (const std::uint16_t id : ids) {
        devices.push_back({{}, {0x10de, id}, {0x030200}});
    }
    const DriverRequirements recipe = driver_requirements(devices);
    return std::string(name_of(recipe.flavour)) + " " + std::to_string(recipe.oldest_branch) + "-" +
           (recipe.newest_branch ? std::to_string(*recipe.newest_branch) : "");
}

} // namespace

TEST_CASE("the branch and the module suit every card") {
    CHECK(requirements_text({0x102d}) == "closed 319-470");         // K80
    CHECK(requirements_text({0x1bb3}) == "closed 375-580");         // P4
    CHECK(requirements_text({0x1db4, 0x2330}) == "closed 525-580"); // V100 and H100
    CHECK(requirements_text({0x1eb8}) == "any 410-");               // T4
    CHECK(requirements_text({0x1eb8, 0x2901}) == "open 570-");      // T4 and B200
    CHECK(requirements_text({0x3182}) == "open 580-");              // newer than the table
    for (const auto& ids : std::vector<std::vector<std::uint16_t>>{{0x1bb3, 0x2901}, {0x102d, 0x2330}, {0x1091}}) {
        CHECK(thrown_by([&] { return requirements_text(ids); }).code == codes::guest_unsupported);
    }
}

TEST_CASE("NVSwitches need the fabric manager") {
    const PciIdentity gpu{{}, {0x10de, 0x2330}, {0x030200}};
    CHECK_FALSE(driver_requirements({gpu}).fabric);
    CHECK(driver_requirements({gpu, {{}, {0x10de, 0x22a3}, {0x068000}}}).fabric);
}

TEST_CASE("a B200 or B300 board needs the fabric manager and NVLSM, and a lone card neither") {
    const auto managers = [](std::uint16_t id, std::size_t gpus, std::size_t connectx_functions) {
        std::vector<PciIdentity> devices(gpus, {{}, {0x10de, id}, {0x030200}});
        devices.insert(devices.end(), connectx_functions, {{}, {0x15b3, 0x1021}, {0x020700}});
        const DriverRequirements recipe = driver_requirements(devices);
        CHECK(recipe.fabric == recipe.subnet_manager);
        return recipe.fabric;
    };
    CHECK(managers(0x2901, 8, 4));
    CHECK(managers(0x3182, 8, 0)); // a template for B300 boards
    CHECK(managers(0x2901, 1, 4));
    CHECK_FALSE(managers(0x2901, 1, 2)); // with a network card
    CHECK_FALSE(managers(0x2941, 4, 4)); // GB200, whose fabric manager runs in the rack
    CHECK_FALSE(managers(0x2b85, 2, 0)); // RTX 5090
}

} // namespace gpuvm::test
