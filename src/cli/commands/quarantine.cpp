#include "cli/options/arguments.hpp"

namespace gpuvm::cli {
namespace {

class QuarantineCommand : public Command {
public:
    Syntax syntax() override {
        return {"quarantine",
                "List the GPUs that are kept out of use, add one, or clear one",
                {{"action", &action_, "", "list, add or clear", false, Meaning::plain, {"list", "add", "clear"}},
                 devices_.gpus_option(false),
                 {"--reason", &reason_, "TEXT", "with add: why, for whoever lists it later"}}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        const std::string action = action_.value_or("list");
        const std::vector<Selector> gpus = devices_.selectors().gpus;
        if (gpus.empty() != (action == "list") || (reason_ && action != "add")) {
            throw Error(codes::usage, "these arguments do not fit 'quarantine " + action + "'", "",
                        "write 'list', 'add GPU... [--reason TEXT]' or 'clear GPU...'");
        }
        if (action == "add") {
            return add_quarantines(context.sources, gpus, reason_.value_or("added by hand"));
        }
        return action == "clear" ? clear_quarantines(context.sources, gpus) : list_quarantines(context.sources);
    }

private:
    std::optional<std::string> action_;
    DeviceArguments devices_;
    std::optional<std::string> reason_;
};

} // namespace

CommandPtr quarantine_command() {
    return std::make_unique<QuarantineCommand>();
}

} // namespace gpuvm::cli
