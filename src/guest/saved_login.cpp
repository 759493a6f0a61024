#include "guest/saved_login.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/json.hpp"
#include "gpuvm/base/stored_file.hpp"

namespace gpuvm {
namespace {

constexpr int memory_version = 1;

Path path_of(const Path& state_dir, const std::string& uuid) {
    return state_dir / ("guest-" + uuid + ".json");
}

} // namespace

SavedLogin load_guest_memory(const Path& state_dir, const std::string& uuid) {
    const Path path = path_of(state_dir, uuid);
    const auto text = read_stored_file(path);
    if (!text) {
        return {};
    }
    try {
        const Json json = parse_json_object(*text);
        require_known_version(path, field<int>(json, "version"), memory_version);
        SavedLogin memory{{optional_field<std::string>(json, "address"), optional_field<std::string>(json, "user"),
                           optional_field<std::uint16_t>(json, "port"), optional_field<std::string>(json, "identity"),
                           optional_field<std::string>(json, "jump")},
                          field<std::string>(json, "host_keys")};
        if (const auto problem = memory.login.problem()) {
            throw JsonError(*problem);
        }
        return memory;
    } catch (const JsonError& error) {
        throw Error(codes::state_damaged, path.string() + " is damaged", error.what(),
                    "remove it; gpuvm then learns the guest's host key anew");
    }
}

void store_guest_memory(const Path& state_dir, const std::string& uuid, const SavedLogin& memory) {
    const Login& login = memory.login;
    const Json json{{"version", memory_version},           {"address", or_null(login.address)},
                    {"user", or_null(login.user)},         {"port", or_null(login.port)},
                    {"identity", or_null(login.identity)}, {"jump", or_null(login.jump)},
                    {"host_keys", memory.host_keys}};
    write_stored_file(path_of(state_dir, uuid), dump_json(json) + "\n");
}

} // namespace gpuvm
