#include "gpuvm/cli/arguments.hpp"

namespace gpuvm::cli {
namespace {

class Attach : public Command {
public:
    Syntax syntax() override {
        return {"attach",
                "Check GPUs, bind them to VFIO, and add them to a domain",
                {domain_option(domain_),
                 devices_.gpus_option(),
                 devices_.with_option(),
                 {"--start", &options_.start, "", "start the domain, and undo everything if it does not start"},
                 {"--shared", &options_.shared, "", "allow a card that another domain names, if they take turns"},
                 change_.force_option(),
                 change_.dry_run_option()}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        return attach(change_.options(context), domain_.value_or(""), devices_.selectors(), options_);
    }

private:
    std::optional<std::string> domain_;
    DeviceArguments devices_;
    ChangeArguments change_;
    AttachOptions options_;
};

} // namespace

CommandPtr attach_command() {
    return std::make_unique<Attach>();
}

} // namespace gpuvm::cli
