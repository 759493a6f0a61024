#include "cli/options/config.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/stored_file.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/base/user_file.hpp"
#include "gpuvm/base/user_json.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {
namespace {

constexpr int config_version = 1;
constexpr const char* default_path = "/etc/gpuvm/config.json";

void require_known_keys(const Json& object, const std::vector<std::string>& keys, const std::string& name) {
    if (!object.is_object()) {
        throw JsonError(fmt::format("expected an object with {}", join(keys)));
    }
    for (const auto& member : object.items()) {
        if (!has(keys, member.key())) {
            throw Error(codes::bad_config, fmt::format("{} has an unknown key '{}'", name, member.key().substr(0, 80)),
                        "", suggest(member.key().substr(0, 80), keys, "the keys there are " + join(keys)));
        }
    }
}

Duration duration_field(const Json& json, const char* key, Duration fallback) {
    if (!json.contains(key) || json[key].is_null()) {
        return fallback;
    }
    const auto duration = parse_duration(json[key].is_number() ? json[key].dump() : field<std::string>(json, key));
    if (!duration) {
        throw JsonError(fmt::format(R"("{}" is not a duration such as "90s" or "5m")", key));
    }
    return *duration;
}

/// A relative path would mean something else from each working folder.
std::optional<std::string> path_field(const Json& json, const char* key) {
    const auto path = optional_field<std::string>(json, key);
    if (!path) {
        return std::nullopt;
    }
    if (!path->starts_with('/') && !(path->starts_with("~/") && std::string_view(key) == "identity")) {
        throw JsonError(fmt::format("\"{}\" is not an absolute path", key));
    }
    // A file's name may end in a space. It is padding only if the path starts with one too.
    const std::string written = as_written(json[key]);
    return written.starts_with(*path) ? written : *path;
}

std::map<std::string, std::vector<PciAddress>> pools_field(const Json& json) {
    std::map<std::string, std::vector<PciAddress>> pools;
    for (const auto& [name, texts] : field(json, "pools", std::map<std::string, std::vector<std::string>>())) {
        std::vector<PciAddress>& cards = pools[std::string(trim_pasted(name))];
        for (const std::string& text : texts) {
            const auto address = PciAddress::parse(text);
            if (!address || PciId::parse(text)) {
                throw JsonError(fmt::format("'{}' in pool \"{}\" is no PCI address such as 81:00.0", text.substr(0, 80),
                                            name.substr(0, 80)));
            }
            cards.push_back(*address);
        }
    }
    return pools;
}

} // namespace

Config parse_config(std::string_view text, const std::string& name) {
    try {
        const Json json = parse_user_json(text);
        require_known_version(name, field(json, "version", config_version), config_version);
        require_known_keys(json, {"version", "state_dir", "boot_timeout", "check_timeout", "ssh", "pools"}, name);
        const Json ssh = field(json, "ssh", Json::object());
        require_known_keys(ssh, {"user", "port", "identity", "jump"}, name);

        const Config defaults;
        Config config{path_field(json, "state_dir").value_or(defaults.state_dir),
                      duration_field(json, "boot_timeout", defaults.boot_timeout),
                      duration_field(json, "check_timeout", defaults.check_timeout),
                      {.user = optional_field<std::string>(ssh, "user"),
                       .port = optional_field<std::uint16_t>(ssh, "port"),
                       .identity = path_field(ssh, "identity"),
                       .jump = optional_field<std::string>(ssh, "jump")},
                      pools_field(json)};
        if (const auto problem = config.login.problem()) {
            throw JsonError(*problem);
        }
        return config;
    } catch (const JsonError& error) {
        throw Error(codes::bad_config, name + " is not a valid configuration", error.what(),
                    "correct it; configs/config.json shows every key");
    }
}

Config load_config(const std::optional<std::string>& path) {
    if (!path && !is_present(default_path)) {
        return {};
    }
    const Path file = path.value_or(default_path);
    return parse_config(read_user_file(file, limits::json_bytes, codes::bad_config), user_file_name(file));
}

} // namespace gpuvm::cli
