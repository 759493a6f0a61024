#pragma once

#include "cli/command.hpp"
#include "gpuvm/guest/connect.hpp"

namespace gpuvm::cli {

/// The options that say how to log in to a guest with SSH.
class LoginArguments {
public:
    [[nodiscard]] OptionGroup group();
    /// Returns `group()` and --reset-host-key, for a command that saves the host key of a domain.
    [[nodiscard]] OptionGroup group_with_host_key_reset();

    /// Returns whether the user has passed an option that applies only to a libvirt domain.
    [[nodiscard]] bool has_domain_only_option() const { return ssh_.login.address || reset_host_key_; }
    /// Returns the settings for the login. `destination` supplies what the options do not say. `command` is the name
    /// of the command, for messages. Throws `usage` if a value is not valid, and `unreadable-file` if the key is
    /// missing.
    [[nodiscard]] ConnectOptions options(std::string_view command, const Config& config,
                                         const Login& destination = {}) const;

private:
    SshSettings ssh_;
    std::optional<std::string> port_;
    bool reset_host_key_ = false;
    std::optional<std::string> boot_timeout_;
};

} // namespace gpuvm::cli
