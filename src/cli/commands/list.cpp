#include "cli/command.hpp"
#include "gpuvm/base/log.hpp"

namespace gpuvm::cli {
namespace {

class List : public Command {
public:
    Syntax syntax() override {
        return {"list",
                "List the host's GPUs and their owners",
                {{"--all-vendors", &all_vendors_, "", "not only NVIDIA's"},
                 {"--free", &free_, "",
                  "only GPUs that have no owner, are not reserved for a queued job, and are not in quarantine"},
                 {"--format",
                  &format_,
                  "FORMAT",
                  "text (the default), or prometheus for its textfile collector",
                  false,
                  Meaning::plain,
                  {"text", "prometheus"}}}};
    }

    [[nodiscard]] Result run(const Context& context) const override {
        if (format_ && context.json) {
            throw Error(codes::usage, "--format and --json contradict each other", "", "leave one out");
        }
        Listing listing{
            take_inventory(context.sources, free_ ? Owners::required : Owners::if_known), {}, format_ == "prometheus"};
        const Inventory& inventory = listing.inventory;
        listing.cards = inventory.world.host.cards();
        const auto others = std::erase_if(listing.cards, [&](const Card& card) {
            return !all_vendors_ && !inventory.world.host.at(card.gpu).id.is_nvidia();
        });
        if (listing.cards.empty() && others > 0) {
            log::progress("this host has no NVIDIA GPU; --all-vendors lists the others");
        }
        std::erase_if(listing.cards, [&](const Card& card) { return free_ && !inventory.is_free(card); });
        return listing;
    }

private:
    bool all_vendors_ = false;
    bool free_ = false;
    std::optional<std::string> format_;
};

} // namespace

CommandPtr list_command() {
    return std::make_unique<List>();
}

} // namespace gpuvm::cli
