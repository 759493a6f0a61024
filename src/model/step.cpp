#include "gpuvm/model/step.hpp"

#include "gpuvm/base/text.hpp"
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
    if (replaced && replaced->gpus.front() == record.gpus.front() && replaced->memory_bytes != record.memory_bytes) {
        return report_on_device(name, record.gpus.front(), {"change", "changed"},
                                fmt::format("the limit of domain '{}' on {} from {} to {}", record.domain,
                                            record.gpus.front().str(), format_bytes(replaced->memory_bytes),
                                            format_bytes(record.memory_bytes)));
    }
    return report_on_device(name, record.gpus.front(), {"reserve", "reserved"},
                            fmt::format("{} of {} for domain '{}'", format_bytes(record.memory_bytes),
                                        record.gpus.front().str(), record.domain));
}

StepReport step::EnableShareService::report() const {
    const Verb verb = starts ? Verb{"enable and start", "enabled and started"} : Verb{"enable", "enabled"};
    return report_on_domain(name, {}, verb, sharing::service_unit);
}

StepReport step::AwaitShare::report() const {
    return report_on_device(name, record.gpus.front(), {"wait", "waited"}, "for the share service to serve the share");
}

StepReport step::RemoveShare::report() const {
    return report_on_device(name, record.gpus.front(), {"free", "freed"},
                            fmt::format("the {} that domain '{}' had of {}", format_bytes(record.memory_bytes),
                                        record.domain, record.gpus.front().str()));
}

StepReport step::Define::report() const {
    if (edit.share && edit.share->share) {
        const DomainShare& share = *edit.share->share;
        return report_on_domain(name, {share.gpu}, {"write", "wrote"},
                                fmt::format("a share of {} of {} into domain '{}'", format_bytes(share.memory_bytes),
                                            share.gpu.str(), domain));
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
