#include "gpuvm/prepare/prepare.hpp"

#include "gpuvm/base/audit.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/guest/ssh/script.hpp"
#include "prepare/remarks.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

constexpr std::string_view print_boot = "echo \"gpuvm:boot $(cat /proc/sys/kernel/random/boot_id)\"\n";
constexpr const char* ask_for_reboot =
    R"sh(PATH=$PATH:/usr/sbin:/sbin; if [ "$(id -u)" = 0 ]; then reboot; else sudo -n reboot; fi)sh";
constexpr std::size_t longest_line = 4096;
// One each for a new kernel, for nouveau and for an old module.
constexpr int most_reboots = 3;
// sshd may be in the middle of a restart.
constexpr int login_tries = 3;
constexpr Duration login_limit = std::chrono::seconds(30);

void take_lines(std::string& text, const std::function<void(std::string_view)>& take) {
    const std::size_t end = text.size() > longest_line && !contains(text, "\n") ? text.size() : text.rfind('\n');
    if (end != std::string::npos) {
        for (const std::string_view line : split(std::string_view(text).substr(0, end), '\n')) {
            take(line.substr(0, longest_line));
        }
        text.erase(0, end + 1);
    }
}

void listen(RemoteScript& script, Remarks& remarks) {
    for (bool goes_on = true; goes_on;) {
        goes_on = script.pump();
        take_lines(script.output(), [&](std::string_view line) { remarks.take(line); });
        take_lines(script.errors(), [&](std::string_view line) {
            log::debug("guest: {}", line);
            remarks.last_error = line;
        });
    }
}

/// Why a login on a connection of its own fails. Empty if it works.
std::optional<std::string> refusal_of_new_login(const Program& shell) {
    for (int tries = 1;; ++tries) {
        RemoteScript login(on_own_connection(shell), std::string(print_boot) + ":");
        const Session session = login.begin(login_limit);
        if (session.stage != Session::Stage::connecting) {
            Remarks ignored;
            listen(login, ignored);
            return std::nullopt;
        }
        if (tries == login_tries) {
            return std::string(last_line(session.errors));
        }
        pause_for(std::chrono::seconds(1));
    }
}

enum class Afterwards { leave, check_login };

class Preparer {
public:
    Preparer(const virt::Domain& domain, ConnectOptions visit, Preparation& report)
        : domain_(domain), visit_(std::move(visit)), report_(report) {}

    /// Returns what the script said.
    Remarks install() {
        Remarks remarks = run(report_.recipe.script(), Afterwards::check_login);
        report_.steps.insert(report_.steps.end(), remarks.steps.begin(), remarks.steps.end());
        for (const std::string& step : remarks.steps) {
            audit({"prepare", fmt::format("in domain '{}', {}", report_.domain, step), {}, report_.domain});
        }
        report_.driver = remarks.driver;
        refuse_on_errors(remarks.explained());
        if (!remarks.is_done) {
            throw Error(codes::prepare_failed, "the guest's script did not finish", remarks.last_error,
                        "run the command again with -v, which shows the guest's output");
        }
        append_new(report_.findings, remarks.findings);
        return remarks;
    }

    /// The old system may answer for a while yet, so this waits for another boot ID.
    void reboot(const Remarks& before) {
        log::progress("reboot: {}", before.reboot.value_or(""));
        const auto deadline = Clock::now() + visit_.boot_timeout;
        for (bool asks = true;; asks = false) {
            const Remarks now = run(asks ? ask_for_reboot : ":", Afterwards::leave);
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
    /// A package can break sshd for all later logins. Then the one that is still open is the last way to repair it.
    void check_login(const Program& shell, RemoteScript& open_login, Remarks& remarks) const {
        std::optional<std::string> refusal = refusal_of_new_login(shell);
        if (!refusal) {
            return;
        }
        Remarks repair;
        if (open_login.has_ended()) {
            open_login.follow_with(report_.recipe.repair_script());
            listen(open_login, repair);
            remarks.steps.insert(remarks.steps.end(), repair.steps.begin(), repair.steps.end());
            refusal = refusal_of_new_login(shell);
        } else {
            repair.last_error = "the old login was lost too";
        }
        if (refusal) {
            const Finding* failure = worst_error(repair.findings);
            const std::string in_guest = failure != nullptr ? failure->cause : repair.last_error;
            remarks.lock_out = {codes::prepare_failed, "the guest accepts no new login any more",
                                fmt::format("ssh says \"{}\"; {}", *refusal,
                                            in_guest.empty() ? "a restart of sshd did not help" : in_guest),
                                fmt::format("log in with 'virsh console {}', run 'sshd -t', upgrade openssh-server, "
                                            "and restart sshd",
                                            shell_quote(report_.domain))};
        }
    }

    Remarks run(const std::string& text, Afterwards afterwards) {
        Remarks remarks;
        const auto task = [&](const Program& shell, Duration answer_within) {
            RemoteScript script(shell, std::string(print_boot) + text);
            Session session = script.begin(answer_within);
            if (session.stage != Session::Stage::connecting) {
                listen(script, remarks);
                if (afterwards == Afterwards::check_login) {
                    check_login(shell, script, remarks);
                }
            }
            return session;
        };
        append_new(report_.findings, connect_to_domain(domain_, visit_, task).warnings);
        visit_.reset_host_key = false;
        return remarks;
    }

    const virt::Domain& domain_;
    ConnectOptions visit_;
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

Preparation prepare(const Sources& sources, const PrepareRequest& request, const ConnectOptions& visit) {
    const virt::Connection connection(sources.uri, virt::Access::read_write);
    const virt::Domain domain = connection.find(request.domain);
    const Definition definition(domain.stored_xml_without_secrets());
    if (definition.is_windows()) {
        throw Error(codes::guest_unsupported, fmt::format("domain '{}' is a Windows guest", domain.name()),
                    "prepare needs Linux", "install NVIDIA's driver there with its own installer");
    }
    const std::vector<PciIdentity> devices = devices_of(observe(sources, {}).host, definition, request.selectors);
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
    for (int reboots = 0; remarks.reboot && request.may_reboot; ++reboots) {
        if (reboots == most_reboots) {
            throw Error(codes::prepare_failed, fmt::format("the driver is not in use after {} reboots", reboots),
                        *remarks.reboot, "see to that in the guest, and repeat the command");
        }
        preparer.reboot(remarks);
        remarks = preparer.install();
    }
    report.pending_reboot = remarks.reboot.has_value();
    if (remarks.reboot) {
        report.findings.push_back(as_warning({codes::reboot_needed, "the guest needs a reboot", *remarks.reboot,
                                              "reboot it, and run the command again"}));
    }
    return report;
}

} // namespace gpuvm
