#include "gpuvm/engine/doctor.hpp"

#include "engine/observe/boot_checks.hpp"
#include "engine/recovery.hpp"
#include "engine/store/state.hpp"
#include "gpuvm/engine/observe/inventory.hpp"
#include "gpuvm/plan/doctor.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

/// A record that cannot be read stops every changing command, and so is an error here.
Findings check_stored(const Sources& sources, World& world, bool lock_is_held) {
    Findings findings;
    try {
        observe_records(sources, world);
        if (sources.host_file || !sources.state_dir) {
            return findings;
        }
        if (!world.boot_rules.empty() || has_had_boot_rules(*sources.state_dir)) {
            findings = check_boot(world.boot_rules, world.bindings, {*sources.state_dir});
        }
        if (const auto journal = lock_is_held ? std::nullopt : load_journal(*sources.state_dir)) {
            findings.push_back(unsettled(*journal));
        }
    } catch (const Error& error) {
        findings.push_back(error.finding().code == codes::system_error ? as_warning(error.finding()) : error.finding());
    }
    return findings;
}

} // namespace

bool DoctorReport::passed() const {
    return std::none_of(findings.begin(), findings.end(),
                        [](const Finding& finding) { return finding.severity == Severity::error; });
}

DoctorReport doctor(const Sources& sources, const DoctorRequest& request) {
    virt::require_local(sources.uri);
    const LockState lock = sources.host_file ? LockState() : look_at_lock();
    if (lock.stuck) {
        return {.findings = {*lock.stuck, as_warning({codes::unchecked, "could not check anything else",
                                                      "asking libvirt or the driver would hang too",
                                                      "run doctor again afterwards"})}};
    }
    DoctorReport checkup;
    DoctorScope question{.domain = {}, .selection = {}, .shared = request.shared, .all_vendors = request.all_vendors};
    Inventory inventory;
    if (request.domain) {
        const virt::Connection connection(sources.uri, virt::Access::read_only);
        question.domain = observe_domain(connection.find(*request.domain), virt::Access::read_only);
        checkup.domain = question.domain->name;
        inventory.world = {observe_host(sources), observe_claims(connection)};
        inventory.world.hypervisor = observe_hypervisor(connection);
        inventory.world.is_session = connection.is_to_session_daemon();
    } else {
        Sources without_state = sources;
        without_state.state_dir.reset();
        inventory = take_inventory(without_state, Owners::if_known);
        question.owners_known = inventory.owners_known;
    }
    World& world = inventory.world;
    checkup.findings = check_stored(sources, world, lock.held);
    append(checkup.findings, inventory.findings);

    const auto present =
        question.domain ? Definition(question.domain->stored_xml).host_addresses() : std::vector<PciAddress>();
    question.selection = select(world.host, request.selectors, present);
    const std::vector<PciAddress> functions = functions_to_examine(world, question);
    UsageReader usage;
    observe_usage(sources, world.host, functions, usage);
    observe_condition(sources, world.host, functions);
    if (question.domain) {
        observe_layout(sources, world.host, functions);
    }
    observe_platform(sources, world.host);
    append(checkup.findings, examine(world, question));
    apply_force(checkup.findings, request.forced);

    std::copy_if(functions.begin(), functions.end(), std::back_inserter(checkup.gpus),
                 [&](PciAddress address) { return world.host.at(address).pci_class.is_display(); });
    checkup.host = std::move(world.host);
    return checkup;
}

} // namespace gpuvm
