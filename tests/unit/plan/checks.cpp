#include "gpuvm/plan/checks/devices.hpp"

#include "support/planning.hpp"

namespace gpuvm::test {
namespace {

Strings findings_for(const World& world, const Strings& gpus, const Strings& companions = {}) {
    return codes_of(attach_plan(world, named(gpus, companions)).findings);
}

} // namespace

TEST_CASE("a whole card is bound before the definition changes") {
    const Plan plan = attach_plan(sample_world(), named({"01:00.1", "10de:2204"}), stopped_domain(), {.start = true});
    CHECK(plan.findings.empty());
    CHECK(steps_of(plan) == Strings{"bind 0000:01:00.0", "bind 0000:01:00.1", "define", "start"});
}

TEST_CASE("names that are no one GPU") {
    const Host host = sample_world().host;
    CHECK(thrown_by([&] { return select(host, named({"10de:1eb8"})); }).cause == "they are 0000:82:00.0, 0000:c1:00.0");
    CHECK(thrown_by([&] { return select(host, named({"10de:ffff"})); }).code == codes::unknown_device);
    CHECK(thrown_by([&] { return select(host, named({"c2:00"})); }).code == codes::wrong_device);
    CHECK(thrown_by([&] { return select(host, named({}, {"01:00.1"})); }).code == codes::wrong_device);
    CHECK(thrown_by([&] { return select(host, named({}, {"00:01.0"})); }).code == codes::wrong_device);
}

TEST_CASE("iommu-off tells the firmware from the kernel") {
    World world = sample_world();
    world.host.devices.at(at("81:00")).iommu_group.reset();
    const auto fix = [&] { return attach_plan(world, named({"81:00"})).findings.at(0).fix; };
    CHECK(findings_for(world, {"81:00"}) == Strings{"iommu-off"});
    CHECK(contains(fix(), "add intel_iommu=on"));
    world.host.iommu_table = "IVRS";
    world.host.kernel_arguments = {"amd_iommu=off"};
    CHECK(fix() == "remove amd_iommu=off, and reboot");
    world.host.iommu_table.reset();
    CHECK(contains(fix(), "firmware"));
}

TEST_CASE("group-shared counts endpoints that are not coming along") {
    World world = sample_world();
    world.host.devices.at(at("00:01.0")).iommu_group = 50;
    CHECK(findings_for(world, {"c1:00"}) == Strings{"group-shared"});
    CHECK(findings_for(world, {"c1:00"}, {"c2:00"}).empty());
    CHECK(attach_plan(world, named({"c1:00"}), stopped_domain(hostdev_xml(0xc2))).findings.empty());
}

TEST_CASE("nvidia-persistenced is no holder while its mode can be turned off") {
    World world = sample_world();
    const Plan plan = attach_plan(world, named({"81:00"}));
    CHECK(plan.findings.empty());
    CHECK(steps_of(plan) == Strings{"persistence-off 0000:81:00.0", "bind 0000:81:00.0", "define"});

    Usage& usage = world.host.devices.at(at("81:00")).usage;
    usage.persistence = Persistence::off;
    CHECK(findings_for(world, {"81:00"}) == Strings{"gpu-busy"});
    usage = {.holders = std::vector<Holder>(), .persistence = Persistence::unknown};
    CHECK(findings_for(world, {"81:00"}) == Strings{"gpu-busy"});
}

TEST_CASE("every reason is given at once, and --force lifts only its own") {
    World world = sample_world();
    world.host.devices.at(at("01:00.0")).usage = {{{{977, "Xorg"}}}, {}, "primary", true};
    world.host.devices.at(at("01:00.1")).usage.holders = {{{5, "pipewire"}}};
    world.claims = {{at("01:00.0"), {"other", "2"}}, {at("01:00.1"), {"other", "2"}}};
    Plan plan = attach_plan(world, named({"01:00"}));
    CHECK(codes_of(plan.findings) == Strings{"gpu-taken", "gpu-busy", "gpu-modeset", "boot-display", "device-in-use"});
    apply_force(plan.findings, forceable_codes());
    CHECK(codes_of(plan.findings) == Strings{"gpu-taken", "gpu-busy", "gpu-modeset", "boot-display?", "device-in-use"});
}

TEST_CASE("unknown holders stop an unbind, and otherwise warn") {
    World world = sample_world();
    PciDevice& gpu = world.host.devices.at(at("82:00"));
    gpu.usage.holders.reset();
    CHECK(findings_for(world, {"82:00"}) == Strings{"holders-unknown"});
    world.is_root = false;
    CHECK(findings_for(world, {"82:00"}) == Strings{"needs-root"});
    gpu.driver = "vfio-pci";
    CHECK(findings_for(world, {"82:00"}) == Strings{"holders-unknown?"});
}

TEST_CASE("a shared card cannot start while its other domain runs") {
    World world = sample_world();
    world.host.devices.at(at("82:00")).driver = "vfio-pci";
    world.claims = {{at("82:00"), {"other", "2", true}}};
    CHECK(attach_plan(world, named({"82:00"}), stopped_domain(), {.shared = true}).findings.empty());
    CHECK(codes_of(attach_plan(world, named({"82:00"}), stopped_domain(), {true, true}).findings) ==
          Strings{"gpu-taken"});
}

TEST_CASE("a start checks the devices that libvirt would take by itself") {
    for (const int bus : {0x81, 0x82}) { // in persistence mode, and held
        const DomainState domain = stopped_domain(hostdev_xml(bus));
        CHECK(attach_plan(sample_world(), named({"01:00"}), domain).findings.empty());
        CHECK(codes_of(attach_plan(sample_world(), named({"01:00"}), domain, {.start = true}).findings) ==
              Strings{"gpu-busy"});
    }
}

TEST_CASE("persistence mode may stay on for a start only if the hook will turn it off") {
    World world = sample_world();
    Definition definition(domain_xml());
    apply_edit(definition, attach_plan(world, named({"81:00"}), stopped_domain(), {.guard = Guard{}}).edit);
    const auto codes = [&] {
        return codes_of(
            attach_plan(world, named({"01:00"}), {"vm", "own", definition.str()}, {.start = true}).findings);
    };
    CHECK(codes() == Strings{"gpu-busy"});
    world.hook_installed = true;
    CHECK(codes().empty());
}

TEST_CASE("definitions that an edit would not reach") {
    DomainState domain = stopped_domain();
    domain.managed_save = true;
    CHECK(codes_of(attach_plan(sample_world(), named({"81:00"}), domain).findings) == Strings{"managed-save"});
    domain.persistent = false;
    CHECK(codes_of(attach_plan(sample_world(), named({"81:00"}), domain).findings) == Strings{"domain-transient"});
}

} // namespace gpuvm::test
