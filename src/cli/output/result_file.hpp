#pragma once

#include "gpuvm/base/file.hpp"

/// A file that an option names for a command's result.
namespace gpuvm::cli {

/// What --result holds until its job has ended.
[[nodiscard]] std::string unfinished_job_json();

/// A pipe or a device takes one document, and must not be replaced.
[[nodiscard]] bool is_stream(const Path& path);

/// Throws `unwritable-file`.
void write_result_file(const Path& path, const std::string& text);

} // namespace gpuvm::cli
