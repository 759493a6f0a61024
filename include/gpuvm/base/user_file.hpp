#pragma once

#include "gpuvm/base/codes.hpp"
#include "gpuvm/base/file.hpp"

/// Reading of the files that a user names on the command line. The path "-" means standard input.
namespace gpuvm {

/// Converts text from the encoding that its byte-order mark names to UTF-8, without the mark. Text that has no mark is
/// returned unchanged. Returns nothing if the mark names UTF-16 and the text is not valid UTF-16.
[[nodiscard]] std::optional<std::string> decode_text(std::string bytes);

/// Reads a file's bytes. Throws `unreadable-file`, or the code `invalid` if the file has more than `limit` bytes.
[[nodiscard]] std::string read_user_bytes(const Path& path, std::size_t limit, Code invalid);
/// Reads a JSON or XML file and decodes it with `decode_text`. Throws `unreadable-file`, or the code `invalid` if the
/// file has more than `limit` bytes, is not text, or is inside a Markdown code fence.
[[nodiscard]] std::string read_user_file(const Path& path, std::size_t limit, Code invalid);

/// Returns the name of the file for messages: its path, or "standard input".
[[nodiscard]] std::string user_file_name(const Path& path);

} // namespace gpuvm
