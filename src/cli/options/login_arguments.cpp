#include "cli/options/login_arguments.hpp"

#include "cli/options/arguments.hpp"

namespace gpuvm::cli {

void LoginArguments::declare(Syntax& syntax) {
    command_ = syntax.name;
    syntax.options.insert(
        syntax.options.end(),
        {{"--address", &ssh_.login.address, "HOST", "the guest's address, if libvirt cannot find it"},
         {"-l,--user", &ssh_.login.user, "USER", "the account to log in to"},
         {"-i,--identity,--key", &ssh_.login.identity, "FILE", "its private key", false, Meaning::input},
         {"-p,--port", &port_, "PORT", "sshd's port"},
         {"-J,--jump", &ssh_.login.jump, "DEST", "a jump host, or none"},
         {"-F,--ssh-config", &ssh_.config_file, "FILE", "an ssh_config file", false, Meaning::input},
         {"-o,--ssh-option", &ssh_.options, "KEY=VALUE", "any other option of ssh"},
         {"--boot-timeout", &boot_timeout_, "DURATION",
          "how long to wait for the guest to start (5m, and 30s for each 128 GiB of BARs)"}});
}

Option LoginArguments::reset_option() {
    return {"--reset-host-key", &reset_host_key_, "", "forget the domain's host key, and learn it anew"};
}

ConnectOptions LoginArguments::options(const Config& config, const Login& destination) const {
    SshSettings ssh = ssh_;
    Login& login = ssh.login;
    if (port_) {
        login.port = parse_port(*port_);
    }
    login = login.over(destination);
    if (const auto problem = login.problem()) {
        throw Error(codes::usage, *problem, "", "see 'gpuvm " + command_ + " --help'");
    }
    if (login.identity && !login.identity->starts_with('~')) {
        if (!is_present(*login.identity)) { // ssh would only warn, and try its other keys
            throw Error(codes::unreadable_file, "there is no key " + *login.identity, "", "check the path");
        }
        login.identity = std::filesystem::absolute(*login.identity); // It is remembered.
    }
    return {ssh,
            config.login,
            duration_argument(boot_timeout_, "--boot-timeout").value_or(config.boot_timeout),
            config.state_dir,
            reset_host_key_,
            !boot_timeout_};
}

} // namespace gpuvm::cli
