#include "cli/options/arguments.hpp"

namespace gpuvm::cli {
namespace {

class DetachCommand : public ChangingCommand {
public:
    [[nodiscard]] std::string_view name() const override { return "detach"; }

    [[nodiscard]] CommandHelp help() const override {
        return {.group = CommandGroup::assigning,
                .summary = "Take GPUs or a share out of a domain",
                .description =
                    {"Removes the GPUs from the domain's definition, removes their boot rules, and gives them "
                     "back to the host's driver. If you name no GPU, it removes all that gpuvm attached.",
                     "A running guest keeps its GPUs until it is shut down, unless you pass --live. After the "
                     "shutdown, `gpuvm recover` gives them back to the host. A GPU that was on VFIO before the "
                     "attach, for example through `gpuvm bind`, stays on VFIO.",
                     "It also ends the share that `gpuvm share` gave the domain. A running guest keeps its share "
                     "until it is shut down, unless you pass --live. Name some of a share's GPUs to take only those "
                     "out of it. To end a share that this host lends to a guest of another host, give its name from "
                     "`gpuvm list`, such as vm@host, as DOMAIN."},
                .examples = {{"Take all GPUs out of the domain vm.", "sudo gpuvm detach vm"},
                             {"Take out only one.", "sudo gpuvm detach vm 81:00.0"},
                             {"Unplug a GPU from the running guest.", "sudo gpuvm detach vm 81:00.0 --live"}}};
    }

    Syntax syntax() override {
        return {.arguments = {domain_argument(domain_, Presence::required), devices_.gpu_argument(Presence::optional)},
                .groups = {
                    {"Options",
                     {{"--live", &live_, "",
                       "Also unplug the GPUs from the running guest. They must have been attached with --live or "
                       "--hotpluggable. A share ends at once, with the guest's work on it."},
                      change_.wait_option("With --live, wait this long for the guest to release a GPU. Default: 30s."),
                      devices_.with_option(),
                      change_.dry_run_option()}}}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        return detach(change_.options(context), domain_.value_or(""), devices_.selectors(),
                      live_ ? ApplyTime::live : ApplyTime::next_start);
    }

private:
    std::optional<std::string> domain_;
    DeviceArguments devices_;
    ChangeArguments change_;
    bool live_ = false;
};

} // namespace

CommandPtr detach_command() {
    return std::make_unique<DetachCommand>();
}

} // namespace gpuvm::cli
