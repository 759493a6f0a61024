#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/host/host.hpp"

#include <nlohmann/json_fwd.hpp>

/// Host dumps: the JSON that `dump-host` writes and --host-file reads.
namespace gpuvm {

[[nodiscard]] nlohmann::json dump_host(const Host& host);

/// Parses a host dump. `name` is the file's name for messages. Throws `bad-host-file` or `format-newer`.
[[nodiscard]] Host parse_host_dump(std::string_view text, const std::string& name);
[[nodiscard]] Host read_host_dump(const Path& path);

void to_json(nlohmann::json& json, const Link& link);
void to_json(nlohmann::json& json, const Usage& usage);

} // namespace gpuvm
