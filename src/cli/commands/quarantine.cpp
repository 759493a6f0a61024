#include "cli/options/arguments.hpp"

namespace gpuvm::cli {
namespace {

class QuarantineCommand : public Command {
public:
    [[nodiscard]] std::string_view name() const override { return "quarantine"; }

    [[nodiscard]] CommandHelp help() const override {
        return {
            .group = CommandGroup::maintenance,
            .summary = "Keep faulty GPUs out of use, or allow them again",
            .description = {"gpuvm never chooses a GPU that is in quarantine, and refuses to attach it unless you pass "
                            "`--force quarantined`. A job puts a GPU into quarantine when it finds a hardware fault. "
                            "Use this command to see those GPUs, to add one yourself, and to clear one after a repair.",
                            "The actions add and clear change only gpuvm's records in the state folder. A guest that "
                            "has the GPU keeps it."},
            .examples = {{"See which GPUs are in quarantine, and why.", "gpuvm quarantine list"},
                         {"Take a GPU out of use.", "sudo gpuvm quarantine add 81:00.0 --reason 'fan noise'"},
                         {"Allow the GPU again.", "sudo gpuvm quarantine clear 81:00.0"}}};
    }

    Syntax syntax() override {
        return {
            .arguments =
                {{.names = "ACTION",
                  .target = &action_,
                  .value_name = "",
                  .help = "One of list, add and clear. The actions add and clear need at least one GPU. Default: list.",
                  .choices = {"list", "add", "clear"}},
                 devices_.gpu_argument(Presence::optional)},
            .groups = {{"Options",
                        {{"--reason", &reason_, "TEXT",
                          "With add, record why the GPU is in quarantine. The action list shows this text."}}}}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        const std::string action = action_.value_or("list");
        const std::vector<Selector> gpus = devices_.selectors().gpus;
        if (gpus.empty() != (action == "list")) {
            throw Error(codes::usage,
                        "quarantine " + action + (gpus.empty() ? " needs at least one GPU" : " takes no GPU"), "",
                        see_help(name()));
        }
        if (reason_ && action != "add") {
            throw Error(codes::usage, "--reason applies only to quarantine add", "", "leave out --reason");
        }
        if (action == "add") {
            return add_quarantines(context.sources, gpus, reason_.value_or("added by hand"));
        }
        return action == "clear" ? clear_quarantines(context.sources, gpus) : list_quarantines(context.sources);
    }

private:
    std::optional<std::string> action_;
    DeviceArguments devices_;
    std::optional<std::string> reason_;
};

} // namespace

CommandPtr quarantine_command() {
    return std::make_unique<QuarantineCommand>();
}

} // namespace gpuvm::cli
