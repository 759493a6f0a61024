#pragma once

#include "gpuvm/base/file.hpp"

#include <functional>

namespace gpuvm {

/// The next bytes of a stream, which stay valid until it is asked again. None at its end.
using ByteSource = std::function<std::string_view()>;

/// Unpacks a tar archive that nobody trusts. All that it writes is `name` in `folder`, or below that: plain files,
/// folders, and links that stay in there. None of it is set-uid or another user's. Returns the names of what it left
/// out. Throws `copy-failed`.
[[nodiscard]] std::vector<std::string> unpack(const ByteSource& source, const Path& folder, const Path& name);

} // namespace gpuvm
