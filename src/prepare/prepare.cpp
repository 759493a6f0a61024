#include "gpuvm/prepare/prepare.hpp"

#include "gpuvm/base/audit.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/base/watchdog.hpp"
#include "gpuvm/guest/script.hpp"

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

constexpr std::string_view print_boot = "echo \"gpuvm:boot $(cat /proc/sys/kernel/random/boot_id)\"\n";
constexpr const char* ask_for_reboot =
    R"sh(PATH=$PATH:/usr/sbin:/sbin; if [ "$(id -u)" = 0 ]; then reboot; else sudo -n reboot; fi)sh";
constexpr std::size_t longest_line = 4096;
constexpr std::size_t most_remarks = 200;

/// What one login has said. Any other line is the chatter of the package manager.
struct Remarks {
    std::string boot;
    std::vector<std::string> steps;
    std::optional<std::string> driver;
    std::optional<std::string> reboot;
    std::vector<Finding> findings;
    bool is_done = false;
    std::string last_error;

    void take(std::string_view line) {
        const std::string_view word = line.substr(0, line.find_first_of(" \t"));
        const std::string rest(trim(line.substr(word.size())));
        if (word == "gpuvm:step" && steps.size() < most_remarks) {
            log::progress("{}", steps.emplace_back(rest));
        } else if ((word == "gpuvm:warning" || word == "gpuvm:error") && findings.size() < most_remarks) {
            findings.push_back(finding_of(rest, word == "gpuvm:error" ? Severity::error : Severity::warning));
        } else if (word == "gpuvm:boot") {
            boot = rest;
        } else if (word == "gpuvm:driver") {
            driver = rest;
        } else if (word == "gpuvm:reboot") {
            reboot = rest;
        } else if (word == "gpuvm:done") {
            is_done = true;
        } else {
            log::debug("guest: {}", line);
        }
    }

    static Finding finding_of(std::string_view text, Severity severity) {
        constexpr std::array known{codes::guest_unsupported, codes::needs_root, codes::secure_boot,
                                   codes::driver_missing};
        std::vector<std::string_view> fields = split(text, '\t');
        fields.resize(4);
        const auto* code = std::ranges::find(known, fields[0], &Code::name);
        return {code != known.end() ? *code : codes::prepare_failed, std::string(fields[1]), std::string(fields[2]),
                std::string(fields[3]), severity};
    }
};

void take_lines(std::string& text, const std::function<void(std::string_view)>& take) {
    const std::size_t end = text.size() > longest_line && !contains(text, "\n") ? text.size() : text.rfind('\n');
    if (end != std::string::npos) {
        for (const std::string_view line : split(std::string_view(text).substr(0, end), '\n')) {
            take(line.substr(0, longest_line));
        }
        text.erase(0, end + 1);
    }
}

class Preparer {
public:
    Preparer(const virt::Domain& domain, VisitOptions visit, Preparation& report)
        : domain_(domain), visit_(std::move(visit)), report_(report) {}

    /// Returns what the script said.
    Remarks install() {
        Remarks remarks = run(report_.recipe.script());
        report_.steps.insert(report_.steps.end(), remarks.steps.begin(), remarks.steps.end());
        for (const std::string& step : remarks.steps) {
            audit({"prepare", fmt::format("in domain '{}', {}", report_.domain, step), {}, report_.domain});
        }
        report_.driver = remarks.driver;
        refuse_on_errors(remarks.findings);
        if (!remarks.is_done) {
            throw Error(codes::prepare_failed, "the guest's script did not finish", remarks.last_error,
                        "run the command again with -v, which shows the guest's output");
        }
        return remarks;
    }

    /// The old system may answer for a while yet, so this waits for another boot ID.
    void reboot(const Remarks& before) {
        log::progress("reboot: {}", before.reboot.value_or(""));
        const auto deadline = Clock::now() + visit_.boot_timeout;
        for (bool asks = true;; asks = false) {
            const Remarks now = run(asks ? ask_for_reboot : ":");
            if (!now.boot.empty() && now.boot != before.boot) {
                break;
            }
            if (Clock::now() > deadline) {
                throw Error(codes::guest_unreachable, "the guest did not reboot", "",
                            "reboot it, and run the command again");
            }
            pause_for(std::chrono::seconds(1));
        }
        report_.rebooted = true;
        report_.steps.emplace_back("reboot the guest");
    }

private:
    Remarks run(const std::string& text) {
        Remarks remarks;
        const auto errand = [&](const Program& shell, Duration answer_within) {
            RemoteScript script(shell, std::string(print_boot) + text);
            Session session = script.begin(answer_within);
            for (bool goes_on = session.stage != Session::Stage::connecting; goes_on;) {
                goes_on = script.pump();
                take_lines(script.output(), [&](std::string_view line) { remarks.take(line); });
                take_lines(script.errors(), [&](std::string_view line) {
                    log::debug("guest: {}", line);
                    remarks.last_error = line;
                });
            }
            return session;
        };
        for (const Finding& warning : visit_domain(domain_, visit_, errand).warnings) {
            if (!has(report_.findings, warning)) {
                report_.findings.push_back(warning);
            }
        }
        visit_.reset_host_key = false;
        return remarks;
    }

    const virt::Domain& domain_;
    VisitOptions visit_;
    Preparation& report_;
};

std::vector<PciIdentity> devices_of(const Host& host, const Definition& definition, const Selectors& selectors) {
    const std::vector<PciAddress> present = definition.host_addresses();
    std::vector<PciIdentity> devices;
    for (const PciAddress address : select(host, selectors, present).together_with(present)) {
        if (const PciDevice* device = host.find(address)) {
            devices.push_back(*device);
        }
    }
    return devices;
}

} // namespace

Preparation prepare(const Sources& sources, const PrepareRequest& request, const VisitOptions& visit) {
    const virt::Connection connection(sources.uri, virt::Access::read_write);
    const virt::Domain domain = connection.find(request.domain);
    const Definition definition(domain.stored_xml_without_secrets());
    if (definition.is_windows()) {
        throw Error(codes::guest_unsupported, fmt::format("domain '{}' is a Windows guest", domain.name()),
                    "prepare needs Linux", "install NVIDIA's driver there with its own installer");
    }
    const std::vector<PciIdentity> devices = devices_of(observe_devices(sources), definition, request.selectors);
    if (std::ranges::none_of(devices, &PciIdentity::is_nvidia_gpu)) {
        throw Error(codes::usage, fmt::format("domain '{}' has no NVIDIA GPU", domain.name()),
                    "the driver's branch and module depend on the cards",
                    "attach them first, or name with --gpu those that it will get");
    }
    Preparation report{domain.name(), recipe_for(devices), request.dry_run || sources.host_file};
    report.recipe.toolkit = request.toolkit;
    report.recipe.repository = request.repository;
    if (report.dry_run) {
        return report;
    }

    Preparer preparer(domain, visit, report);
    Remarks remarks = preparer.install();
    if (remarks.reboot && request.may_reboot) {
        preparer.reboot(remarks);
        remarks = preparer.install();
    }
    report.findings.insert(report.findings.end(), remarks.findings.begin(), remarks.findings.end());
    report.pending_reboot = remarks.reboot.has_value();
    if (remarks.reboot) {
        report.findings.push_back(as_warning({codes::reboot_needed, "the guest needs a reboot", *remarks.reboot,
                                              "reboot it, and run the command again"}));
    }
    return report;
}

} // namespace gpuvm
