#pragma once

#include "gpuvm/engine/transaction.hpp"
#include "gpuvm/plan/share.hpp"

/// The other host's part in a share of its cards.
namespace gpuvm {

/// What the other host has given, or in a dry run would give.
struct LentCards {
    std::vector<PciAddress> gpus;
    std::vector<StepReport> steps;
    std::vector<std::string> reasons;
    Findings warnings;

    /// Returns the options with these cards named, as `plan_share` needs them.
    [[nodiscard]] ShareOptions named_in(ShareOptions options) const;
    /// Adds the other host's part to the report on this host's part.
    [[nodiscard]] ChangeReport added_to(ChangeReport report) const;
};

/// Asks which cards the other host would give. `wanted` has the cards that the share has so far.
[[nodiscard]] LentCards preview_loan(const Path& state_dir, const sharing::ShareRecord& wanted,
                                     const std::vector<std::string>& choice_words);

/// Waits until no other command is changing this domain's loan, and keeps them away while the result is open.
[[nodiscard]] Fd lock_loan(const Path& state_dir, const std::string& uuid);

/// Makes the other host serve `wanted`, and then calls `use`, which must store that record on this host. If either
/// fails, the other host gets back the terms of the record that this host then has. The caller has the loan's lock.
[[nodiscard]] ChangeReport take_loan(const Path& state_dir, const sharing::ShareRecord& wanted,
                                     const std::function<ChangeReport(const LentCards&)>& use);

} // namespace gpuvm
