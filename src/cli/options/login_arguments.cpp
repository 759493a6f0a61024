#include "cli/options/login_arguments.hpp"

#include "cli/options/arguments.hpp"

namespace gpuvm::cli {

OptionGroup LoginArguments::group() {
    return {
        "Logging in to the guest",
        {{"-l,--user", &ssh_.login.user, "USER", "Log in as this user."},
         {"-i,--identity,--key", &ssh_.login.identity, "FILE", "Log in with this private key.", ValueKind::input_file},
         {"--address", &ssh_.login.address, "HOST",
          "Connect to this address. Default: the guest's address as libvirt reports it."},
         {"-p,--port", &port_, "PORT", "Connect to this SSH port. Default: the port that ssh would use."},
         {"-J,--jump", &ssh_.login.jump, "DEST",
          "Connect through this jump host. The value none turns a saved jump host off."},
         {"-F,--ssh-config", &ssh_.config_file, "FILE", "Make ssh read this configuration file.",
          ValueKind::input_file},
         {"-o,--ssh-option", &ssh_.options, "KEY=VALUE", "Pass this option to ssh."},
         {"--boot-timeout", &boot_timeout_, "DURATION",
          "Wait this long for the guest to accept a login. Default: 5m, plus 30s for each 128 GiB of the GPUs' "
          "PCI memory regions (BARs)."}}};
}

OptionGroup LoginArguments::group_with_host_key_reset() {
    OptionGroup login = group();
    login.options.push_back({"--reset-host-key", &reset_host_key_, "",
                             "Forget the domain's saved SSH host key, and save the current one. Use it after you "
                             "have reinstalled the guest."});
    return login;
}

ConnectOptions LoginArguments::options(std::string_view command, const Config& config, const Login& destination) const {
    SshSettings ssh = ssh_;
    Login& login = ssh.login;
    if (port_) {
        login.port = parse_port(*port_);
    }
    login = login.with_defaults(destination);
    if (const auto problem = login.problem()) {
        throw Error(codes::usage, *problem, "", see_help(command));
    }
    if (login.identity && !login.identity->starts_with('~')) {
        // ssh would only warn about a missing key, and then try its other keys.
        if (!is_present(*login.identity)) {
            throw Error(codes::unreadable_file, "the private key " + *login.identity + " does not exist", "",
                        "check the path that you gave to --identity");
        }
        // The path is saved for later logins, which may start in another working folder.
        login.identity = std::filesystem::absolute(*login.identity);
    }
    return {ssh,
            config.login,
            duration_argument(boot_timeout_, "--boot-timeout").value_or(config.boot_timeout),
            config.state_dir,
            reset_host_key_,
            !boot_timeout_};
}

} // namespace gpuvm::cli
