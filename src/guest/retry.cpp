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
constexpr Duration key_grace = 30s;
// sshd and fail2ban punish quick failures.
constexpr Duration refusal_pause = 5s;
constexpr Duration offer_interval = 250ms;

/// ssh's last words, without those that only say that it is leaving.
std::string reason_of(const Session& session) {
    const auto lines = split(trim(session.errors), '\n');
    const auto telling = std::find_if(lines.rbegin(), lines.rend(), [](std::string_view line) {
        return !line.starts_with("Connection closed by UNKNOWN") && !line.starts_with("kex_exchange_identification") &&
               !line.starts_with("stdio forwarding failed") && !line.starts_with("Disconnected from");
    });
    return std::string(trim(telling != lines.rend() ? *telling : lines.front()));
}

/// Tries a machine's addresses, round after round, until one answers.
class Approach {
public:
    Approach(const Route& route, Duration boot_timeout, const ShellTask& task)
        : route_(route), task_(task), boot_timeout_(boot_timeout), deadline_(Clock::now() + boot_timeout) {}

    LoginResult run() {
        for (bool first = true;; first = false) {
            if (std::optional<LoginResult> visit = try_addresses(first)) {
                return std::move(*visit);
            }
            if (Clock::now() >= deadline_) {
                throw Error(stranger_.value_or(last_.value_or(no_address())));
            }
            if (first) {
                log::progress("waiting up to {} for the guest's sshd", format_duration(boot_timeout_));
                log::start_timer(boot_timeout_);
            }
            pause();
        }
    }

private:
    /// One round. Throws if waiting will not help.
    std::optional<LoginResult> try_addresses(bool first_round) {
        std::optional<Error> refusal;
        const std::vector<GuestAddress> addresses = route_.addresses();
        if (!addresses.empty()) {
            route_.offer_key();
        }
        for (const GuestAddress& address : addresses) {
            const auto left = std::chrono::ceil<std::chrono::seconds>(deadline_ - Clock::now());
            const Session session = task_(route_.shell(address.host), std::max<Duration>(left, 30s));
            if (session.stage == Session::Stage::connecting && !session.flooded) {
                std::optional<Error> final = judge(session, address.host, first_round);
                refusal = refusal ? refusal : final;
            } else if (!is_stranger(address.host)) {
                return LoginResult{session, address};
            }
        }
        if (refusal) {
            throw Error(*refusal);
        }
        return std::nullopt;
    }

    bool is_stranger(const std::string& host) {
        std::optional<Error> error = route_.reject_stranger(host);
        if (!error) {
            return false;
        }
        if (!stranger_) {
            log::phase("{}; waiting for the right one", error->finding().message);
        }
        stranger_ = std::move(error);
        return true;
    }

    void pause() const {
        if (!denied_since_ && !stranger_) {
            pause_for(500ms);
            return;
        }
        for (const auto end = std::min(Clock::now() + refusal_pause, deadline_);
             Clock::now() < end && !route_.offer_key();) {
            pause_for(offer_interval);
        }
    }

    [[nodiscard]] Error no_address() const {
        return {codes::guest_no_address, "found no address for the guest within " + format_duration(boot_timeout_),
                "it has no DHCP lease from libvirt, no guest agent and no ARP entry",
                "pass --address, install qemu-guest-agent, or see 'virsh console' for how far it has booted"};
    }

    /// An error if waiting will not help.
    std::optional<Error> judge(const Session& session, const std::string& host, bool first_round) {
        const std::string reason = reason_of(session);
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
            last_.emplace(codes::guest_unreachable,
                          fmt::format("could not reach {} within {}", host, format_duration(boot_timeout_)), reason,
                          "check that the guest boots and runs sshd, or raise --boot-timeout");
            return std::nullopt;
        case SshFailure::denied:
            last_.emplace(codes::ssh_denied, host + " refused the login", reason,
                          "name the account with --user and its key with --identity");
            denied_since_ = denied_since_.value_or(Clock::now());
            return (first_round && !route_.is_first_boot) || Clock::now() > *denied_since_ + key_grace ? last_
                                                                                                       : std::nullopt;
        case SshFailure::host_key:
            return Error(codes::host_key_changed,
                         fmt::format("the host key of {}, or of a jump host, is not the known one", host),
                         "it was reinstalled, or another machine answers at that address", route_.host_key_fix);
        case SshFailure::other:
            break;
        }
        return Error(codes::guest_unreachable, "could not connect to " + host, reason,
                     "run with -v to see the ssh command");
    }

    const Route& route_;
    const ShellTask& task_;
    Duration boot_timeout_;
    Clock::time_point deadline_;
    std::optional<Error> last_;
    std::optional<Error> stranger_;
    std::optional<Clock::time_point> denied_since_;
};

} // namespace

LoginResult connect_with_retry(const Route& route, Duration boot_timeout, const ShellTask& task) {
    return Approach(route, boot_timeout, task).run();
}

} // namespace gpuvm
