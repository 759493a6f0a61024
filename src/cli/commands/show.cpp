#include "cli/command.hpp"

namespace gpuvm::cli {
namespace {

class Show : public Command {
public:
    Syntax syntax() override {
        return {"show", "Show one card in full", {{"gpu", &gpu_, "", "a PCI address or ID", true, Meaning::gpu}}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        return describe_card(context.sources, parse_selector(gpu_.value_or("")));
    }

private:
    std::optional<std::string> gpu_;
};

} // namespace

CommandPtr show_command() {
    return std::make_unique<Show>();
}

} // namespace gpuvm::cli
