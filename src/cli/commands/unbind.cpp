#include "cli/options/arguments.hpp"

namespace gpuvm::cli {
namespace {

class UnbindCommand : public ChangingCommand {
public:
    [[nodiscard]] std::string_view name() const override { return "unbind"; }

    [[nodiscard]] CommandHelp help() const override {
        return {
            .group = CommandGroup::assigning,
            .summary = "Give GPUs on VFIO back to the host",
            .description =
                {"Moves the GPUs from VFIO back to the host's driver, and removes their boot rules. Use it to reverse "
                 "`gpuvm bind`.",
                 "No domain is changed. If a domain has the GPU, use `gpuvm detach` first. This command needs root."},
            .examples = {{"Give a GPU back to the host.", "sudo gpuvm unbind 81:00.0"},
                         {"Only see what would happen.", "sudo gpuvm unbind 81:00.0 --dry-run"}}};
    }

    Syntax syntax() override {
        return {
            .arguments = {devices_.gpu_argument(Presence::required)},
            .groups = {{"Options", {change_.dry_run_option(), change_.wait_option()}}, devices_.other_devices_group()}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        return unbind(change_.options(context), devices_.selectors());
    }

private:
    DeviceArguments devices_;
    ChangeArguments change_;
};

} // namespace

CommandPtr unbind_command() {
    return std::make_unique<UnbindCommand>();
}

} // namespace gpuvm::cli
