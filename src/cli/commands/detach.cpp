#include "cli/options/arguments.hpp"

namespace gpuvm::cli {
namespace {

class Detach : public ChangingCommand {
public:
    Syntax syntax() override {
        Option wait = change_.wait_option();
        wait.help = "with --live, how long the guest may take to let go of a card (30s)";
        return {"detach",
                "Take GPUs out of a domain; with none named, all that gpuvm attached",
                {domain_option(domain_),
                 devices_.gpus_option(false),
                 devices_.with_option(),
                 {"--live", &live_, "", "also unplug the cards from the running guest"},
                 wait,
                 change_.dry_run_option()}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        return detach(change_.options(context), domain_.value_or(""), devices_.selectors(),
                      live_ ? When::live : When::next_start);
    }

private:
    std::optional<std::string> domain_;
    DeviceArguments devices_;
    ChangeArguments change_;
    bool live_ = false;
};

} // namespace

CommandPtr detach_command() {
    return std::make_unique<Detach>();
}

} // namespace gpuvm::cli
