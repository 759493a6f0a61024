#include "cli/command.hpp"

namespace gpuvm::cli {
namespace {

class DumpHostCommand : public Command {
public:
    [[nodiscard]] std::string_view name() const override { return "dump-host"; }

    [[nodiscard]] CommandHelp help() const override {
        return {.group = CommandGroup::inspecting,
                .summary = "Print the host's hardware facts as JSON",
                .description = {"Prints what gpuvm reads from the host: its PCI devices, their drivers and users, and "
                                "its NUMA nodes. Other commands read that output with --host-file. Use it to plan "
                                "changes on another machine, or to attach it to a bug report.",
                                "This command changes nothing. Without root, it cannot see which processes use a GPU."},
                .examples = {{"Save the host's facts.", "sudo gpuvm dump-host > host.json"},
                             {"On any machine, see what bind would do on that host.",
                              "gpuvm bind 81:00.0 --host-file host.json"}}};
    }

    Syntax syntax() override { return {}; }

    [[nodiscard]] Result run(const Context& context) const override { return describe_whole_host(context.sources); }
};

} // namespace

CommandPtr dump_host_command() {
    return std::make_unique<DumpHostCommand>();
}

} // namespace gpuvm::cli
