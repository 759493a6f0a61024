#include "gpuvm/guest/retry.hpp"

#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/guest/ssh/ssh.hpp"

namespace gpuvm {
namespace {

using namespace std::chrono_literals;

constexpr int not_found = 127;
// cloud-init may install the user's key a little after sshd starts.
constexpr Duration key_install_timeout = 30s;
// The pause after a refused login. sshd and fail2ban block a client that fails quickly and often.
constexpr Duration refusal_pause = 5s;
constexpr Duration key_install_interval = 250ms;

/// Returns ssh's last error line, skipping the lines that only say that the connection has closed.
std::string ssh_failure_reason(const SessionResult& session) {
    const auto lines = split(trim(session.errors), '\n');
    const auto informative = std::find_if(lines.rbegin(), lines.rend(), [](std::string_view line) {
        return !line.starts_with("Connection closed by UNKNOWN") && !line.starts_with("kex_exchange_identification") &&
               !line.starts_with("stdio forwarding failed") && !line.starts_with("Disconnected from");
    });
    return std::string(trim(informative != lines.rend() ? *informative : lines.front()));
}

/// Tries a machine's addresses, round after round, until one answers.
class LoginRetrier {
public:
    LoginRetrier(const LoginTarget& target, Duration boot_timeout, const ShellTask& task)
        : target_(target), task_(task), boot_timeout_(boot_timeout), deadline_(Clock::now() + boot_timeout) {}

    LoginResult run() {
        for (bool first = true;; first = false) {
            if (std::optional<LoginResult> result = try_addresses(first)) {
                return std::move(*result);
            }
            if (Clock::now() >= deadline_) {
                throw Error(wrong_machine_error_.value_or(last_error_.value_or(no_address())));
            }
            if (first) {
                log::progress("waiting up to {} for the guest's sshd", format_duration(boot_timeout_));
                log::start_timer(boot_timeout_);
            }
            pause();
        }
    }

private:
    /// Tries each address once. Returns nothing if no login worked, and throws if waiting will not help.
    std::optional<LoginResult> try_addresses(bool first_round) {
        std::optional<Error> refusal;
        const std::vector<GuestAddress> addresses = target_.addresses();
        if (!addresses.empty()) {
            target_.install_key();
        }
        for (const GuestAddress& address : addresses) {
            const auto left = std::chrono::ceil<std::chrono::seconds>(deadline_ - Clock::now());
            const SessionResult session = task_(target_.shell(address.host), std::max<Duration>(left, 30s));
            if (session.stage == SessionResult::Stage::connecting && !session.exceeded_output_limit) {
                std::optional<Error> fatal = classify_failure(session, address.host, first_round);
                refusal = refusal ? refusal : fatal;
            } else if (!is_wrong_machine(address.host)) {
                return LoginResult{session, address};
            }
        }
        if (refusal) {
            throw Error(*refusal);
        }
        return std::nullopt;
    }

    bool is_wrong_machine(const std::string& host) {
        std::optional<Error> error = target_.check_identity(host);
        if (!error) {
            return false;
        }
        if (!wrong_machine_error_) {
            log::phase("{}; waiting for the right machine", error->finding().message);
        }
        wrong_machine_error_ = std::move(error);
        return true;
    }

    void pause() const {
        if (!denied_since_ && !wrong_machine_error_) {
            pause_for(500ms);
            return;
        }
        for (const auto end = std::min(Clock::now() + refusal_pause, deadline_);
             Clock::now() < end && !target_.install_key();) {
            pause_for(key_install_interval);
        }
    }

    [[nodiscard]] Error no_address() const {
        return {codes::guest_no_address, "found no address for the guest within " + format_duration(boot_timeout_),
                "it has no DHCP lease from libvirt, no guest agent and no ARP entry",
                "pass --address, or install qemu-guest-agent in the guest" +
                    (target_.console_command.empty()
                         ? ""
                         : "; to see how far the guest has booted, run: " + target_.console_command)};
    }

    /// Records why a login failed. Returns an error if waiting will not help.
    std::optional<Error> classify_failure(const SessionResult& session, const std::string& host, bool first_round) {
        const std::string reason = ssh_failure_reason(session);
        log::debug("{}: {}", host, reason);
        if (session.status == not_found && reason.starts_with("ssh: ")) {
            return Error(codes::guest_unreachable, "could not run ssh", reason, "install the OpenSSH client");
        }
        if (session.status && session.status != ssh_failed) {
            return Error(codes::guest_unsupported, host + " did not run a POSIX shell",
                         reason.empty() ? fmt::format("the login ended with status {}", session.status.value_or(0))
                                        : reason,
                         "gpuvm needs Linux, and an account that may run commands (see --user)");
        }
        switch (session.status ? classify_ssh_failure(session.errors) : SshFailure::not_up_yet) {
        case SshFailure::not_up_yet:
            last_error_.emplace(codes::guest_unreachable,
                                fmt::format("could not reach {} within {}", host, format_duration(boot_timeout_)),
                                reason,
                                "check that the guest boots and runs sshd, or allow more time with --boot-timeout");
            return std::nullopt;
        case SshFailure::denied:
            last_error_.emplace(codes::ssh_denied, host + " refused the login", reason,
                                "name the account with --user and its key with --identity");
            denied_since_ = denied_since_.value_or(Clock::now());
            return (first_round && !target_.is_first_boot) || Clock::now() > *denied_since_ + key_install_timeout
                       ? last_error_
                       : std::nullopt;
        case SshFailure::host_key:
            return Error(codes::host_key_changed,
                         fmt::format("the host key of {}, or of a jump host, is not the known one", host),
                         "the machine was reinstalled, or another machine answers at that address",
                         target_.host_key_fix);
        case SshFailure::other:
            break;
        }
        return Error(codes::guest_unreachable, "could not connect to " + host, reason,
                     "repeat the command with -v to see the ssh command");
    }

    const LoginTarget& target_;
    const ShellTask& task_;
    Duration boot_timeout_;
    Clock::time_point deadline_;
    std::optional<Error> last_error_;
    std::optional<Error> wrong_machine_error_;
    std::optional<Clock::time_point> denied_since_;
};

} // namespace

LoginResult connect_with_retry(const LoginTarget& target, Duration boot_timeout, const ShellTask& task) {
    return LoginRetrier(target, boot_timeout, task).run();
}

} // namespace gpuvm
