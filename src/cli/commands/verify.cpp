#include "gpuvm/verify/verify.hpp"

#include "cli/options/arguments.hpp"
#include "cli/options/check_arguments.hpp"
#include "cli/options/login_arguments.hpp"
#include "cli/output/junit.hpp"
#include "gpuvm/job/records/measurements.hpp"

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
                       login_.reset_option(),
                       {"--junit", &junit_, "FILE", "also write the result as JUnit XML", false, Meaning::output},
                       {"--list-checks", &list_checks_, "", "list the checks, and run none"}}};
        login_.declare(syntax);
        checks_.declare(syntax, protocol::Level::standard);
        syntax.options.push_back(checks_.force_option());
        return syntax;
    }

    [[nodiscard]] bool is_for_this_machine() const override { return !domain_; }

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
        const ConnectOptions options =
            login_.options(context.config, destination_ ? parse_destination(*destination_) : Login());
        if (local_) {
            return verify_and_record_here(context.sources, criteria, options.boot_timeout);
        }
        if (!domain_) {
            return verify_host(options, criteria);
        }
        return verify_and_record(context.sources, *domain_, options, criteria);
    }

    void require_one_target(const Context& context) const {
        if ((domain_ ? 1 : 0) + (destination_ ? 1 : 0) + (local_ ? 1 : 0) != 1) {
            throw Error(codes::usage, "verify needs exactly one thing to test", "",
                        "name a domain, or pass --ssh DEST or --local");
        }
        if (!domain_ && (login_.is_for_domain() || context.sources.host_file)) {
            throw Error(codes::usage, "--address, --reset-host-key and --host-file are for verifying a domain", "",
                        "leave them out");
        }
    }

    std::optional<std::string> domain_;
    std::optional<std::string> destination_;
    bool local_ = false;
    LoginArguments login_;
    std::optional<std::string> junit_;
    bool list_checks_ = false;
    CheckArguments checks_;
};

} // namespace

CommandPtr verify_command() {
    return std::make_unique<Verify>();
}

} // namespace gpuvm::cli
