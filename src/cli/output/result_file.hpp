#pragma once

#include "gpuvm/base/file.hpp"

/// Writes a command's result to the file that --result or --junit names.
namespace gpuvm::cli {

/// Returns the JSON that the file of --result holds until its job has ended.
[[nodiscard]] std::string unfinished_job_json();

/// Returns whether the path is a pipe or a device. Such a file takes only one document, and must not be replaced.
[[nodiscard]] bool is_stream(const Path& path);

/// Replaces a plain file in one step, or writes to a pipe or a device. Throws `unwritable-file` if that fails.
void write_result_file(const Path& path, const std::string& text);

} // namespace gpuvm::cli
