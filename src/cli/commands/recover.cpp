#include "cli/options/arguments.hpp"

namespace gpuvm::cli {
namespace {

class RecoverCommand : public ChangingCommand {
public:
    [[nodiscard]] std::string_view name() const override { return "recover"; }

    [[nodiscard]] CommandHelp help() const override {
        return {
            .group = CommandGroup::maintenance,
            .summary = "Clean up after interrupted commands and killed jobs",
            .description = {"Finishes or undoes a change that was interrupted, and removes what killed jobs have left "
                            "behind. It also gives the host back the GPUs that were detached while their guest was "
                            "still running (release pending), and ends the shares of domains that were undefined. A "
                            "share of another host's GPUs that has ended here is ended there too.",
                            "Use it after exit status 6, after a kill, or after a crash of the host. It is safe to run "
                            "at any time, and changes nothing if there is nothing to clean up. The systemd timer "
                            "gpuvm-recover.timer runs it regularly."},
            .examples = {{"See what is left to clean up.", "sudo gpuvm recover --dry-run"},
                         {"Clean up.", "sudo gpuvm recover"},
                         {"Also give back the GPUs of a domain that you have deleted.", "sudo gpuvm recover --prune"}}};
    }

    Syntax syntax() override {
        return {.groups = {{"Options",
                            {{"--prune", &prune_, "",
                              "Also give back the GPUs that no domain has any more, because the domain was undefined "
                              "or edited without gpuvm."},
                             change_.dry_run_option()}}}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        return recover(change_.options(context), prune_);
    }

private:
    bool prune_ = false;
    ChangeArguments change_;
};

} // namespace

CommandPtr recover_command() {
    return std::make_unique<RecoverCommand>();
}

} // namespace gpuvm::cli
