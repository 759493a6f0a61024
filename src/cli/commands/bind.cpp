#include "gpuvm/cli/arguments.hpp"

namespace gpuvm::cli {
namespace {

class Bind : public Command {
public:
    Syntax syntax() override {
        return {"bind",
                "Put GPUs on VFIO, and keep them there through detaches",
                {devices_.gpus_option(), devices_.with_option(), change_.force_option(), change_.dry_run_option()}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        return gpuvm::bind(change_.options(context), devices_.selectors());
    }

private:
    DeviceArguments devices_;
    ChangeArguments change_;
};

} // namespace

CommandPtr bind_command() {
    return std::make_unique<Bind>();
}

} // namespace gpuvm::cli
