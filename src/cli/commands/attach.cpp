#include "gpuvm/base/text.hpp"
#include "gpuvm/cli/arguments.hpp"
#include "gpuvm/plan/guard.hpp"

namespace gpuvm::cli {
namespace {

class Attach : public ChangingCommand {
public:
    Syntax syntax() override {
        return {"attach",
                "Check GPUs, bind them to VFIO, and add them to a domain",
                {domain_option(domain_),
                 devices_.gpus_option(),
                 devices_.with_option(),
                 {"--start", &options_.start, "", "start the domain, and undo everything if it does not start"},
                 {"--shared", &options_.shared, "", "allow a card that another domain names, if they take turns"},
                 {"--bind", &bind_, "WHEN",
                  "now (the default), or on-start: the host keeps the cards while the guest is off"},
                 change_.wait_option(),
                 change_.force_option(),
                 change_.dry_run_option()}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        const ChangeOptions change = change_.options(context);
        AttachOptions options = options_;
        if (bind_ == "on-start") {
            options.guard = guard_forcing(change.forced);
        } else if (bind_ && bind_ != "now") {
            throw Error(codes::usage, "--bind: '" + *bind_ + "' is neither now nor on-start", "",
                        suggest(*bind_, {"now", "on-start"}, "see 'gpuvm attach --help'"));
        }
        return attach(change, domain_.value_or(""), devices_.selectors(), options);
    }

private:
    std::optional<std::string> domain_;
    std::optional<std::string> bind_;
    DeviceArguments devices_;
    ChangeArguments change_;
    AttachOptions options_;
};

} // namespace

CommandPtr attach_command() {
    return std::make_unique<Attach>();
}

} // namespace gpuvm::cli
