#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/guest/addresses.hpp"
#include "gpuvm/guest/probe_session.hpp"

/// Retries an SSH login until a booting machine answers.
namespace gpuvm {

/// The work to do on a machine. `shell` is a program that runs `sh -s` there. The task is tried again if its session
/// ends while it is still connecting.
using ShellTask = std::function<SessionResult(const Program& shell, Duration answer_timeout)>;

/// A machine to log in to: how to find it, reach it and recognise it.
struct LoginTarget {
    /// Returns the addresses to try. It is called again for each round of logins.
    std::function<std::vector<GuestAddress>()> addresses;
    /// Returns the program that runs `sh -s` at an address.
    std::function<Program(const std::string& host)> shell;
    /// The fix to show if the machine's host key is not the known one.
    std::string host_key_fix;
    /// True if the machine may install the user's key only after its sshd has started.
    bool is_first_boot = false;
    /// Tries to install the user's key in the guest, and returns true if this call did. It is called before each round
    /// of logins, and often after a refused login.
    std::function<bool()> install_key = [] { return false; };
    /// Called after each login. Returns an error if the wrong machine has answered. The retries then go on, and end
    /// with that error if the right machine never answers.
    std::function<std::optional<Error>(const std::string& host)> check_identity = [](const std::string&) {
        return std::nullopt;
    };
    /// The command that shows the machine's console, for error messages. Empty if there is no such command.
    std::string console_command = {};
};

/// How a task's session ended, and the address at which the machine answered.
struct LoginResult {
    SessionResult session;
    std::optional<GuestAddress> address = {};
    std::vector<Finding> warnings = {};
};

/// Waits for the machine to boot, and runs the task there. Throws an Error if it never reaches the machine.
[[nodiscard]] LoginResult connect_with_retry(const LoginTarget& target, Duration boot_timeout, const ShellTask& task);

} // namespace gpuvm
