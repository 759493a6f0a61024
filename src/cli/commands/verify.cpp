#include "gpuvm/verify/verify.hpp"

#include "cli/options/arguments.hpp"
#include "cli/options/check_arguments.hpp"
#include "cli/options/login_arguments.hpp"
#include "cli/output/junit.hpp"
#include "gpuvm/job/records/measurements.hpp"

namespace gpuvm::cli {
namespace {

class VerifyCommand : public Command {
public:
    [[nodiscard]] std::string_view name() const override { return "verify"; }

    [[nodiscard]] CommandHelp help() const override {
        return {.group = CommandGroup::guests_and_jobs,
                .summary = "Check that the GPUs work, with CUDA",
                .description =
                    {"Logs in to a running guest with SSH, and runs CUDA checks on each of its GPUs. Use it after an "
                     "attach or a driver update, or when you suspect a GPU. It can also check any SSH host, or this "
                     "machine. The machine needs the NVIDIA driver, but no CUDA toolkit and no root.",
                     "Nothing is installed in the guest. On the host, gpuvm records each GPU's result, and saves the "
                     "domain's login and host key for the next time. It exits with 0 if no check fails and at least "
                     "one CUDA check passes, and with 1 otherwise."},
                .examples = {{"Check the GPUs of the running domain vm.", "gpuvm verify vm --user ubuntu"},
                             {"Run only the quick checks, on this machine.", "gpuvm verify --local --level quick"},
                             {"Put another machine's GPUs under load for ten minutes.",
                              "gpuvm verify --ssh me@gpu7 --level stress --duration 10m"},
                             {"In CI, require two GPUs with 80 GB each, and write a report.",
                              "gpuvm verify vm --require gpus=2,memory=80G --junit gpu.xml"}}};
    }

    Syntax syntax() override {
        OptionGroup requirements = checks_.requirements_group();
        requirements.options.push_back(checks_.force_option());
        return {.arguments = {domain_argument(domain_, Presence::optional)},
                .groups = {{"Checking a machine that is not a domain",
                            {{"--ssh", &destination_, "DEST", "Check this SSH host, written as [user@]host[:port]."},
                             {"--local", &local_, "", "Check this machine."}}},
                           checks_.checks_group(),
                           requirements,
                           login_.group_with_host_key_reset(),
                           {"Output",
                            {{"--junit", &junit_, "FILE", "Also write the result to this file as JUnit XML.",
                              ValueKind::output_file},
                             {"--list-checks", &list_checks_, "",
                              "List the checks and show which are selected, but run none."}}}}};
    }

    [[nodiscard]] bool ignores_default_uri() const override { return !domain_; }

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
            login_.options(name(), context.config, destination_ ? parse_destination(*destination_) : Login());
        if (local_) {
            return verify_and_record_local(context.sources, criteria, options.boot_timeout);
        }
        if (!domain_) {
            return verify_host(options, criteria);
        }
        return verify_and_record(context.sources, *domain_, options, criteria);
    }

    void require_one_target(const Context& context) const {
        if ((domain_ ? 1 : 0) + (destination_ ? 1 : 0) + (local_ ? 1 : 0) != 1) {
            throw Error(codes::usage, "verify needs exactly one machine to check", "",
                        "name a domain, or pass --ssh DEST or --local");
        }
        if (!domain_ && (login_.has_domain_only_option() || context.sources.host_file)) {
            throw Error(codes::usage, "--address, --reset-host-key and --host-file apply only when you verify a domain",
                        "", "leave these options out with --ssh and --local");
        }
    }

    std::optional<std::string> domain_;
    std::optional<std::string> destination_;
    bool local_ = false;
    LoginArguments login_;
    std::optional<std::string> junit_;
    bool list_checks_ = false;
    CheckArguments checks_{protocol::Level::standard};
};

} // namespace

CommandPtr verify_command() {
    return std::make_unique<VerifyCommand>();
}

} // namespace gpuvm::cli
