#include "gpuvm/model/step.hpp"

#include "gpuvm/base/text.hpp"
#include "gpuvm/model/world.hpp"
#include "gpuvm/sharing/service_status.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

/// The two forms of the verb with which a step's sentence starts.
struct Verb {
    std::string present;
    std::string past;
};

StepReport report_on_device(std::string_view action, PciAddress device, const Verb& verb, const std::string& rest) {
    return {std::string(action), device, verb.present + " " + rest, verb.past + " " + rest, {device}};
}

StepReport report_on_domain(std::string_view action, const std::vector<PciAddress>& devices, const Verb& verb,
                            const std::string& rest) {
    return {std::string(action), std::nullopt, verb.present + " " + rest, verb.past + " " + rest, devices};
}

StepReport report_on_share(std::string_view action, const sharing::ShareRecord& record, const Verb& verb,
                           const std::string& rest) {
    StepReport report = report_on_domain(action, share_in(record).local_gpus(), verb, rest);
    if (report.affected_devices.size() == 1) {
        report.device = report.affected_devices.front();
    }
    return report;
}

std::string compute_text(std::optional<unsigned> percent) {
    return percent ? fmt::format("{}%", *percent) : "none";
}

/// Returns a phrase for each term that differs, apart from the size of the file, which the definition's step reports.
std::vector<std::string> changed_terms(const sharing::ShareRecord& before, const sharing::ShareRecord& after) {
    std::vector<std::string> changes;
    const auto compare = [&](bool differs, const char* term, const std::string& old, const std::string& now) {
        if (differs) {
            changes.push_back(fmt::format("{} from {} to {}", term, old, now));
        }
    };
    compare(before.gpus != after.gpus, "its cards", join(before.gpus, " and "), join(after.gpus, " and "));
    compare(before.memory_bytes != after.memory_bytes, "its limit", format_bytes(before.memory_bytes),
            format_bytes(after.memory_bytes));
    compare(before.compute_percent != after.compute_percent, "its own part of the time",
            compute_text(before.compute_percent), compute_text(after.compute_percent));
    if (before.mps != after.mps) {
        changes.push_back(fmt::format("MPS {} for the processes that start from now on", after.mps ? "on" : "off"));
    }
    return changes;
}

StepReport as_file_step(StepReport report) {
    report.changes_file = true;
    return report;
}

template <typename... Kinds>
std::vector<std::string_view> names_of_kinds(std::type_identity<std::variant<Kinds...>> /*variant*/) {
    return {Kinds::name...};
}

} // namespace

StepReport step::Unplug::report() const {
    return report_on_device(name, address, {"unplug", "unplugged"},
                            fmt::format("{} from the running domain '{}'", address.str(), domain));
}

StepReport step::PersistenceOff::report() const {
    return report_on_device(name, gpu.address, {"turn", "turned"}, "off persistence mode for " + gpu.label());
}

StepReport step::Bind::report() const {
    const std::string origin = device.driver ? " from " + *device.driver : "";
    return report_on_device(name, device.address, {"move", "moved"}, device.label() + origin + " to VFIO");
}

StepReport step::WriteBootRule::report() const {
    return as_file_step(report_on_device(name, device.address, {"add", "added"}, "a boot rule for " + device.label()));
}

StepReport step::InstallHook::report() {
    return as_file_step(report_on_domain(name, {}, {"install", "installed"},
                                         "the libvirt hook that checks the cards before the guest starts"));
}

StepReport step::WriteShare::report() const {
    if (const auto changes = changed_terms(replaced.value_or(record), record); !changes.empty()) {
        return report_on_share(name, record, {"change", "changed"},
                               fmt::format("the share of domain '{}': {}", sharer_name(record), join(changes, "; ")));
    }
    const std::string time =
        record.compute_percent ? fmt::format(", and {}% of the time,", *record.compute_percent) : "";
    return report_on_share(name, record, record.from.empty() ? Verb{"reserve", "reserved"} : Verb{"record", "recorded"},
                           fmt::format("{}{} for domain '{}'{}", describe_share(share_in(record)), time,
                                       sharer_name(record), record.mps ? ", under MPS" : ""));
}

StepReport step::EnableShareService::report() const {
    const Verb verb = starts ? Verb{"enable and start", "enabled and started"} : Verb{"enable", "enabled"};
    return report_on_domain(name, {}, verb, sharing::service_unit);
}

StepReport step::AwaitShare::report() const {
    return report_on_share(name, record, {"wait", "waited"}, "for the share service to serve the share");
}

StepReport step::RemoveShare::report() const {
    return report_on_share(
        name, record, record.from.empty() ? Verb{"free", "freed"} : Verb{"end", "ended"},
        fmt::format("the share of domain '{}', {}", sharer_name(record), describe_share(share_in(record))));
}

StepReport step::Define::report() const {
    if (edit.share && edit.share->share) {
        const DomainShare& share = *edit.share->share;
        return report_on_domain(name, share.local_gpus(), {"write", "wrote"},
                                fmt::format("a share of {} into domain '{}'", describe_share(share), domain));
    }
    if (edit.share) {
        return report_on_domain(name, {}, {"remove", "removed"}, fmt::format("the share from domain '{}'", domain));
    }
    if (purpose == Purpose::detach) {
        return report_on_domain(
            name, functions, {"remove", "removed"},
            fmt::format("{} from domain '{}'", functions.empty() ? "the spare ports" : join(functions), domain));
    }
    if (functions.empty()) {
        return report_on_domain(name, {}, {"change", "changed"}, fmt::format("the spare ports of domain '{}'", domain));
    }
    return report_on_domain(name, functions, {"add", "added"},
                            fmt::format("{} to domain '{}'", join(functions), domain));
}

StepReport step::RemoveBootRule::report() const {
    return as_file_step(
        report_on_device(name, rule.address, {"remove", "removed"}, "the boot rule for " + rule.address.str()));
}

StepReport step::Release::report() const {
    return report_on_device(name, device.address, {"give", "gave"},
                            fmt::format("{} back to {}", device.label(), host_driver.value_or("the host")));
}

StepReport step::PersistenceOn::report() const {
    return report_on_device(name, gpu.address, {"turn", "turned"}, "persistence mode back on for " + gpu.label());
}

StepReport step::Plug::report() const {
    const std::string outside =
        left_outside.empty() ? "" : "; " + join(left_outside) + " stays on VFIO, outside the guest";
    return report_on_device(name, device.address, {"plug", "plugged"},
                            fmt::format("{} into the running domain '{}'{}", device.label(), domain, outside));
}

StepReport step::Start::report() const {
    return report_on_domain(name, functions, {"start", "started"}, fmt::format("domain '{}'", domain));
}

StepReport report_step(const Step& step) {
    return std::visit([](const auto& kind) { return kind.report(); }, step);
}

std::vector<std::string_view> step_names() {
    return names_of_kinds(std::type_identity<Step>());
}

} // namespace gpuvm
