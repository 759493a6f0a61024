#include "gpuvm/apply/state.hpp"

#include "gpuvm/base/json.hpp"
#include "gpuvm/base/stored_file.hpp"

namespace gpuvm {

constexpr int state_version = 1;
constexpr const char* state_file = "state.json";

void to_json(Json& json, const Binding& binding) {
    json = binding.device;
    json.update({{"host_driver", or_null(binding.host_driver)},
                 {"persistence", binding.persistence},
                 {"pinned", binding.pinned},
                 {"release_pending", binding.release_pending}});
}

void from_json(const Json& json, Binding& binding) {
    binding = {json.get<PciIdentity>(), optional_field<std::string>(json, "host_driver"),
               field<bool>(json, "persistence"), field<bool>(json, "pinned"), field<bool>(json, "release_pending")};
}

Bindings load_bindings(const Path& state_dir) {
    const Path path = state_dir / state_file;
    const auto text = read_stored_file(path);
    if (!text) {
        return {};
    }
    try {
        const Json json = parse_json_object(*text);
        require_known_version(path, field<int>(json, "version"), state_version);
        Bindings bindings;
        for (const Binding& binding : field<std::vector<Binding>>(json, "bindings")) {
            bindings[binding.device.address] = binding;
        }
        return bindings;
    } catch (const JsonError& error) {
        throw Error(codes::state_damaged, path.string() + " is damaged", error.what(),
                    "restore it from a backup, or move it away; 'gpuvm unbind' then gives cards back");
    }
}

void store_bindings(const Path& state_dir, const Bindings& bindings) {
    Json list = Json::array();
    for (const auto& [address, binding] : bindings) {
        list.push_back(binding);
    }
    write_stored_file(state_dir / state_file, dump_json({{"version", state_version}, {"bindings", list}}) + "\n");
}

} // namespace gpuvm
