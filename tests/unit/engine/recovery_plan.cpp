// Random sequences of commands on a model of the host. Each command is cut short after each of its steps.

#include "engine/recovery_plan.hpp"
#include "engine/execute.hpp"
#include "engine/store/state.hpp"
#include "gpuvm/base/overloaded.hpp"
#include "support/planning.hpp"
#include "support/seeded_random.hpp"

#include <algorithm>

namespace gpuvm::test {
namespace {

/// A host and two domains as values, on which each step has the effect that it has in the lab.
struct Model {
    Model() {
        for (auto& [address, device] : world.host.devices) {
            device.usage->holders.emplace();
        }
        world.hook_installed = true;
        find_claims();
    }

    void find_claims() {
        world.claims = Claims();
        for (const DomainState& domain : domains) {
            add_claims(*world.claims, domain);
        }
    }

    void perform(const Step& any_step, std::size_t domain) {
        static const Host booted = sample_world().host;
        auto& devices = world.host.devices;
        std::visit(Overloaded{[&](const step::Define& step) {
                                  Definition definition(domains.at(domain).stored_xml);
                                  apply_edit(definition, step.edit);
                                  domains.at(domain).stored_xml = definition.str();
                                  find_claims();
                              },
                              [&](const step::Bind& step) { devices.at(step.device.address).driver = "vfio-pci"; },
                              [&](const step::Release& step) {
                                  devices.at(step.device.address).driver = booted.at(step.device.address).driver;
                              },
                              [&](const step::WriteBootRule& step) {
                                  (*world.boot_rules)[step.device.address] = step.device.identity();
                              },
                              [&](const step::RemoveBootRule& step) { world.boot_rules->erase(step.rule.address); },
                              [&](const step::PersistenceOff& step) {
                                  devices.at(step.gpu.address).usage->persistence = Persistence::off;
                              },
                              [&](const step::PersistenceOn& step) {
                                  devices.at(step.gpu.address).usage->persistence = Persistence::on;
                              },
                              [](const auto& /*step*/) {}},
                   any_step);
    }

    void carry_out(const Plan& plan, std::size_t domain) {
        for (const Step& step : plan.steps) {
            perform(step, domain);
        }
        world.bindings = plan.bindings;
    }

    [[nodiscard]] bool same_as(const Model& other) const {
        return world.host == other.world.host && world.bindings == other.world.bindings &&
               world.boot_rules == other.world.boot_rules &&
               std::equal(domains.begin(), domains.end(), other.domains.begin(),
                          [](const DomainState& a, const DomainState& b) { return a.stored_xml == b.stored_xml; });
    }

    World world = sample_world();
    /// In domain "b", somebody has added one of the two functions of card 01:00 by hand.
    std::vector<DomainState> domains{{"a", "1", domain_xml()}, {"b", "2", domain_xml(hostdev_xml(1))}};
};

Plan random_plan(SeededRandom& seeded, const Model& model, const DomainState& domain) {
    const Selectors selectors =
        seeded.pick({named({"01:00"}), named({"81:00"}), named({"82:00", "01:00"}), named({"c1:00"}, {"c2:00"})});
    const Selection selection = select(model.world.host, selectors);
    switch (seeded.between(0, 6)) {
    case 0:
    case 1:
        return plan_attach(
            model.world, domain, selection,
            {.shared = seeded.one_in(2), .guard = seeded.one_in(4) ? std::optional(Guard{}) : std::nullopt});
    case 2:
    case 3:
        return plan_detach(model.world, domain, selectors);
    case 4:
        return plan_bind(model.world, selection, seeded.one_in(3) ? BindTime::next_boot : BindTime::now);
    default:
        return plan_unbind(model.world, selection);
    }
}

bool is_refused(const Plan& plan) {
    return std::any_of(plan.findings.begin(), plan.findings.end(),
                       [](const Finding& finding) { return finding.severity == Severity::error; });
}

} // namespace

TEST_CASE("any command, cut short after any step, is recovered to wholly before or wholly after") {
    SeededRandom seeded;
    CAPTURE(seeded.seed());
    const TempFolder tree;
    Model model;
    int finished = 0;
    int undone = 0;
    for (int round = 0; round < 400; ++round) {
        model = round % 20 == 0 ? Model() : model;
        const auto index = seeded.between<std::size_t>(0, 1);
        const Plan plan = random_plan(seeded, model, model.domains.at(index));
        if (is_refused(plan)) {
            continue;
        }
        CAPTURE(round, steps_of(plan));
        const Model before = model;
        model.carry_out(plan, index);
        const auto journal = make_journal(before.world, plan, &before.domains.at(index), "test:///");
        if (journal && round % 10 == 0) {
            store_journal(tree.root(), *journal);
            REQUIRE(load_journal(tree.root()) == journal);
        }
        Model cut = before;
        for (std::size_t done = 0; journal && done <= plan.steps.size(); ++done) {
            CAPTURE(done);
            Model recovered = cut;
            const RecoveryPlan recovery = plan_recovery(cut.world, *journal, cut.domains.at(index).stored_xml);
            recovered.carry_out(recovery.plan, index);
            REQUIRE(recovered.same_as(recovery.finishes ? model : before));
            ++(recovery.finishes ? finished : undone);
            if (done < plan.steps.size()) {
                cut.perform(plan.steps[done], index);
            }
        }
        // Whatever a definition needs on VFIO is there, now and after a reboot.
        for (const Claim& claim : model.world.claims->all()) {
            const PciAddress address = host_device(claim.resource);
            REQUIRE((claim.managed ||
                     (model.world.host.at(address).on_vfio() && model.world.boot_rules->contains(address))));
        }
    }
    CHECK(finished > 100);
    CHECK(undone > 100);
}

TEST_CASE("recovery leaves a card with a guest that has been started since") {
    Model model;
    const Plan plan = plan_bind(model.world, select(model.world.host, named({"01:00"})), BindTime::now);
    const Journal journal = make_journal(model.world, plan, nullptr, "").value();
    model.perform(plan.steps.front(), 0);
    model.world.claims->add({PciFunction{at("01:00")}, "b", "2", true});
    const Plan recovered = plan_recovery(model.world, journal, {}).plan;
    CHECK(recovered.steps.empty());
    CHECK(recovered.bindings.at(at("01:00")).release_pending);
}

TEST_CASE("undoing an attach keeps the GPU pinned by gpuvm bind, even without root") {
    Model model;
    model.carry_out(plan_bind(model.world, select(model.world.host, named({"82:00"})), BindTime::next_boot), 0);
    const Plan plan = attach_plan(model.world, named({"82:00"}), model.domains.front());
    const Journal journal = make_journal(model.world, plan, &model.domains.front(), "").value();
    model.perform(plan.steps.front(), 0);
    model.world.is_root = false;
    const RecoveryPlan recovery = plan_recovery(model.world, journal, model.domains.front().stored_xml);
    CHECK(recovery.plan.bindings == journal.before);
    CHECK(recovery.fallback_bindings == journal.before);
}

TEST_CASE("a card keeps its boot rule while a domain needs another member of its group") {
    Model model;
    model.carry_out(attach_plan(model.world, named({"c1:00"}, {"c2:00"}), model.domains.front()), 0);
    const BootRules rules = *model.world.boot_rules;
    model.carry_out(plan_detach(model.world, model.domains.front(), named({}, {"c2:00"})), 0);
    CHECK(model.world.boot_rules == rules);
    model.carry_out(plan_detach(model.world, model.domains.front(), named({})), 0);
    model.carry_out(plan_recover(model.world, functions_to_recover(model.world, false)), 0);
    CHECK(model.same_as(Model()));
}

TEST_CASE("recovery releases the card if its domain no longer exists") {
    Model model;
    const Plan plan = attach_plan(model.world, named({"82:00"}), model.domains.front());
    const Journal journal = make_journal(model.world, plan, &model.domains.front(), "").value();
    model.carry_out(plan, 0);
    model.world.claims = Claims();
    CHECK(steps_of(plan_recovery(model.world, journal, {}).plan) == Strings{"release 0000:82:00.0"});
}

} // namespace gpuvm::test
