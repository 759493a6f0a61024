#pragma once

#include "cli/command.hpp"
#include "gpuvm/guest/connect.hpp"

namespace gpuvm::cli {

/// The options that say how to reach a guest.
class LoginArguments {
public:
    void declare(Syntax& syntax);
    /// For a guest that is remembered.
    [[nodiscard]] Option reset_option();

    /// Whether it has an option that makes sense only for a domain.
    [[nodiscard]] bool is_for_domain() const { return ssh_.login.address || reset_host_key_; }
    /// `destination` fills what the options leave open. Throws `usage`.
    [[nodiscard]] ConnectOptions options(const Config& config, const Login& destination = {}) const;

private:
    std::string command_;
    SshSettings ssh_;
    std::optional<std::string> port_;
    bool reset_host_key_ = false;
    std::optional<std::string> boot_timeout_;
};

} // namespace gpuvm::cli
