#include "gpuvm/cli/command.hpp"

namespace gpuvm::cli {
namespace {

class Show : public Command {
public:
    Syntax syntax() override {
        return {"show", "Show one card in full", {{"gpu", &gpu_, "", "a PCI address or ID", true, Meaning::gpu}}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        const Selector selector = parse_selector(gpu_.value_or(""));
        Inventory inventory = take_inventory(context.sources, Owners::if_known);
        const Card card = select_card(inventory.world.host, selector);
        UsageReader reader;
        observe_usage(context.sources, inventory.world.host, card.functions, reader);
        return CardDetails{std::move(inventory), card};
    }

private:
    std::optional<std::string> gpu_;
};

} // namespace

CommandPtr show_command() {
    return std::make_unique<Show>();
}

} // namespace gpuvm::cli
