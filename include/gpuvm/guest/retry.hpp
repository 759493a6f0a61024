#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/guest/addresses.hpp"
#include "gpuvm/guest/probe_session.hpp"

namespace gpuvm {

/// What there is to do on a machine, given a program that leads to its `sh -s`. A session that ends while it is still
/// connecting is tried again.
using ShellTask = std::function<Session(const Program& shell, Duration answer_timeout)>;

struct LoginTarget {
    /// Asked anew for each round.
    std::function<std::vector<GuestAddress>()> addresses;
    std::function<Program(const std::string& host)> shell;
    std::string host_key_fix;
    /// The key may be yet to arrive, however soon sshd answers.
    bool is_first_boot = false;
    /// Called before each round of logins, and often after a refused one. True if the guest has taken its key just now.
    std::function<bool()> install_key = [] { return false; };
    /// Called after an errand has got in. An error says that this is the wrong machine. The wait then goes on, and ends
    /// with that error if the right machine never answers.
    std::function<std::optional<Error>(const std::string& host)> check_identity = [](const std::string&) {
        return std::nullopt;
    };
};

struct LoginResult {
    Session session;
    std::optional<GuestAddress> address = {};
    std::vector<Finding> warnings = {};
};

/// Waits for the machine to boot, and runs the errand there. A machine that is never reached is an Error.
[[nodiscard]] LoginResult connect_with_retry(const LoginTarget& target, Duration boot_timeout, const ShellTask& task);

} // namespace gpuvm
