#include "gpuvm/prepare/prepare.hpp"

#include "gpuvm/base/audit.hpp"
#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/guest/ssh/script.hpp"
#include "prepare/script_report.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

constexpr std::string_view print_boot_id = "echo \"gpuvm:boot $(cat /proc/sys/kernel/random/boot_id)\"\n";
constexpr const char* reboot_command =
    R"sh(PATH=$PATH:/usr/sbin:/sbin; if [ "$(id -u)" = 0 ]; then reboot; else sudo -n reboot; fi)sh";
constexpr std::size_t max_line_length = 4096;
// A guest may need one reboot each for a new kernel, for nouveau and for an old module.
constexpr int max_reboots = 3;
// A login is tried several times, since sshd may be in the middle of a restart.
constexpr int login_tries = 3;
constexpr Duration login_limit = std::chrono::seconds(30);

/// Passes each complete line of `text` to `parse_line`, and removes it from `text`. Very long lines are cut.
void consume_lines(std::string& text, const std::function<void(std::string_view)>& parse_line) {
    const std::size_t end = text.size() > max_line_length && !contains(text, "\n") ? text.size() : text.rfind('\n');
    if (end != std::string::npos) {
        for (const std::string_view line : split(std::string_view(text).substr(0, end), '\n')) {
            parse_line(line.substr(0, max_line_length));
        }
        text.erase(0, end + 1);
    }
}

void read_script_output(RemoteScript& script, ScriptReport& script_report) {
    for (bool has_more = true; has_more;) {
        has_more = script.pump();
        consume_lines(script.output(), [&](std::string_view line) { script_report.parse_line(line); });
        consume_lines(script.errors(), [&](std::string_view line) {
            log::debug("guest: {}", line);
            script_report.last_error = line;
        });
    }
}

/// Tries to log in on a new connection. Returns ssh's error, or nothing if the login works.
std::optional<std::string> new_login_error(const Program& shell) {
    for (int tries = 1;; ++tries) {
        RemoteScript login(without_connection_sharing(shell), std::string(print_boot_id) + ":");
        const SessionResult session = login.begin(login_limit);
        if (session.stage != SessionResult::Stage::connecting) {
            ScriptReport ignored;
            read_script_output(login, ignored);
            return std::nullopt;
        }
        if (tries == login_tries) {
            return std::string(last_line(session.errors));
        }
        pause_for(std::chrono::seconds(1));
    }
}

/// What to do after a script has run, while its login is still open.
enum class AfterScript { leave, check_login };

/// Runs the installation script in a guest, and reboots the guest.
class DriverInstaller {
public:
    DriverInstaller(const virt::Domain& domain, ConnectOptions options, PrepareReport& report)
        : domain_(domain), options_(std::move(options)), report_(report) {}

    /// Runs the installation script once, and returns what it reported. Throws if it failed.
    ScriptReport install() {
        ScriptReport script_report = run(report_.recipe.script(), AfterScript::check_login);
        report_.steps.insert(report_.steps.end(), script_report.steps.begin(), script_report.steps.end());
        for (const std::string& step : script_report.steps) {
            audit({"prepare", fmt::format("in domain '{}', {}", report_.domain, step), {}, report_.domain});
        }
        report_.driver = script_report.driver;
        refuse_on_errors(script_report.explained_findings());
        if (!script_report.is_done) {
            throw Error(codes::prepare_failed, "the guest's script did not finish", script_report.last_error,
                        "run the command again with -v, which shows the guest's output");
        }
        append_new(report_.findings, script_report.findings);
        return script_report;
    }

    /// Reboots the guest, and waits for a new boot ID, since the old system may still answer for a while.
    void reboot(const ScriptReport& before) {
        log::progress("reboot: {}", before.reboot.value_or(""));
        const auto deadline = Clock::now() + options_.boot_timeout;
        for (bool is_first_try = true;; is_first_try = false) {
            const ScriptReport now = run(is_first_try ? reboot_command : ":", AfterScript::leave);
            if (!now.boot_id.empty() && now.boot_id != before.boot_id) {
                break;
            }
            if (Clock::now() > deadline) {
                throw Error(codes::guest_unreachable, "the guest did not reboot", "",
                            "reboot the guest, and run the command again");
            }
            pause_for(std::chrono::seconds(1));
        }
        report_.rebooted = true;
        report_.steps.emplace_back("reboot the guest");
    }

private:
    /// Checks that a new login works. A package can break sshd for all later logins, and the login that is still open
    /// is then the only way to repair it.
    void check_login(const Program& shell, RemoteScript& open_login, ScriptReport& script_report) const {
        std::optional<std::string> refusal = new_login_error(shell);
        if (!refusal) {
            return;
        }
        ScriptReport repair;
        if (open_login.has_ended()) {
            open_login.run_next(report_.recipe.repair_script());
            read_script_output(open_login, repair);
            script_report.steps.insert(script_report.steps.end(), repair.steps.begin(), repair.steps.end());
            refusal = new_login_error(shell);
        } else {
            repair.last_error = "the old login was lost too";
        }
        if (refusal) {
            const Finding* failure = worst_error(repair.findings);
            const std::string in_guest = failure != nullptr ? failure->cause : repair.last_error;
            script_report.login_failure = {
                codes::prepare_failed, "the guest accepts no new login any more",
                fmt::format("ssh says \"{}\"; {}", *refusal,
                            in_guest.empty() ? "a restart of sshd did not help" : in_guest),
                fmt::format("log in on the guest's console, test sshd with 'sshd -t', upgrade "
                            "openssh-server, and restart sshd; to open the console, run: {}",
                            virsh_command({"console", virsh_domain(domain_.name(), domain_.uuid())}))};
        }
    }

    ScriptReport run(const std::string& text, AfterScript afterwards) {
        ScriptReport script_report;
        const auto task = [&](const Program& shell, Duration answer_timeout) {
            RemoteScript script(shell, std::string(print_boot_id) + text);
            SessionResult session = script.begin(answer_timeout);
            if (session.stage != SessionResult::Stage::connecting) {
                read_script_output(script, script_report);
                if (afterwards == AfterScript::check_login) {
                    check_login(shell, script, script_report);
                }
            }
            return session;
        };
        append_new(report_.findings, connect_to_domain(domain_, options_, task).warnings);
        options_.reset_host_key = false;
        return script_report;
    }

    const virt::Domain& domain_;
    ConnectOptions options_;
    PrepareReport& report_;
};

/// Returns the devices that the domain has, together with those that the selectors name.
std::vector<PciIdentity> future_devices(const Host& host, const Definition& definition, const Selectors& selectors) {
    const std::vector<PciAddress> present = definition.host_addresses();
    std::vector<PciIdentity> devices;
    for (const PciAddress address : select(host, selectors, present).appended_to(present)) {
        if (const PciDevice* device = host.find(address)) {
            devices.push_back(*device);
        }
    }
    return devices;
}

} // namespace

PrepareReport prepare(const Sources& sources, const PrepareRequest& request, const ConnectOptions& options) {
    const virt::Connection connection(sources.uri, virt::Access::read_write);
    const virt::Domain domain = connection.find(request.domain);
    const Definition definition(domain.stored_xml_without_secrets());
    if (definition.is_windows()) {
        throw Error(codes::guest_unsupported, fmt::format("domain '{}' is a Windows guest", domain.name()),
                    "gpuvm prepare supports only Linux guests",
                    "install the driver in the guest with NVIDIA's own installer");
    }
    const std::vector<PciIdentity> devices = future_devices(observe(sources, {}).host, definition, request.selectors);
    if (std::ranges::none_of(devices, &PciIdentity::is_nvidia_gpu)) {
        throw Error(codes::usage, fmt::format("domain '{}' has no NVIDIA GPU", domain.name()),
                    "the driver's branch and module depend on the cards",
                    "attach the cards first, or use --gpu to name the cards that the domain will get");
    }
    PrepareReport report{domain.name(), driver_requirements(devices), request.dry_run || sources.host_file};
    report.recipe.toolkit = request.toolkit;
    report.recipe.repository = request.repository;
    if (report.dry_run) {
        return report;
    }

    DriverInstaller installer(domain, options, report);
    ScriptReport script_report = installer.install();
    for (int reboots = 0; script_report.reboot && request.may_reboot; ++reboots) {
        if (reboots == max_reboots) {
            throw Error(codes::prepare_failed, fmt::format("the driver is not in use after {} reboots", reboots),
                        *script_report.reboot, "correct that in the guest, and repeat the command");
        }
        installer.reboot(script_report);
        script_report = installer.install();
    }
    report.pending_reboot = script_report.reboot.has_value();
    if (script_report.reboot) {
        report.findings.push_back(as_warning({codes::reboot_needed, "the guest needs a reboot", *script_report.reboot,
                                              "reboot the guest, and run the command again"}));
    }
    return report;
}

} // namespace gpuvm
