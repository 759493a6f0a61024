#pragma once

#include "cli/options/choice_arguments.hpp"
#include "gpuvm/plan/share.hpp"

namespace gpuvm::cli {

/// The options that `share`, `launch` and `lend` have in common.
class ShareArguments {
public:
    [[nodiscard]] Option compute_option();
    [[nodiscard]] Option mps_option();
    [[nodiscard]] Option no_mps_option();
    [[nodiscard]] Option from_option();
    [[nodiscard]] Option task_option();

    /// Tells whether --from is given. The GPUs and the pool are then those of another host.
    [[nodiscard]] bool has_from() const { return from_.has_value(); }
    /// Returns these options, with the named GPUs and the options for choosing. Throws `usage` or `bad-address`.
    [[nodiscard]] ShareOptions options(const Words& gpus, const ChoiceArguments& choice, const Config& config) const;

private:
    std::optional<std::string> compute_;
    std::optional<std::string> from_;
    std::optional<std::string> task_;
    bool mps_ = false;
    bool no_mps_ = false;
};

} // namespace gpuvm::cli
