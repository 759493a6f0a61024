#pragma once

#include <algorithm>

namespace gpuvm {

template <typename Range, typename Value>
[[nodiscard]] bool has(const Range& range, const Value& value) {
    return std::find(range.begin(), range.end(), value) != range.end();
}

} // namespace gpuvm
