// Whole plans for five kinds of host. GPUVM_UPDATE_GOLDEN=1 rewrites the files; read their diff before committing it.

#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/base/diff.hpp"
#include "support/sample_guests.hpp"

namespace gpuvm::test {
namespace {

void check_golden(const std::string& name, const World& world, const Guest& guest, const Selectors& selectors,
                  const GuestOptions& options = {}) {
    const DomainState domain = guest.domain();
    const Plan plan = attach_plan(world, selectors, domain, {.guest = options});
    const DomainState attached = after(domain, plan);
    std::string text;
    for (const Finding& finding : plan.findings) {
        text += fmt::format("{}: {}\n", codes_of({finding}).front(), finding.summary());
    }
    for (const std::string& step : steps_of(plan)) {
        text += "step: " + step + "\n";
    }
    for (const std::string& reason : plan.reasons) {
        text += "why: " + reason + "\n";
    }
    text += unified_diff(domain.stored_xml, attached.stored_xml);

    const Path path = golden_folder() / (name + ".txt");
    if (std::getenv("GPUVM_UPDATE_GOLDEN") != nullptr) {
        replace_file(path, text, 0644);
    }
    CHECK(unified_diff(read_file(path).value_or(""), text) == ""); // NOLINT(*-container-size-empty): shows the diff
    CHECK(after(attached, attach_plan(world, selectors, attached)).stored_xml == attached.stored_xml);
    CHECK(after(attached, plan_detach(world, attached, {})).stored_xml == domain.stored_xml);
}

} // namespace

TEST_CASE("the plan for a server with one card, on libvirt 8") {
    check_golden("server", golden_world("server", {8, 0}, {6, 2}), {.gibibytes = 96}, named({"41:00"}));
}

TEST_CASE("the plan for a desktop") {
    check_golden("desktop", golden_world("desktop", {10, 0}, {8, 2}), {host_cpu, 32}, named({"01:00"}),
                 {.layout_options = {.hide_kvm = true}, .rom = {"/usr/share/vgabios/card.rom"}});
}

TEST_CASE("the plan for a laptop") {
    check_golden("laptop", golden_world("laptop"), {.settings = host_cpu, .firmware = "bios", .machine = "pc"},
                 named({"02:00"}), {.rom = {.hidden = true}});
}

TEST_CASE("the plan for two sockets") {
    World world = golden_world("two-socket", {10, 0}, {8, 2});
    world.pinned_cpus = NumberSet{1, 18};
    check_golden("two-socket", world, {"<cpu mode=\"host-model\"/>", 128},
                 named({"1a:00", "1b:00", "9a:00"}, {"9c:00"}), {.layout_options = {.numa = true, .p2p = true}});
}

TEST_CASE("the plan for an HGX board") {
    check_golden("hgx", golden_world("hgx"), {.gibibytes = 1536}, named(hgx_gpus()),
                 {.layout_options = {.numa = true}});
}

} // namespace gpuvm::test
