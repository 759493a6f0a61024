// The undo and the recovery of every kind of step, on the real engine and a fake host. Each scenario is a command. It
// is made to fail, and is killed, at every moment between two things that it does.

#include "engine/control/boot_files.hpp"
#include "engine/control/boot_rules.hpp"
#include "engine/control/hook.hpp"
#include "engine/execute.hpp"
#include "engine/recovery_plan.hpp"
#include "engine/store/state.hpp"
#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/plan/move.hpp"
#include "support/fake_host.hpp"
#include "support/sharing_host.hpp"

#include <fmt/core.h>

namespace gpuvm::test {
namespace {

/// Is not a std::exception, so that the engine cannot catch it and undo its steps, just as with SIGKILL.
struct Killed {};

/// The domain that a command names, together with the domain from which a move takes its cards.
struct PlannedDomains : DomainState {
    DomainState source;
};

class FakeServer {
public:
    using Planner = std::function<Plan(const World&, const PlannedDomains&)>;

    FakeServer() {
        source.state.name = "old";
        source.state.uuid = "theirs";
        host.host.devices.at(at("c2:00")).iommu_group = 51; // The network card can then be attached with any GPU.
    }

    [[nodiscard]] Path state_dir() const { return host.root() / "state"; }

    [[nodiscard]] World observe() const {
        World world = World::with_no_records(host.host);
        world.bindings = load_bindings(state_dir());
        world.boot_rules = read_boot_rules(host.root());
        world.hook_installed = is_hook_installed(host.root());
        add_claims(*world.claims, domain.state);
        add_claims(*world.claims, source.state);
        world.share_records = load_share_records(state_dir());
        world.update_share_claims();
        world.host_cards = std::vector{shareable_card("01:00"), shareable_card("81:00")};
        world.share_service = host.share_service();
        world.share_unit = host.runs_share_service ? ShareUnit::enabled : ShareUnit::disabled;
        return world;
    }

    /// Runs one command, and returns its warnings.
    Findings run(const Planner& planner) { return run_on(domain, planner); }
    Findings run_on(FakeDomain& named, const Planner& planner) {
        const World world = observe();
        const PlannedDomains planned_on{named.state, source.state};
        const Plan plan = planner(world, planned_on);
        refuse_on_errors(plan.findings);
        const bool is_move = &named != &source && find_edit_of(plan, source.name());
        StepContext context{host, &named, std::chrono::milliseconds(1)};
        context.source = is_move ? &source : nullptr;
        execute(plan, make_journal(world, plan, &planned_on, "test:///", is_move ? &planned_on.source : nullptr),
                *world.bindings, state_dir(), context);
        return context.warnings;
    }

    /// Does what the next command does first. Returns nothing if the killed command has left no journal.
    std::optional<RecoveryPlan> recover() {
        const auto journal = load_journal(state_dir());
        if (!journal) {
            return std::nullopt;
        }
        const World world = observe();
        const FakeDomain& target = journal->target && journal->target->uuid == source.state.uuid ? source : domain;
        RecoveryPlan recovery = plan_recovery(world, *journal, target.state.stored_xml, &source.state);
        apply_recovery(recovery, world, state_dir(), host, usual_journal_name, &source);
        return recovery;
    }

    /// Returns everything that a command can change, except the running guest and the hook, as text.
    [[nodiscard]] std::string describe_host() const {
        std::string text = domain.state.stored_xml + source.state.stored_xml;
        const World world = observe();
        for (const auto& [address, device] : host.host.devices) {
            const auto rule = world.boot_rules->find(address);
            text += fmt::format("{} on {}, override {}, persistence {}, rule {}", address.str(),
                                device.driver.value_or("nothing"), host.overrides.contains(address),
                                device.usage->persistence == Persistence::on,
                                rule != world.boot_rules->end() ? rule_name(rule->second) : "none");
            if (const auto entry = world.bindings->find(address); entry != world.bindings->end()) {
                const Binding& binding = entry->second;
                text += fmt::format(", bound from {}, persistence {}, pinned {}, pending {}",
                                    binding.host_driver.value_or("nothing"), binding.persistence, binding.pinned,
                                    binding.release_pending);
            }
            text += "\n";
        }
        for (const auto& [uuid, record] : *world.share_records) {
            text += fmt::format("share {} of {} on {} with {}\n", uuid, record.memory_bytes, record.gpus.front().str(),
                                record.file_bytes);
        }
        return text;
    }
    [[nodiscard]] std::string describe_guest() const {
        const auto describe = [](const FakeDomain& one) {
            return one.is_running() ? "running with " + join(Definition(one.live_xml()).host_addresses()) : "stopped";
        };
        return describe(domain) + "; the source is " + describe(source);
    }

    MomentHook moment = [](const std::string& /*name*/) {};
    FakeHost host{moment};
    FakeDomain domain{host, moment};
    FakeDomain source{host, moment};
};

FakeServer::Planner attach_card(const char* gpu, const AttachOptions& options = {}) {
    return [=](const World& world, const DomainState& domain) {
        return attach_plan(world, named({gpu}), domain, options);
    };
}

FakeServer::Planner detach_all(ApplyTime when = ApplyTime::next_start) {
    return [=](const World& world, const DomainState& domain) { return plan_detach(world, domain, {}, when); };
}

FakeServer::Planner bind_card(const char* gpu, BindTime time) {
    return [=](const World& world, const DomainState& /*domain*/) {
        return plan_bind(world, select(world.host, named({gpu})), time);
    };
}

FakeServer::Planner unbind_card(const char* gpu) {
    return [=](const World& world, const DomainState& /*domain*/) {
        return plan_unbind(world, select(world.host, named({gpu})));
    };
}

FakeServer::Planner attach_devices(const Selectors& selectors, const AttachOptions& options = {}) {
    return
        [=](const World& world, const DomainState& domain) { return attach_plan(world, selectors, domain, options); };
}

FakeServer::Planner move_to_domain(const Strings& gpus, const AttachOptions& options = {}) {
    return [=](const World& world, const PlannedDomains& domains) {
        const Selection selection = select(world.host, named(gpus));
        return plan_move(world, domains.source, domains, selection,
                         with_settings_of_cards(options, &domains.source, domains, selection));
    };
}

FakeServer::Planner share_card(const char* gpu, std::uint64_t gibibytes, bool start = false) {
    return [=](const World& world, const DomainState& domain) {
        return plan_share(world, domain, {.gpus = {at(gpu)}, .memory_bytes = gibibytes * one_gib, .start = start}).plan;
    };
}

FakeServer::Planner end_share(ApplyTime when = ApplyTime::next_start) {
    return [=](const World& world, const DomainState& domain) { return plan_unshare(world, domain, when); };
}

struct Scenario {
    std::string name;
    FakeServer::Planner command;
    /// A command that has run before, if any.
    FakeServer::Planner earlier = {};
    /// True if the guests of both domains run.
    bool guest_runs = false;
    /// A command that has given cards to the source of a move, if any.
    FakeServer::Planner earlier_on_source = {};

    void set_up(FakeServer& server) const {
        if (name.starts_with("share")) {
            server.domain.state = domain_for_sharing();
        }
        if (guest_runs) {
            server.domain.start();
            server.source.start();
        }
        if (earlier_on_source) {
            server.run_on(server.source, earlier_on_source);
        }
        if (earlier) {
            server.run(earlier);
        }
    }
};

/// In configs/host.json, 81:00.0 is in persistence mode, and 01:00.0 has an audio function.
std::vector<Scenario> scenarios() {
    const AttachOptions live{.when = ApplyTime::live};
    return {{"attach", attach_card("01:00")},
            {"attach --start", attach_card("81:00", {.start = true})},
            {"attach --live", attach_card("81:00", live), {}, true},
            {"attach --bind on-start, of a bound card", attach_card("81:00", {.guard = Guard{}}), attach_card("81:00")},
            {"detach", detach_all(), attach_card("01:00")},
            {"detach --live", detach_all(ApplyTime::live), attach_card("81:00", live), true},
            {"share", share_card("81:00", 4)},
            {"share --start", share_card("81:00", 4, true)},
            {"share, with a new limit for a running guest", share_card("81:00", 8), share_card("81:00", 4, true)},
            {"share, on another card", share_card("01:00", 4), share_card("81:00", 4)},
            {"share, ended by detach", end_share(), share_card("81:00", 4)},
            {"bind", bind_card("81:00", BindTime::now)},
            {"bind --next-boot", bind_card("01:00", BindTime::next_boot)},
            {"unbind", unbind_card("81:00"), bind_card("81:00", BindTime::now)},
            {"move", move_to_domain({"01:00"}), {}, false, attach_card("01:00")},
            {"move --start, with a free card",
             move_to_domain({"01:00", "81:00"}, {.start = true}),
             {},
             false,
             attach_card("01:00")},
            {"move --live", move_to_domain({"81:00"}, live), {}, true, attach_card("81:00", live)},
            {"move, which gives a companion back",
             move_to_domain({"81:00"}),
             {},
             false,
             attach_devices(named({"81:00"}, {"c2:00"}))},
            {"move of a shared card", move_to_domain({"81:00"}), attach_card("81:00", {.shared = true}), false,
             attach_card("81:00")}};
}

/// What a scenario does when nothing goes wrong.
struct UndisturbedRun {
    explicit UndisturbedRun(const Scenario& scenario) {
        FakeServer server;
        scenario.set_up(server);
        host_before = server.describe_host();
        guest_before = server.describe_guest();
        server.moment = [&](const std::string& name) { moments.push_back(name); };
        server.run(scenario.command);
        host_after = server.describe_host();
        guest_after = server.describe_guest();
        REQUIRE(host_after != host_before);
        REQUIRE_FALSE(load_journal(server.state_dir()));
    }

    std::string host_before;
    std::string guest_before;
    std::string host_after;
    std::string guest_after;
    Strings moments;
};

/// Returns a hook that throws `exception` at one moment, counted from 0, and at no other.
template <typename Exception>
MomentHook throw_at(std::size_t moment, Exception exception) {
    return [=, count = std::size_t{0}](const std::string& /*name*/) mutable {
        if (count++ == moment) {
            throw Exception(exception); // NOLINT(hicpp-exception-baseclass): Killed must not be a std::exception
        }
    };
}

Error injected_failure() {
    return {codes::system_error, "the test made this fail", "", ""};
}

template <typename Action>
Exit exit_of(Action action) {
    try {
        action();
    } catch (const Error& error) {
        return error.exit();
    }
    return Exit{};
}

// These handlers each lack one part, so a step with such a handler would not compile.
struct Performs {
    static constexpr StepTraits traits{StepPhase::prepare};
    static void perform(const step::Start& /*step*/, StepContext& /*context*/) {}
};
struct Undoes {
    static void undo(const step::Start& /*step*/, StepContext& /*context*/) {}
};
struct KnowsIfDone {
    static bool is_done(const JournalStep& /*step*/, const RecoveryFacts& /*facts*/) { return false; }
};
struct Recovers {
    static void recover(const JournalStep& /*step*/, RecoveryWork& /*work*/) {}
};
template <typename... Parts>
struct HandlerWith : Parts... {};
struct KindWithoutHandler {};

static_assert(HandlesStep<HandlerWith<Performs, Undoes, KnowsIfDone, Recovers>, step::Start>);
static_assert(!HandlesStep<HandlerWith<Undoes, KnowsIfDone, Recovers>, step::Start>);
static_assert(!HandlesStep<HandlerWith<Performs, KnowsIfDone, Recovers>, step::Start>);
static_assert(!HandlesStep<HandlerWith<Performs, Undoes, Recovers>, step::Start>);
static_assert(!HandlesStep<HandlerWith<Performs, Undoes, KnowsIfDone>, step::Start>);
static_assert(!CompleteStep<KindWithoutHandler>);

} // namespace

TEST_CASE("the scenarios run every kind of step") {
    Strings moments;
    for (const Scenario& scenario : scenarios()) {
        const Strings own = UndisturbedRun(scenario).moments;
        moments.insert(moments.end(), own.begin(), own.end());
    }
    for (const std::string_view name : step_names()) {
        CAPTURE(name);
        CHECK(has(moments, "after step " + std::string(name)));
    }
}

TEST_CASE("a command that fails at any moment undoes every step") {
    for (const Scenario& scenario : scenarios()) {
        const UndisturbedRun undisturbed(scenario);
        for (std::size_t moment = 0; moment < undisturbed.moments.size(); ++moment) {
            const std::string& name = undisturbed.moments[moment];
            // Nothing can fail after a start, and a failure to turn persistence mode on is only a warning.
            if (name == "after step start" || name.ends_with("persistence on")) {
                continue;
            }
            CAPTURE(scenario.name, moment, name);
            FakeServer server;
            scenario.set_up(server);
            server.moment = throw_at(moment, injected_failure());
            const Exit exit = exit_of([&] { server.run(scenario.command); });
            // If the card has left the guest, an error in libvirt's reply to the unplug does not matter.
            const bool succeeds = name == "after unplug";
            CHECK(exit == (succeeds ? Exit{} : Exit::rolled_back));
            CHECK(server.describe_host() == (succeeds ? undisturbed.host_after : undisturbed.host_before));
            CHECK(server.describe_guest() == (succeeds ? undisturbed.guest_after : undisturbed.guest_before));
            CHECK_FALSE(has_hook(server.host.root()));
            CHECK_FALSE(load_journal(server.state_dir()));
        }
    }
}

TEST_CASE("after a kill at any moment, recovery leaves the host wholly as before or wholly as after") {
    for (const Scenario& scenario : scenarios()) {
        const UndisturbedRun undisturbed(scenario);
        std::set<bool> directions;
        for (std::size_t moment = 0; moment < undisturbed.moments.size(); ++moment) {
            CAPTURE(scenario.name, moment, undisturbed.moments[moment]);
            FakeServer server;
            scenario.set_up(server);
            server.moment = throw_at(moment, Killed{});
            CHECK_THROWS_AS(server.run(scenario.command), Killed);

            const RecoveryPlan recovery = server.recover().value();
            directions.insert(recovery.finishes);
            CHECK(recovery.plan.findings.empty());
            CHECK(server.describe_host() == (recovery.finishes ? undisturbed.host_after : undisturbed.host_before));
            // Recovery never changes a running guest, so it must say when the guest differs.
            const std::string& guest = recovery.finishes ? undisturbed.guest_after : undisturbed.guest_before;
            CHECK((server.describe_guest() == guest || recovery.work.leaves_guest_to_user));
            CHECK_FALSE(load_journal(server.state_dir()));
        }
        // An unbind has no step before its turning point, so it is always finished.
        CAPTURE(scenario.name);
        CHECK(directions == (scenario.name == "unbind" ? std::set{true} : std::set{false, true}));
    }
}

TEST_CASE("a recovery that is killed is recovered too") {
    for (const Scenario& scenario : scenarios()) {
        const UndisturbedRun undisturbed(scenario);
        for (std::size_t second_kill = 0; second_kill < 6; ++second_kill) {
            CAPTURE(scenario.name, second_kill);
            FakeServer server;
            scenario.set_up(server);
            server.moment = throw_at(undisturbed.moments.size() / 2, Killed{});
            CHECK_THROWS_AS(server.run(scenario.command), Killed);
            server.moment = throw_at(second_kill, Killed{});
            try {
                server.recover();
            } catch (const Killed&) {
                REQUIRE(server.recover());
            }
            CHECK(has(Strings{undisturbed.host_before, undisturbed.host_after}, server.describe_host()));
        }
    }
}

TEST_CASE("the recovery of a killed detach --live leaves a running guest its share, and says so") {
    FakeServer server;
    server.domain.state = domain_for_sharing();
    server.run(share_card("81:00", 4, true));
    server.moment = [](const std::string& name) {
        if (name == "after step define") {
            throw_at(0, Killed{})(name);
        }
    };
    CHECK_THROWS_AS(server.run(end_share(ApplyTime::live)), Killed);
    CHECK(server.recover().value().work.leaves_guest_to_user);
    CHECK(server.observe().claims->is_shared(at("81:00")));
    server.run(end_share(ApplyTime::live));
    CHECK_FALSE(server.observe().claims->is_shared(at("81:00")));
}

TEST_CASE("a guest that starts during a change of its share keeps that share") {
    for (const FakeServer::Planner& command : {end_share(), share_card("01:00", 4)}) {
        FakeServer server;
        server.domain.state = domain_for_sharing();
        server.run(share_card("81:00", 4));
        const std::string before = server.describe_host();
        server.moment = [&](const std::string& name) {
            if (name == "before define" && !server.domain.is_running()) {
                server.domain.boot();
            }
        };
        CHECK(thrown_by([&] { return server.run(command); }).code == codes::domain_changed);
        CHECK(server.describe_host() == before);
    }
}

TEST_CASE("a moved card is on VFIO, with its boot rule and in some definition, at every moment") {
    FakeServer server;
    const PciAddress gpu = at("81:00");
    server.run_on(server.source, attach_card("81:00"));
    const Bindings bindings = load_bindings(server.state_dir());
    server.moment = [&](const std::string& name) {
        CAPTURE(name);
        const World world = server.observe();
        CHECK((world.host.at(gpu).on_vfio() && world.boot_rules->contains(gpu) && world.claims->any_on(gpu)));
    };
    server.run(move_to_domain({"81:00"}));
    CHECK(Definition(server.domain.stored_xml()).host_addresses() == std::vector{gpu});
    CHECK(server.source.stored_xml() == domain_xml("", "pc"));
    CHECK(load_bindings(server.state_dir()) == bindings);
}

TEST_CASE("a move never leaves two running guests that count on one card") {
    FakeServer server;
    server.source.start();
    server.run_on(server.source, attach_card("81:00", {.when = ApplyTime::live}));
    CHECK(thrown_by([&] { return server.run(move_to_domain({"81:00"}, {.start = true})); }).code == codes::gpu_taken);
    SECTION("a running target needs --live") {
        server.domain.start();
        CHECK(thrown_by([&] { return server.run(move_to_domain({"81:00"})); }).code == codes::gpu_taken);
        server.run(move_to_domain({"81:00"}, {.when = ApplyTime::live}));
        CHECK(server.describe_guest() == "running with 0000:81:00.0; the source is running with ");
    }
    SECTION("a stopped target gets the card at once, and the source's guest keeps it") {
        CHECK(server.run(move_to_domain({"81:00"})).empty());
        CHECK(server.describe_guest() == "stopped; the source is running with 0000:81:00.0");
        const World world = server.observe();
        const auto repeat = [&](const AttachOptions& options) {
            return steps_of(move_to_domain({"81:00"}, options)(world, {server.domain.state, server.source.state}));
        };
        CHECK(repeat({}).empty());
        CHECK(repeat({.start = true, .when = ApplyTime::live}) == Strings{"unplug 0000:81:00.0", "start"});
    }
}

TEST_CASE("a recovery that cannot edit the source of a move says so, and the repeated move ends it") {
    FakeServer server;
    server.run_on(server.source, attach_card("01:00"));
    server.moment = [](const std::string& name) {
        if (name == "after step define") {
            throw_at(0, Killed{})(name);
        }
    };
    CHECK_THROWS_AS(server.run(move_to_domain({"01:00"})), Killed);
    server.moment = throw_at(0, Error(codes::libvirt_unreachable, "libvirt is down", "", ""));
    CHECK(thrown_by([&] { return server.recover(); }).code == codes::libvirt_unreachable);
    server.moment = throw_at(0, injected_failure());
    CHECK(server.recover().value().leaves_source_to_user);
    server.run(move_to_domain({"01:00"}));
    CHECK(Definition(server.source.stored_xml()).hostdevs().empty());
}

TEST_CASE("an undo that fails leaves the journal, and recovery does the rest") {
    FakeServer server;
    const std::string before = server.describe_host();
    server.moment = [](const std::string& name) {
        if (name == "before define" || name == "before release") {
            throw injected_failure();
        }
    };
    CHECK(exit_of([&] { server.run(attach_card("81:00")); }) == Exit::not_rolled_back);
    CHECK(server.host.driver(at("81:00")) == "vfio-pci");

    SECTION("once the card can be released") {
        server.moment = [](const std::string& /*name*/) {};
        CHECK_FALSE(server.recover().value().finishes);
        CHECK(server.describe_host() == before);
    }
    SECTION("a card that still cannot be released becomes release pending") {
        CHECK(codes_of(server.recover().value().plan.findings) == Strings{"system-error?"});
        CHECK(load_bindings(server.state_dir()).at(at("81:00")).release_pending);
        CHECK_FALSE(load_journal(server.state_dir()));
    }
}

TEST_CASE("a process that opens a card after the plan was made stops the unbind") {
    FakeServer server;
    const std::string before = server.describe_host();
    server.moment = [&](const std::string& name) {
        if (name == "after step bind") {
            server.host.host.devices.at(at("01:00.1")).usage->holders = {{5, "pipewire"}};
        }
    };
    CHECK(thrown_by([&] { return server.run(attach_card("01:00")); }).code == codes::device_in_use);
    CHECK(server.describe_host() == before);
}

TEST_CASE("an unbind that hangs undoes the rest, and recover restores the card once the unbind has ended") {
    FakeServer server;
    const std::string before = server.describe_host();
    const PciAddress hung = at("81:00");
    server.host.hanging = hung;
    const auto attach_both = [](const World& world, const DomainState& domain) {
        return attach_plan(world, named({"01:00", "81:00"}), domain);
    };
    CHECK(exit_of([&] { server.run(attach_both); }) == Exit::not_rolled_back);
    CHECK(server.host.driver(at("01:00.1")) == "snd_hda_intel");
    CHECK_FALSE(load_journal(server.state_dir()));
    CHECK(thrown_by([&] { return server.run(attach_card("81:00")); }).code == codes::unbind_stuck);
    server.run(attach_card("01:00"));
    server.run(detach_all());

    const auto recover = [](const World& world, const DomainState& /*domain*/) {
        return plan_recover(world, functions_to_recover(world, false));
    };
    server.run(recover);
    CHECK(load_bindings(server.state_dir()).at(hung).release_pending);
    server.host.host.devices.at(hung).unbind_hangs = false;
    server.run(recover);
    CHECK(server.describe_host() == before);
}

TEST_CASE("the host's lock is free only while a step waits for the guest") {
    for (const Scenario& scenario : scenarios()) {
        FakeServer server;
        scenario.set_up(server);
        server.moment = [&](const std::string& name) {
            CAPTURE(scenario.name, name);
            const bool waits = !name.starts_with("after step") && (name.ends_with("start") || name.ends_with("plug"));
            CHECK(server.host.has_lock == !waits);
        };
        server.run(scenario.command);
        CHECK(server.host.has_lock);
    }
}

TEST_CASE("what another command stores during a start outlasts the undo or the recovery of that start") {
    FakeServer server;
    const Binding theirs{server.host.host.at(at("01:00.0")).identity(), "nouveau", false, true};
    const bool is_killed = GENERATE(false, true);
    server.moment = [&](const std::string& name) {
        if (name == "before start") {
            Bindings bindings = load_bindings(server.state_dir());
            bindings[theirs.device.address] = theirs;
            store_bindings(server.state_dir(), bindings);
            is_killed ? throw_at(0, Killed{})(name) : throw_at(0, injected_failure())(name);
        }
    };
    CHECK_THROWS(server.run(attach_card("81:00", {.start = true})));
    CHECK(server.recover().has_value() == is_killed);
    const Bindings bindings = load_bindings(server.state_dir());
    CHECK(bindings.at(theirs.device.address) == theirs);
    CHECK(bindings.contains(at("81:00")) == is_killed);
}

TEST_CASE("a rule that cannot be written fails an attach, unless its guest need not start after a reboot") {
    FakeServer server;
    const std::string before = server.describe_host();
    std::filesystem::remove_all(server.host.root() / "etc/udev");
    CHECK(thrown_by([&] { return server.run(attach_card("81:00")); }).code == codes::not_persistent);
    CHECK(server.describe_host() == before);
    CHECK(codes_of(server.run(attach_card("81:00", {.must_survive_reboot = false}))) == Strings{"not-persistent?"});
}

TEST_CASE("the rule and the hook of an earlier release are brought up to date once") {
    FakeServer server;
    server.run(attach_card("81:00"));
    install_hook(server.host.root());
    CHECK_FALSE(update_boot_files(server.host));
    const Path rule = server.host.root() / "etc/udev/rules.d" / rule_name(server.host.host.at(at("81:00")));
    const auto current = read_file(rule);
    replace_file(rule, "# an older rule\n", 0644);
    replace_file(server.host.root() / "etc/libvirt/hooks/qemu.d/zz-gpuvm", "#!/bin/sh\n", 0755);
    CHECK(update_boot_files(server.host));
    CHECK(read_file(rule) == current);
    CHECK(is_hook_installed(server.host.root()));
    CHECK_FALSE(update_boot_files(server.host));
}

TEST_CASE("a guest that keeps its card refuses detach --live, and nothing changes") {
    FakeServer server;
    server.domain.start();
    server.run(attach_card("81:00", {.when = ApplyTime::live}));
    const std::string before = server.describe_host();
    server.domain.ignores_unplug = true;
    CHECK(exit_of([&] { server.run(detach_all(ApplyTime::live)); }) == codes::unplug_refused.exit);
    CHECK(server.describe_host() == before);
}

TEST_CASE("the undo of a boot rule restores the rule of the device that had the address before") {
    FakeServer server;
    const PciIdentity earlier{at("81:00"), {0x10de, 0x2330}, {0x030200}};
    write_boot_rule(earlier, "vfio-pci", server.host.root());
    server.moment = [](const std::string& name) {
        if (name == "before define") {
            throw injected_failure();
        }
    };
    CHECK(exit_of([&] { server.run(attach_card("81:00")); }) == Exit::rolled_back);
    CHECK(read_boot_rules(server.host.root()) == BootRules{{earlier.address, earlier}});
}

TEST_CASE("the undo of install-hook keeps a hook that was there before") {
    FakeServer server;
    install_hook(server.host.root());
    server.moment = [](const std::string& name) {
        if (name == "before define") {
            throw injected_failure();
        }
    };
    CHECK(exit_of([&] { server.run(attach_card("81:00", {.guard = Guard{}})); }) == Exit::rolled_back);
    CHECK(is_hook_installed(server.host.root()));
}

TEST_CASE("a failure to restore persistence mode is only a warning") {
    FakeServer server;
    server.run(attach_card("81:00"));
    server.moment = [](const std::string& name) {
        if (name == "before persistence on") {
            throw injected_failure();
        }
    };
    CHECK(codes_of(server.run(detach_all())) == Strings{"driver-not-back?"});
    CHECK(server.host.driver(at("81:00")) == "nvidia");
}

TEST_CASE("the systemd journal gets the devices of a step on the domain") {
    FakeServer server;
    server.run(attach_card("01:00", {.start = true}));
    for (const char* action : {"define", "start"}) {
        CHECK(server.host.logged_devices.at(action) == std::vector{at("01:00.0"), at("01:00.1")});
    }
}

} // namespace gpuvm::test
