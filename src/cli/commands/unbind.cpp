#include "cli/options/arguments.hpp"

namespace gpuvm::cli {
namespace {

class Unbind : public ChangingCommand {
public:
    Syntax syntax() override {
        return {"unbind",
                "Give GPUs on VFIO back to the host's drivers",
                {devices_.gpus_option(), devices_.with_option(), devices_.no_switches_option(), change_.wait_option(),
                 change_.dry_run_option()}};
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
    return std::make_unique<Unbind>();
}

} // namespace gpuvm::cli
