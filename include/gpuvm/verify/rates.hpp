#pragma once

#include "gpuvm/verify/verdict.hpp"

namespace gpuvm {

/// A metric of which more is better, and which is steady enough to compare.
struct Rate {
    protocol::Check check;
    /// The metric's name.
    const char* metric;

    /// Returns this rate's value in a row, or nothing if the row is of another check or lacks the rate.
    [[nodiscard]] std::optional<double> value_in(const CheckResult& row) const;
};

[[nodiscard]] std::span<const Rate> all_rates();

/// It passed, and no other process used its GPUs.
[[nodiscard]] bool has_sound_rates(const Verdict& verdict, const CheckResult& check);

/// Warns of each GPU that is far below its peak, or far behind its twins.
void judge_rates(Verdict& verdict);

} // namespace gpuvm
