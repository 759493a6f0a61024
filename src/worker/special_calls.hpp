#pragma once

#include "worker/invocation.hpp"

/// The calls for which the worker does more than call the driver's function of the same name.
namespace gpuvm::worker {

using SpecialCall = Result (*)(Session&, Invocation&);
using SpecialCalls = std::vector<std::pair<Call, SpecialCall>>;

/// The calls that can take device memory, or that tell how much there is.
[[nodiscard]] SpecialCalls limited_calls();
/// gpuvm's own calls, and the calls whose handles the table cannot describe.
[[nodiscard]] SpecialCalls adapted_calls();
/// The calls that serve the maths libraries.
[[nodiscard]] SpecialCalls maths_calls();

/// Returns null for a plain call.
[[nodiscard]] inline SpecialCall special_call(Call call) {
    static const auto by_call = [] {
        std::array<SpecialCall, channel::signatures.size()> all{};
        for (const SpecialCalls& calls : {limited_calls(), adapted_calls(), maths_calls()}) {
            for (const auto& [which, special] : calls) {
                all.at(static_cast<std::size_t>(which)) = special;
            }
        }
        return all;
    }();
    return by_call[static_cast<std::size_t>(call)];
}

/// Follows a call that takes an unknown amount of device memory. It measures the share, and if that is now over its
/// limit, it runs `undo` and returns CUDA_ERROR_OUT_OF_MEMORY.
[[nodiscard]] Result keep_if_it_fits(Session& session, Result result, const std::function<void()>& undo);

} // namespace gpuvm::worker
