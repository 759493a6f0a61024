#include "cli/options/arguments.hpp"

namespace gpuvm::cli {
namespace {

class BindCommand : public ChangingCommand {
public:
    [[nodiscard]] std::string_view name() const override { return "bind"; }

    [[nodiscard]] CommandHelp help() const override {
        return {.group = CommandGroup::assigning,
                .summary = "Move GPUs to VFIO, and keep them there",
                .description =
                    {"Moves the GPUs from the host's driver to VFIO, and adds a boot rule in /etc for each. They stay "
                     "on VFIO through detaches and reboots, until `gpuvm unbind`. No domain is changed.",
                     "Use it once on a CI host: members of the libvirt group can then attach these GPUs and run jobs "
                     "without root. You do not need it before `gpuvm attach`, which binds GPUs itself. This command "
                     "needs root."},
                .examples = {{"Reserve two GPUs for guests.", "sudo gpuvm bind 81:00.0 82:00.0"},
                             {"Reserve a GPU that the host is using, from the next boot on.",
                              "sudo gpuvm bind 81:00.0 --next-boot"}}};
    }

    Syntax syntax() override {
        return {.arguments = {devices_.gpu_argument(Presence::required)},
                .groups = {{"Options",
                            {{"--next-boot", &next_boot_, "",
                              "Only add the boot rules. The GPUs move to VFIO when the host next boots."},
                             change_.dry_run_option(),
                             change_.wait_option(),
                             change_.force_option()}},
                           devices_.other_devices_group()}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        return gpuvm::bind(change_.options(context), devices_.selectors(),
                           next_boot_ ? BindTime::next_boot : BindTime::now);
    }

private:
    bool next_boot_ = false;
    DeviceArguments devices_;
    ChangeArguments change_;
};

} // namespace

CommandPtr bind_command() {
    return std::make_unique<BindCommand>();
}

} // namespace gpuvm::cli
