#include "gpuvm/prepare/recipe.hpp"

#include "support/test.hpp"

namespace gpuvm::test {
namespace {

/// Such as "closed 375-580".
std::string recipe_text(const std::vector<std::uint16_t>& ids) {
    std::vector<PciIdentity> devices{{{}, {0x10de, 0x1aef}, {0x040300}}};
    for (const std::uint16_t id : ids) {
        devices.push_back({{}, {0x10de, id}, {0x030200}});
    }
    const Recipe recipe = recipe_for(devices);
    return std::string(name_of(recipe.flavour)) + " " + std::to_string(recipe.oldest_branch) + "-" +
           (recipe.newest_branch ? std::to_string(*recipe.newest_branch) : "");
}

} // namespace

TEST_CASE("the branch and the module suit every card") {
    CHECK(recipe_text({0x102d}) == "closed 319-470");         // K80
    CHECK(recipe_text({0x1bb3}) == "closed 375-580");         // P4
    CHECK(recipe_text({0x1db4, 0x2330}) == "closed 525-580"); // V100 and H100
    CHECK(recipe_text({0x1eb8}) == "any 410-");               // T4
    CHECK(recipe_text({0x1eb8, 0x2901}) == "open 570-");      // T4 and B200
    CHECK(recipe_text({0x3182}) == "open 580-");              // newer than the table
    for (const auto& ids : std::vector<std::vector<std::uint16_t>>{{0x1bb3, 0x2901}, {0x102d, 0x2330}, {0x1091}}) {
        CHECK(thrown_by([&] { return recipe_text(ids); }).code == codes::guest_unsupported);
    }
}

TEST_CASE("NVSwitches need the fabric manager") {
    const PciIdentity gpu{{}, {0x10de, 0x2330}, {0x030200}};
    CHECK_FALSE(recipe_for({gpu}).fabric);
    CHECK(recipe_for({gpu, {{}, {0x10de, 0x22a3}, {0x068000}}}).fabric);
}

} // namespace gpuvm::test
