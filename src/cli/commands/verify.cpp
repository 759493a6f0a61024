#include "gpuvm/verify/verify.hpp"

#include "gpuvm/cli/arguments.hpp"
#include "gpuvm/cli/check_arguments.hpp"
#include "gpuvm/cli/junit.hpp"

namespace gpuvm::cli {
namespace {

class Verify : public Command {
public:
    Syntax syntax() override {
        Syntax syntax{"verify",
                      "Run the CUDA checks in a guest, on an SSH host, or here",
                      {domain_option(domain_, false),
                       {"--ssh", &destination_, "DEST", "test [user@]host[:port] instead of a domain"},
                       {"--local", &local_, "", "test this machine instead of a domain"},
                       {"--address", &ssh_.login.address, "HOST", "the guest's address, if libvirt cannot find it"},
                       {"-l,--user", &ssh_.login.user, "USER", "the account to log in to"},
                       {"-i,--identity,--key", &ssh_.login.identity, "FILE", "its private key"},
                       {"-p,--port", &port_, "PORT", "sshd's port"},
                       {"-J,--jump", &ssh_.login.jump, "DEST", "a jump host, or none"},
                       {"-F,--ssh-config", &ssh_.config_file, "FILE", "an ssh_config file"},
                       {"-o,--ssh-option", &ssh_.options, "KEY=VALUE", "any other option of ssh"},
                       {"--reset-host-key", &reset_host_key_, "", "forget the domain's host key, and learn it anew"},
                       {"--boot-timeout", &boot_timeout_, "DURATION",
                        "how long to wait for sshd (5m, and 30s for each 128 GiB of BARs)"},
                       {"--junit", &junit_, "FILE", "also write the result as JUnit XML"},
                       {"--list-checks", &list_checks_, "", "list the checks, and run none"}}};
        checks_.declare(syntax);
        return syntax;
    }

    [[nodiscard]] Result run(const Context& context) const override {
        if (list_checks_) {
            return CheckList{checks_.criteria(context.config).suite.checks};
        }
        return junit_ ? with_junit(*junit_, [&] { return verify(context); }) : verify(context);
    }

private:
    [[nodiscard]] Verdict verify(const Context& context) const {
        require_one_target(context);
        const Criteria criteria = checks_.criteria(context.config);
        const VisitOptions options = visit_options(context);
        if (local_) {
            return verify_this_machine(criteria);
        }
        if (!domain_) {
            return verify_host(options, criteria);
        }
        // Read-write, since libvirt asks the guest agent on no other kind of connection.
        const virt::Connection connection(context.sources.uri, virt::Access::read_write);
        return verify_domain(observe_host(context.sources), connection.find(*domain_), options, criteria);
    }

    void require_one_target(const Context& context) const {
        if ((domain_ ? 1 : 0) + (destination_ ? 1 : 0) + (local_ ? 1 : 0) != 1) {
            throw Error(codes::usage, "verify needs exactly one thing to test", "",
                        "name a domain, or pass --ssh DEST or --local");
        }
        if (!domain_ && (ssh_.login.address || reset_host_key_ || context.sources.host_file)) {
            throw Error(codes::usage, "--address, --reset-host-key and --host-file are for verifying a domain", "",
                        "leave them out");
        }
    }

    [[nodiscard]] VisitOptions visit_options(const Context& context) const {
        SshSettings ssh = ssh_;
        Login& login = ssh.login;
        if (port_) {
            login.port = parse_port(*port_);
        }
        if (destination_) {
            login = login.over(parse_destination(*destination_));
        }
        if (const auto problem = login.problem()) {
            throw Error(codes::usage, *problem, "", "see 'gpuvm verify --help'");
        }
        if (login.identity && !login.identity->starts_with('~')) {
            if (!is_present(*login.identity)) { // ssh would only warn, and try its other keys
                throw Error(codes::unreadable_file, "there is no key " + *login.identity, "", "check the path");
            }
            login.identity = std::filesystem::absolute(*login.identity); // It is remembered.
        }
        return {ssh,
                context.config.login,
                duration_argument(boot_timeout_, "--boot-timeout").value_or(context.config.boot_timeout),
                context.config.state_dir,
                reset_host_key_,
                !boot_timeout_};
    }

    std::optional<std::string> domain_;
    std::optional<std::string> destination_;
    bool local_ = false;
    SshSettings ssh_;
    std::optional<std::string> port_;
    bool reset_host_key_ = false;
    std::optional<std::string> boot_timeout_;
    std::optional<std::string> junit_;
    bool list_checks_ = false;
    CheckArguments checks_;
};

} // namespace

CommandPtr verify_command() {
    return std::make_unique<Verify>();
}

} // namespace gpuvm::cli
