#include "cli/options/arguments.hpp"

namespace gpuvm::cli {
namespace {

class Bind : public ChangingCommand {
public:
    Syntax syntax() override {
        return {"bind",
                "Put GPUs on VFIO, and keep them there through detaches and reboots",
                {devices_.gpus_option(),
                 devices_.with_option(),
                 devices_.no_switches_option(),
                 {"--next-boot", &next_boot_, "", "touch no driver now: the cards go to VFIO when the host next boots"},
                 change_.wait_option(),
                 change_.force_option(),
                 change_.dry_run_option()}};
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
    return std::make_unique<Bind>();
}

} // namespace gpuvm::cli
