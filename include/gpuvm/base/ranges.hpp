#pragma once

#include <algorithm>

/// Helpers for containers.
namespace gpuvm {

/// Returns whether `range` contains an element that equals `value`.
template <typename Range, typename Value>
[[nodiscard]] bool has(const Range& range, const Value& value) {
    return std::find(range.begin(), range.end(), value) != range.end();
}

} // namespace gpuvm
