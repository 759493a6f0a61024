#pragma once

#include "gpuvm/base/codes.hpp"
#include "gpuvm/base/file.hpp"

namespace gpuvm {

/// Turns UTF-16 into UTF-8 and drops a byte-order mark. Empty if the text is broken UTF-16.
[[nodiscard]] std::optional<std::string> decode_text(std::string bytes);

/// Blanks a Markdown code fence around the whole text. Every line keeps its number.
[[nodiscard]] std::string without_fence(std::string text);

/// Reads a file that a person named; "-" is standard input. Throws `invalid` past `limit` bytes.
[[nodiscard]] std::string read_user_bytes(const Path& path, std::size_t limit, Code invalid);
/// Also decodes and unfences it.
[[nodiscard]] std::string read_user_file(const Path& path, std::size_t limit, Code invalid);

/// The path, or "standard input".
[[nodiscard]] std::string user_file_name(const Path& path);

} // namespace gpuvm
