#include "gpuvm/apply/queue.hpp"

#include "gpuvm/base/ranges.hpp"

namespace gpuvm {

Applicant::Applicant(const ChangeOptions& options, Wanted wanted, const std::string& domain)
    : options_(options), wanted_(std::move(wanted)),
      lease_(options.sources.state_dir.value_or(""), domain, options.sources.uri) {}

void Applicant::require_turn() {
    // Other things change too: a domain lets go of a card, or one goes into quarantine.
    constexpr std::chrono::seconds longest_trust{30};
    if (refusal_ && Clock::now() < refused_at_ + longest_trust &&
        must_wait(lease_.get(), load_leases(options_.sources.state_dir.value()))) {
        throw Error(*refusal_, Exit::busy);
    }
}

Choice Applicant::choose(Transaction& change, const std::vector<PciAddress>& present) {
    const Chooser chooser{wanted_, present, options_.forced, lease_.get().ticket};
    change.recall_measurements();
    change.examine(functions_to_examine(change.world(), chooser));
    Choice choice = gpuvm::choose(change.world(), chooser);
    refusal_ = choice.refusal;
    if (!refusal_) {
        return choice;
    }
    refused_at_ = Clock::now();
    if (refusal_->code == codes::none_free && options_.wait > Duration() && !options_.is_dry_run()) {
        Lease waiting = lease_.get();
        waiting.awaited = choice.awaited;
        waiting.count = wanted_.count;
        for (const Card& card : change.world().host.cards()) {
            waiting.count -= has(present, card.gpu) ? 1U : 0U;
        }
        lease_.store(waiting);
    }
    throw Error(*refusal_, refusal_->code.exit);
}

void Applicant::hold(const Selection& selection) {
    Lease holding = lease_.get();
    holding.since = current_time();
    holding.count = selection.cards.size();
    holding.awaited.clear();
    holding.functions = selection.functions();
    lease_.store(holding);
}

} // namespace gpuvm
