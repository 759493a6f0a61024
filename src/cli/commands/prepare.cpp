#include "cli/options/arguments.hpp"
#include "cli/options/login_arguments.hpp"

#include <algorithm>

namespace gpuvm::cli {
namespace {

class Prepare : public Command {
public:
    Syntax syntax() override {
        Syntax syntax{
            "prepare",
            "Install the NVIDIA driver in a running guest",
            {domain_option(domain_),
             {"--gpu", &gpus_, "GPU", "a card that the guest will get, beside those that it has", false, Meaning::gpu},
             {"--toolkit", &toolkit_, "", "also install the CUDA toolkit"},
             {"--repository",
              &repository_,
              "WHOSE",
              "auto (the default), distribution or nvidia",
              false,
              Meaning::plain,
              {"auto", "distribution", "nvidia"}},
             {"--no-reboot", &no_reboot_, "", "leave a reboot that is needed to you"},
             {"--dry-run", &dry_run_, "", "print the script, and run nothing"},
             login_.reset_option()}};
        login_.declare(syntax);
        return syntax;
    }

    [[nodiscard]] Result run(const Context& context) const override {
        PrepareRequest request{domain_.value_or(""), {}, toolkit_, repository(), !no_reboot_, dry_run_};
        std::ranges::transform(gpus_, std::back_inserter(request.selectors.gpus), parse_selector);
        return prepare(context.sources, request, login_.options(context.config));
    }

private:
    [[nodiscard]] Repository repository() const {
        for (const Repository one : {Repository::distribution, Repository::nvidia}) {
            if (repository_ == name_of(one)) {
                return one;
            }
        }
        return Repository::automatic;
    }

    std::optional<std::string> domain_;
    std::vector<std::string> gpus_;
    bool toolkit_ = false;
    std::optional<std::string> repository_;
    bool no_reboot_ = false;
    bool dry_run_ = false;
    LoginArguments login_;
};

} // namespace

CommandPtr prepare_command() {
    return std::make_unique<Prepare>();
}

} // namespace gpuvm::cli
