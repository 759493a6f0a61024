#include "cli/options/arguments.hpp"

namespace gpuvm::cli {
namespace {

class Recover : public ChangingCommand {
public:
    Syntax syntax() override {
        return {"recover",
                "Finish or undo interrupted work, and give back cards that are release pending",
                {{"--prune", &prune_, "", "also give back cards whose domain no longer names them"},
                 change_.dry_run_option()}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        return recover(change_.options(context), prune_);
    }

private:
    bool prune_ = false;
    ChangeArguments change_;
};

} // namespace

CommandPtr recover_command() {
    return std::make_unique<Recover>();
}

} // namespace gpuvm::cli
