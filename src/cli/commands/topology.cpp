#include "cli/command.hpp"

namespace gpuvm::cli {
namespace {

class TopologyCommand : public Command {
public:
    [[nodiscard]] std::string_view name() const override { return "topology"; }

    [[nodiscard]] CommandHelp help() const override {
        return {
            .group = CommandGroup::inspecting,
            .summary = "Show how the GPUs are connected",
            .description = {"Shows the host's NUMA nodes, PCIe switches, GPUs and network cards as a tree, and the "
                            "distance between each two GPUs. Use it to pick GPUs that are close together, which copy "
                            "data to each other faster.",
                            "This command changes nothing, and does not need root."},
            .examples = {{"Show the tree.", "gpuvm topology"},
                         {"Show the tree of another host, from its dump.", "gpuvm topology --host-file host.json"}}};
    }

    Syntax syntax() override {
        return {
            .groups = {{"Options",
                        {{"--all-vendors", &all_vendors_, "", "Also show the GPUs of vendors other than NVIDIA."}}}}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        return describe_topology(context.sources, all_vendors_);
    }

private:
    bool all_vendors_ = false;
};

} // namespace

CommandPtr topology_command() {
    return std::make_unique<TopologyCommand>();
}

} // namespace gpuvm::cli
