#include "cli/command.hpp"

namespace gpuvm::cli {
namespace {

class ShowTopology : public Command {
public:
    Syntax syntax() override {
        return {"topology",
                "Show the NUMA nodes, switches, GPUs and NICs as a tree",
                {{"--all-vendors", &all_vendors_, "", "not only NVIDIA's GPUs"}}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        return describe_topology(context.sources, all_vendors_);
    }

private:
    bool all_vendors_ = false;
};

} // namespace

CommandPtr topology_command() {
    return std::make_unique<ShowTopology>();
}

} // namespace gpuvm::cli
