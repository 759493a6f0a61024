#include "gpuvm/plan/share_doctor.hpp"

#include "support/test.hpp"

namespace gpuvm::test {
namespace {

constexpr std::uint64_t one_mib = std::uint64_t{1} << 20U;

/// Returns a host on whose card, of which 240 MiB can be shared, domains have shares of these sizes in MiB.
World world_with_shares(const std::vector<std::uint64_t>& sizes) {
    World world = World::with_no_records({});
    const PciAddress gpu = at("01:00.0");
    world.host_cards->push_back(
        {.address = gpu, .driver_version = "550.54", .usable_bytes = 256 * one_mib, .free_bytes = 256 * one_mib});
    for (const std::uint64_t size : sizes) {
        const std::string name = "vm" + std::to_string(size);
        world.claims->add({GpuShare{gpu, size * one_mib}, name, "uuid-" + name});
    }
    return world;
}

} // namespace

TEST_CASE("doctor's fix for shares beyond the card takes from the largest share first") {
    CHECK(check_shared_card(world_with_shares({140, 100}), at("01:00.0")).empty());
    CHECK(check_shared_card(world_with_shares({100, 150}), at("01:00.0"))
              .at(0)
              .fix.ends_with("run: gpuvm share vm150 --memory 140MiB"));
    CHECK(check_shared_card(world_with_shares({200, 210, 100}), at("01:00.0"))
              .at(0)
              .fix.ends_with("run: gpuvm detach vm210 && gpuvm share vm200 --memory 140MiB"));
}

TEST_CASE("doctor names the maths libraries that are missing or of the wrong major version") {
    sharing::HostLibraries found;
    for (const std::string& name : sharing::library_names()) {
        found.libraries.push_back({.name = name, .path = "/opt/cuda/" + name, .cuda_major = 13});
    }
    CHECK(check_maths_libraries(found, "580.65.06").empty());
    const Findings too_new = check_maths_libraries(found, "550.54");
    REQUIRE(too_new.size() == found.libraries.size());
    CHECK(too_new[0].cause == "/opt/cuda/cuBLAS is for CUDA 13, and the host's driver runs only CUDA 12");

    std::erase_if(found.libraries, [](const auto& one) { return one.name == "cuFFT" || one.name == "cuDNN"; });
    found.libraries.push_back({"cuDNN", "/usr/lib/libcudnn.so.8", 8, "8.9.7", {}, false});
    const Findings findings = check_maths_libraries(found, "580.65.06");
    REQUIRE(codes_of(findings) == Strings{"library-missing?", "library-missing?"});
    CHECK(findings[0].message == "the host has no cuFFT");
    CHECK(findings[1].cause.starts_with("/usr/lib/libcudnn.so.8 (8.9.7)"));
}

TEST_CASE("doctor finds a shared card that has a boot rule, or has left the host") {
    World world = world_with_shares({64});
    CHECK(only_shares(world));
    (*world.boot_rules)[at("01:00.0")] = {};
    CHECK(!only_shares(world));
    const Findings ruled = check_shared_card(world, at("01:00.0"));
    REQUIRE(codes_of(ruled) == Strings{"not-persistent"});
    CHECK(ruled[0].fix.ends_with("gpuvm unbind 0000:01:00.0"));

    world.boot_rules->clear();
    world.host_cards->clear();
    const Findings gone = check_shared_card(world, at("01:00.0"));
    REQUIRE(codes_of(gone) == Strings{"share-unusable"});
    CHECK(gone[0].fix.ends_with("run: gpuvm detach vm64"));
}

} // namespace gpuvm::test
