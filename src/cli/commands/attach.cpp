#include "cli/options/arguments.hpp"
#include "cli/options/choice_arguments.hpp"
#include "gpuvm/host/rom.hpp"
#include "gpuvm/plan/guard.hpp"

namespace gpuvm::cli {
namespace {

class Attach : public ChangingCommand {
public:
    Syntax syntax() override {
        Syntax syntax{"attach",
                      "Check GPUs, bind them to VFIO, and add them to a domain",
                      {domain_option(domain_),
                       devices_.gpus_option(false),
                       devices_.with_option(),
                       devices_.no_switches_option(),
                       {"--live", &live_, "", "also plug the cards into the running guest"},
                       {"--start", &options_.start, "", "start the domain, and undo everything if it does not start"},
                       {"--shared", &options_.shared, "", "allow a card that another domain names, if they take turns"},
                       {"--bind",
                        &bind_,
                        "WHEN",
                        "now (the default), or on-start: the host keeps the cards while the guest is off",
                        false,
                        Meaning::plain,
                        {"now", "on-start"}},
                       change_.wait_option(),
                       change_.force_option(),
                       change_.dry_run_option()}};
        choice_.declare(syntax);
        guest_.declare(syntax);
        return syntax;
    }

    [[nodiscard]] Result run(const Context& context) const override {
        const ChangeOptions change = change_.options(context);
        AttachOptions options = options_;
        if (bind_ == "on-start") {
            options.guard = guard_forcing(change.forced);
        }
        const auto wanted = choice_.wanted(context.config);
        const Selectors selectors = devices_.selectors();
        options.guest = guest_.options(selectors, wanted.has_value());
        options.when = live_ ? When::live : When::next_start;
        if (live_ && options.guard) {
            throw Error(codes::usage, "--live and --bind on-start contradict each other", "", "leave one out");
        }
        if (options.guest.rom.file && !context.sources.host_file) {
            require_option_rom(*options.guest.rom.file);
        }
        const std::string domain = domain_.value_or("");
        return wanted ? attach(change, domain, selectors, options, *wanted)
                      : attach(change, domain, selectors, options);
    }

private:
    std::optional<std::string> domain_;
    std::optional<std::string> bind_;
    DeviceArguments devices_;
    ChoiceArguments choice_;
    GuestArguments guest_;
    ChangeArguments change_;
    bool live_ = false;
    AttachOptions options_;
};

} // namespace

CommandPtr attach_command() {
    return std::make_unique<Attach>();
}

} // namespace gpuvm::cli
