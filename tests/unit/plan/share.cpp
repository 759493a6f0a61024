// The planners of `share` and of its `detach`, and what a share means for the other commands.

#include "gpuvm/domain/clone/template_check.hpp"
#include "gpuvm/domain/hardware/memory.hpp"
#include "gpuvm/plan/power.hpp"
#include "gpuvm/plan/select/choice.hpp"
#include "support/sharing_host.hpp"

namespace gpuvm::test {
namespace {

/// The sample host with two cards on NVIDIA's driver and a running service. It applies plans to its own values.
struct SharingHost {
    SharingHost() {
        world.host_cards = std::vector{shareable_card("01:00"), shareable_card("81:00")};
        world.share_service = std::optional(sharing::ServiceStatus());
        world.share_unit = ShareUnit::enabled;
    }

    [[nodiscard]] Plan plan(const DomainState& domain, const char* gpu, std::uint64_t bytes) const {
        return plan_share(world, domain, {.gpus = {at(gpu)}, .memory_bytes = bytes}).plan;
    }

    void share(DomainState& domain, const char* gpu = "81:00", std::uint64_t bytes = 4 * one_gib) {
        apply(domain, plan(domain, gpu, bytes));
    }

    void apply(DomainState& domain, const Plan& done) {
        refuse_on_errors(done.findings);
        for (const step::WriteShare& step : done.steps_of_kind<step::WriteShare>()) {
            (*world.share_records)[domain.uuid] = step.record;
            sharing::ShareStatus& status = world.share_service->value()[domain.uuid] = {{}, step.record.memory_bytes};
            for (const PciAddress gpu : step.record.gpus) {
                status.cards.push_back({gpu});
            }
        }
        if (!done.steps_of_kind<step::RemoveShare>().empty()) {
            world.share_records->erase(domain.uuid);
        }
        Definition definition(domain.stored_xml);
        apply_edit(definition, done.edit);
        domain.stored_xml = definition.str();
        world.claims->remove_if([&](const Claim& claim) { return claim.uuid == domain.uuid; });
        add_claims(*world.claims, domain);
        world.update_share_claims();
    }

    World world = sample_world();
};

std::string worst_code(const Findings& findings) {
    const Finding* worst = worst_error(findings);
    return worst != nullptr ? std::string(worst->code.name) : "";
}

/// Does what virt-clone does: it changes the name and the UUID, and nothing else.
DomainState clone_of(const DomainState& original) {
    DomainState clone = domain_for_sharing(9);
    const Definition definition(original.stored_xml);
    definition.root().child("name").set_text(clone.name);
    definition.root().child("uuid").set_text(clone.uuid);
    clone.stored_xml = definition.str();
    return clone;
}

} // namespace

TEST_CASE("a share leaves the guest's RAM as it is, and detach restores the definition") {
    const std::string cells = "\n  <cpu>\n    <numa>\n      <cell id=\"0\" cpus=\"0\" memory=\"2097152\"/>\n"
                              "      <cell id=\"1\" cpus=\"1\" memory=\"2097152\"/>\n    </numa>\n  </cpu>";
    const std::string own_room = "\n  <maxMemory slots=\"4\" unit=\"KiB\">8388608</maxMemory>";
    for (const auto& [more, most] :
         {std::pair{std::string(), "6291456"}, {cells, "6291456"}, {own_room + cells, "10485760"}}) {
        for (const char* machine : {"q35", "pc"}) {
            CAPTURE(more, machine);
            SharingHost host;
            DomainState domain = domain_for_sharing(1, more, machine);
            const std::string before = domain.stored_xml;
            host.share(domain);
            const Definition shared(domain.stored_xml);
            CHECK(read_share(shared) == DomainShare{{at("81:00")}, 4 * one_gib, 2 * one_gib});
            CHECK(shared.root().child("maxMemory").text() == most);
            CHECK(shared.root().child("memory").text() == "6291456");
            CHECK(shared.root().child("currentMemory").text() == "4194304");
            CHECK(read_memory_demand(shared) == read_memory_demand(Definition(before)));
            CHECK(host.plan(domain, "81:00", 4 * one_gib).steps.empty());

            host.apply(domain, plan_share(host.world, domain, {.pinned_bytes = 4 * one_gib}).plan);
            CHECK(share_device_bytes(Definition(domain.stored_xml)) == 4 * one_gib + 2 * sharing::file_alignment);
            CHECK(read_memory_demand(Definition(domain.stored_xml)).total == 4 * one_gib);

            host.apply(domain, plan_unshare(host.world, domain, ApplyTime::next_start));
            CHECK(domain.stored_xml == Definition(before).str());
            CHECK_FALSE(host.world.claims->is_shared(at("81:00")));
        }
    }
}

TEST_CASE("a share whose file passes the guest's address width widens the guest's CPU, until it is detached") {
    SharingHost host;
    host.world.host.platform->address_bits = 46;
    host.world.host.platform->memory = {.available = 2000 * one_gib, .total = 2000 * one_gib};
    DomainState domain = domain_for_sharing();
    const std::string before = domain.stored_xml;
    host.apply(domain, plan_share(host.world, domain, {.memory_bytes = one_gib, .pinned_bytes = 1000 * one_gib}).plan);
    CHECK(element_at(Definition(domain.stored_xml), "cpu/maxphysaddr").attribute("bits") >= "41");
    host.apply(domain, plan_unshare(host.world, domain, ApplyTime::next_start));
    CHECK(domain.stored_xml == Definition(before).str());
}

TEST_CASE("detach keeps the room for a memory device that the user has added since") {
    SharingHost host;
    DomainState domain = domain_for_sharing();
    host.share(domain);
    domain.stored_xml.insert(domain.stored_xml.find("<video/>"), "<memory model='dimm'/>");
    host.apply(domain, plan_unshare(host.world, domain, ApplyTime::next_start));
    const Definition definition(domain.stored_xml);
    CHECK((definition.root().child("maxMemory") && element_at(definition, "cpu/numa/cell")));
    CHECK(share_devices(definition).empty());
}

TEST_CASE("detach takes a DIMM out of the slot that the share had added") {
    SharingHost host;
    DomainState domain = domain_for_sharing(1, R"(<maxMemory slots="1" unit="KiB">8388608</maxMemory>)");
    host.share(domain);
    domain.stored_xml.insert(domain.stored_xml.find("<video/>"),
                             "<memory model='dimm'><address type='dimm' slot='1'/></memory>");
    host.apply(domain, plan_unshare(host.world, domain, ApplyTime::next_start));
    const Definition definition(domain.stored_xml);
    CHECK(definition.root().child("maxMemory").attribute("slots") == "1");
    CHECK((element_at(definition, "devices/memory") && !element_at(definition, "devices/memory/address")));
}

TEST_CASE("the file of a share counts against the host's memory") {
    SharingHost host;
    host.world.host.platform->nodes.clear();
    host.world.host.platform->memory = {.available = 8 * one_gib, .total = 32 * one_gib};
    DomainState domain = domain_for_sharing();
    const auto worst = [&](std::uint64_t pinned, bool start) {
        ShareOptions options{.memory_bytes = one_gib, .pinned_bytes = pinned * one_gib};
        options.start = start;
        return worst_code(plan_share(host.world, domain, options).plan.findings);
    };
    CHECK(worst(64, false) == "memory-short");
    CHECK(worst(16, false).empty());
    CHECK(worst(16, true) == "memory-short");
    const ShareOptions too_large{.memory_bytes = one_gib, .pinned_bytes = 64 * one_gib, .start = true};
    const Findings findings = plan_share(host.world, domain, too_large).plan.findings;
    CHECK(std::ranges::count(findings, codes::memory_short, &Finding::code) == 1);

    host.share(domain);
    CHECK(read_memory_parts(Definition(domain.stored_xml)) == std::vector<MemoryPart>{{4 * one_gib}, {2 * one_gib}});
}

TEST_CASE("shares never add up to more than the card") {
    SharingHost host;
    DomainState first = domain_for_sharing(1);
    const DomainState second = domain_for_sharing(2);
    const std::uint64_t whole = sharing::shareable_bytes(shareable_card("81:00"));
    host.share(first, "81:00", 10 * one_gib);
    CHECK(worst_code(host.plan(second, "81:00", whole - 10 * one_gib).findings).empty());
    CHECK(worst_code(host.plan(second, "81:00", whole - 10 * one_gib + 1).findings) == "gpu-full");
    CHECK(worst_code(host.plan(second, "81:00", whole + 1).findings) == "share-too-large");
    CHECK(worst_code(host.plan(first, "81:00", whole).findings).empty());
    CHECK(plan_share(host.world, second, {.memory_bytes = 10 * one_gib}).plan.gpus == std::vector{at("01:00")});
    SECTION("the record of a domain that has gone still counts") {
        host.world.claims = Claims();
        host.world.update_share_claims();
        CHECK(worst_code(host.plan(second, "81:00", 10 * one_gib).findings) == "gpu-full");
    }
    SECTION("a running guest counts with its present limit, and not with the one that it started with") {
        first.live_xml = first.stored_xml;
        host.share(first, "81:00", 2 * one_gib);
        CHECK(worst_code(host.plan(second, "81:00", 10 * one_gib).findings).empty());
    }
}

TEST_CASE("a share of several cards has its limit on each, and gets all of them or none") {
    SharingHost host;
    DomainState domain = domain_for_sharing(1);
    DomainState other = domain_for_sharing(2);
    const auto planned = [&](const ShareOptions& options) { return plan_share(host.world, domain, options); };
    CHECK(planned({.count = 2, .memory_bytes = one_gib}).plan.gpus == std::vector{at("01:00"), at("81:00")});
    CHECK(planned({.gpus = {at("81:00")}, .count = 2, .memory_bytes = one_gib}).plan.gpus ==
          std::vector{at("81:00"), at("01:00")});
    CHECK(worst_code(planned({.count = 8, .memory_bytes = one_gib}).plan.findings) == "too-few-gpus");

    host.share(other, "01:00", 10 * one_gib);
    for (const ShareOptions& options : {ShareOptions{.count = 2, .memory_bytes = 10 * one_gib},
                                        {.gpus = {at("81:00"), at("01:00")}, .memory_bytes = 10 * one_gib}}) {
        const Plan refused = planned(options).plan;
        CHECK((worst_code(refused.findings) == "gpu-full" && refused.steps.empty()));
    }

    host.apply(domain, planned({.gpus = {at("81:00"), at("01:00")}, .memory_bytes = 2 * one_gib}).plan);
    CHECK(host.world.claims->shared_bytes(at("81:00")) == 2 * one_gib);
    CHECK(host.world.claims->shared_bytes(at("01:00")) == 12 * one_gib);
    CHECK(planned({.count = 2}).plan.steps.empty());
    CHECK(planned({.count = 1}).plan.gpus == std::vector{at("81:00")});
    CHECK(worst_code(planned({.memory_bytes = 10 * one_gib}).plan.findings) == "gpu-full");
    CHECK(cards_left_by_detach(host.world, domain, named({"81:00"})) == std::vector{at("01:00")});
    CHECK(cards_left_by_detach(host.world, domain, named({"81:00", "01:00"})).empty());
    CHECK(cards_left_by_detach(host.world, domain, {}).empty());
}

TEST_CASE("the percentages on a card never add up to more than 100") {
    SharingHost host;
    DomainState first = domain_for_sharing(1);
    const DomainState second = domain_for_sharing(2);
    const auto on_81 = [&](const DomainState& domain, std::optional<unsigned> percent) {
        return plan_share(host.world, domain,
                          {.gpus = {at("81:00")},
                           .memory_bytes = one_gib,
                           .compute_percent = std::make_optional<std::optional<unsigned>>(percent)})
            .plan;
    };
    host.apply(first, on_81(first, 75));
    first.live_xml = first.stored_xml;
    CHECK(on_81(second, 25).findings.empty());
    const Findings refused = on_81(second, 26).findings;
    REQUIRE(codes_of(refused) == Strings{"gpu-full"});
    CHECK(refused[0].fix.starts_with("--compute 25 fits on 0000:81:00.0"));
    CHECK(plan_share(host.world, second, {.memory_bytes = one_gib, .compute_percent = 26U}).plan.gpus ==
          std::vector{at("01:00")});

    host.apply(first, on_81(first, 100));
    CHECK(codes_of(on_81(second, std::nullopt).findings) == Strings{"gpu-full?"});
    host.apply(first, on_81(first, std::nullopt));
    CHECK(worst_code(on_81(second, 100).findings).empty());
}

TEST_CASE("each term of a share stays until it is named, and MPS comes with a warning") {
    SharingHost host;
    DomainState domain = domain_for_sharing();
    const auto change = [&](const ShareOptions& options) {
        const Plan plan = plan_share(host.world, domain, options).plan;
        host.apply(domain, plan);
        CHECK(check_share_for_start(host.world, domain).empty());
        return codes_of(plan.findings);
    };
    const auto stored = [&] { return read_share(Definition(domain.stored_xml)).value(); };
    CHECK(change({.gpus = {at("81:00")}, .memory_bytes = one_gib, .compute_percent = 25U, .mps = true}) ==
          Strings{"mps-unisolated?"});
    domain.live_xml = domain.stored_xml;
    CHECK(change({.memory_bytes = 2 * one_gib}).empty());
    CHECK(stored() == DomainShare{{at("81:00")}, 2 * one_gib, 2 * one_gib, 25, true});
    CHECK(change({.mps = false}).empty());
    CHECK(stored() == DomainShare{{at("81:00")}, 2 * one_gib, 2 * one_gib, 25, false});

    host.world.host_cards->back().capability_major = 6;
    CHECK(worst_code(plan_share(host.world, domain, {.mps = true}).plan.findings) == "not-shareable");
}

TEST_CASE("a share of another host's card claims no card of this host, and a lent share does") {
    SharingHost host;
    DomainState domain = domain_for_sharing();
    const ShareOptions far{.gpus = {at("81:00")}, .memory_bytes = 64 * one_gib, .from = "qemu+ssh://gpu7/system"};
    host.apply(domain, plan_share(host.world, domain, far).plan);
    CHECK_FALSE(host.world.claims->is_shared(at("81:00")));
    CHECK(host.world.claims->shares_of(domain.uuid).at(0).stored);
    CHECK(plan_start(host.world, domain).gpus.empty());

    sharing::ShareRecord lent{domain_for_sharing(2).uuid, "vm", {}, 10 * one_gib, 2 * one_gib};
    lent.lent_to = "desk3";
    const Plan plan = plan_lend(host.world, lent, {.gpus = {at("81:00")}}).plan;
    (*host.world.share_records)[lent.uuid] = plan.steps_of_kind<step::WriteShare>().at(0).record;
    host.world.update_share_claims();
    CHECK(worst_code(host.plan(domain_for_sharing(3), "81:00", 10 * one_gib).findings) == "gpu-full");
    CHECK(check_not_shared(host.world.host, *host.world.claims, {at("81:00")})
              .at(0)
              .fix.ends_with("gpuvm detach vm@desk3 --live"));
    // A domain of this host that happens to have the same UUID can neither replace nor end the lent share.
    CHECK(worst_code(host.plan(domain_for_sharing(2), "01:00", one_gib).findings) == "share-unfit");
    CHECK_FALSE(detaches_share(host.world, domain_for_sharing(2), {}));
}

TEST_CASE("a share that is small for its card is warned of, and one that could hold nothing is refused") {
    const SharingHost host;
    const Findings small = host.plan(domain_for_sharing(), "81:00", one_gib / 16).findings;
    CHECK(codes_of(small) == Strings{"share-unfit?"});
    CHECK(host.plan(domain_for_sharing(), "81:00", one_gib / 4).findings.empty());
    CHECK(worst_code(host.plan(domain_for_sharing(), "81:00", one_gib / 512).findings) == "share-unfit");
}

TEST_CASE("a shared card is not passed through") {
    SharingHost host;
    DomainState domain = domain_for_sharing();
    host.share(domain);
    const World& world = host.world;
    const Selection card = select(world.host, named({"81:00"}));
    for (const AttachOptions& options : {AttachOptions{}, {.shared = true}, {.guard = Guard{}}}) {
        CHECK(codes_of(attach_plan(world, named({"81:00"}), stopped_domain(), options).findings) ==
              Strings{"gpu-shared"});
    }
    CHECK(worst_code(plan_bind(world, card, BindTime::now).findings) == "gpu-shared");
    CHECK(worst_code(plan_bind(world, card, BindTime::next_boot).findings) == "gpu-shared");
    CHECK(worst_code(check_free(world, card)) == "gpu-shared");
    CHECK(worst_code(plan_start(world, stopped_domain(hostdev_xml(0x81))).findings) == "gpu-shared");
    const ChoiceRequest request{.gpus = {.pool = Pool{"one", {at("81:00")}}}};
    CHECK(choose(world, request).refusal.value().code == codes::none_free);
    CHECK(choose(sample_world(), request).gpus == std::vector{at("81:00")});
}

TEST_CASE("a card that is passed through, or is about to be, is not shared") {
    SharingHost host;
    PciDevice& gpu = host.world.host.devices.at(at("81:00"));
    std::string code = "not-shareable";
    SECTION("on VFIO") {
        gpu.driver = "vfio-pci";
    }
    SECTION("on VFIO after the next boot") {
        (*host.world.boot_rules)[gpu.address] = gpu.identity();
    }
    SECTION("in a stopped domain that binds on start") {
        add_claims(*host.world.claims, stopped_domain(hostdev_xml(0x81)));
        code = "gpu-taken";
    }
    SECTION("in quarantine") {
        (*host.world.quarantines)[gpu.address] = {gpu.identity(), {}, "bad memory"};
        code = "quarantined";
    }
    CHECK(worst_code(host.plan(domain_for_sharing(), "81:00", one_gib).findings) == code);
    CHECK(plan_share(host.world, domain_for_sharing(), {.memory_bytes = one_gib}).plan.gpus ==
          std::vector{at("01:00")});
}

TEST_CASE("a guest has either a share or passed-through GPUs") {
    SharingHost host;
    DomainState domain = domain_for_sharing();
    SECTION("the share came first") {
        host.share(domain);
        CHECK(worst_code(attach_plan(host.world, named({"01:00"}), domain).findings) == "share-unfit");
        CHECK(codes_of(check_template(Definition(domain.stored_xml), parse_shared_kinds(shared_kind_names()))) ==
              Strings{"template-unfit"});
    }
    SECTION("the GPU came first") {
        host.apply(domain, attach_plan(host.world, named({"01:00"}), domain));
        CHECK(worst_code(host.plan(domain, "81:00", one_gib).findings) == "share-unfit");
    }
    SECTION("somebody added the GPU by hand") {
        domain.stored_xml.insert(domain.stored_xml.find("<video/>"), hostdev_xml(1));
        CHECK(worst_code(host.plan(domain, "81:00", one_gib).findings) == "share-unfit");
    }
}

TEST_CASE("of a running guest's share, the cards and the file stay, and the limit does not fall below its use") {
    SharingHost host;
    DomainState domain = domain_for_sharing();
    domain.live_xml = domain.stored_xml;
    CHECK(host.plan(domain, "81:00", one_gib).pending_restart);
    CHECK(worst_code(plan_share(host.world, domain, {.memory_bytes = one_gib, .start = true}).plan.findings) ==
          "restart-needed");
    host.share(domain);
    domain.live_xml = domain.stored_xml;
    host.world.share_service->value().at(domain.uuid).cards.front().used_bytes = 2 * one_gib;

    const Plan lower = host.plan(domain, "81:00", 2 * one_gib);
    CHECK((lower.findings.empty() && !lower.pending_restart));
    CHECK(worst_code(host.plan(domain, "81:00", one_gib).findings) == "gpu-busy");
    CHECK(worst_code(host.plan(domain, "01:00", 4 * one_gib).findings) == "restart-needed");
    CHECK(worst_code(plan_share(host.world, domain, {.pinned_bytes = one_gib}).plan.findings) == "restart-needed");

    const Plan detach = plan_unshare(host.world, domain, ApplyTime::next_start);
    CHECK((steps_of(detach) == Strings{"define"} && detach.pending_restart));
    host.apply(domain, detach);
    CHECK(host.world.claims->shared_bytes(at("81:00")) == 4 * one_gib);
    host.apply(domain, plan_unshare(host.world, domain, ApplyTime::live));
    CHECK(host.world.claims->shared_bytes(at("81:00")) == 0);
}

TEST_CASE("share needs root only to enable or start the service") {
    const auto outcome = [](ShareUnit unit, bool is_running, bool is_root) {
        SharingHost host;
        host.world.share_unit = unit;
        host.world.is_root = is_root;
        if (!is_running) {
            host.world.share_service->reset();
        }
        const Plan plan = host.plan(domain_for_sharing(), "81:00", one_gib);
        const auto enables = plan.steps_of_kind<step::EnableShareService>();
        return plan.findings.empty() && !enables.empty() ? enables.front().report().description
                                                         : join(codes_of(plan.findings));
    };
    CHECK(outcome(ShareUnit::enabled, true, false).empty());
    CHECK(outcome(ShareUnit::no_systemd, true, false).empty());
    CHECK(outcome(ShareUnit::enabled, false, false) == "needs-root");
    CHECK(outcome(ShareUnit::disabled, true, false) == "needs-root");
    CHECK(outcome(ShareUnit::disabled, false, true) == "enable and start gpuvm-share.service");
    CHECK(outcome(ShareUnit::disabled, true, true) == "enable gpuvm-share.service");
    CHECK(outcome(ShareUnit::no_systemd, false, true) == "share-service-down");
    CHECK(outcome(ShareUnit::not_installed, true, true) == "not-persistent?");
}

TEST_CASE("start refuses a share that would not work, and share restores it") {
    SharingHost host;
    DomainState domain = domain_for_sharing();
    host.share(domain);
    REQUIRE(check_share_for_start(host.world, domain).empty());
    std::string code = "share-unfit";
    SECTION("without its record") {
        host.world.share_records->clear();
    }
    SECTION("without its device") {
        const Definition definition(domain.stored_xml);
        share_devices(definition).front().remove();
        definition.root().child("memory").set_text("4194304");
        domain.stored_xml = definition.str();
    }
    SECTION("with the limit of an old snapshot") {
        host.world.share_records->at(domain.uuid).memory_bytes = one_gib;
    }
    CHECK(worst_code(plan_start(host.world, domain).findings) == code);
    host.apply(domain, plan_share(host.world, domain, {}).plan);
    CHECK(check_share_for_start(host.world, domain).empty());

    host.world.share_service->value().at(domain.uuid).fault = "the card has gone";
    CHECK(worst_code(plan_start(host.world, domain).findings) == "share-unusable");
    host.world.share_service->reset();
    CHECK(worst_code(plan_start(host.world, domain).findings) == "share-service-down");
}

TEST_CASE("a clone never uses the share of its original") {
    SharingHost host;
    DomainState original = domain_for_sharing();
    host.share(original);
    DomainState clone = clone_of(original);
    CHECK(worst_code(plan_start(host.world, clone).findings) == "share-unfit");
    SECTION("it gets a share of its own") {
        host.share(clone);
        CHECK(check_share_for_start(host.world, clone).empty());
        CHECK(host.world.claims->shared_bytes(at("81:00")) == 8 * one_gib);
    }
    SECTION("it gets none") {}
    REQUIRE(detaches_share(host.world, clone, {}));
    host.apply(clone, plan_unshare(host.world, clone, ApplyTime::next_start));
    CHECK(clone.stored_xml == Definition(domain_for_sharing(9).stored_xml).str());
    CHECK(check_share_for_start(host.world, original).empty());
}

TEST_CASE("detach ends a share if it names no GPU, or the share's GPU") {
    SharingHost host;
    DomainState domain = domain_for_sharing();
    CHECK_FALSE(detaches_share(host.world, domain, {}));
    host.share(domain);
    CHECK(detaches_share(host.world, domain, named({"81:00"})));
    CHECK(detaches_share(host.world, domain, named({host.world.host.at(at("81:00")).id.str()})));
    CHECK_FALSE(detaches_share(host.world, domain, named({"01:00"})));
    CHECK(plan_detach(host.world, domain, named({"01:00"})).steps.empty());
    CHECK(thrown_by([&] {
              return detaches_share(host.world, domain, named({"81:00", "01:00"}));
          }).code == codes::usage);
}

} // namespace gpuvm::test
