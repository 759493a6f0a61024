#pragma once

// This header is heavy. Source files include it; other headers never do.

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/json.hpp"
#include "gpuvm/base/stored_file.hpp"
#include "gpuvm/base/time.hpp"

/// A JSON file of the state folder, with a version.
namespace gpuvm {

struct RecordFormat {
    /// The file's name, or where there are several, how their names start.
    const char* name;
    int version;
    /// What follows from moving a damaged file away.
    const char* without_it;
};

/// Empty if there is no such file. Throws `state-damaged` or `format-newer`.
template <typename Reader>
auto load_record(const Path& path, const RecordFormat& format, Reader read) -> std::optional<decltype(read(Json()))> {
    const auto text = read_stored_file(path);
    if (!text) {
        return std::nullopt;
    }
    try {
        const Json json = parse_json_object(*text);
        require_known_version(path, field<int>(json, "version"), format.version);
        return read(json);
    } catch (const JsonError& error) {
        throw Error(codes::state_damaged, path.string() + " is damaged", error.what(),
                    std::string("restore it from a backup, or move it away; ") + format.without_it);
    }
}

inline void store_record(const Path& path, const RecordFormat& format, Json json) {
    json["version"] = format.version;
    write_stored_file(path, dump_json(json) + "\n");
}

/// The file for one of several records.
[[nodiscard]] inline Path record_path(const Path& state_dir, const RecordFormat& format, const std::string& key) {
    return state_dir / (format.name + key + ".json");
}

[[nodiscard]] inline std::vector<Path> record_paths(const Path& state_dir, const RecordFormat& format) {
    std::vector<Path> paths;
    for (const std::string& name : list_folder(state_dir)) {
        if (name.starts_with(format.name) && name.ends_with(".json")) {
            paths.push_back(state_dir / name);
        }
    }
    return paths;
}

/// Times are stored as seconds since 1970.
[[nodiscard]] inline Json time_json(Time time) {
    return time.time_since_epoch().count();
}

[[nodiscard]] inline Time time_field(const Json& json, const char* key) {
    return Time(std::chrono::seconds(field<std::uint32_t>(json, key)));
}

} // namespace gpuvm
