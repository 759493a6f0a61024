#include "engine/store/state.hpp"

#include "engine/store/record_file.hpp"
#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/model/step.hpp"

namespace gpuvm {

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

void to_json(Json& json, const JournalStep& step) {
    json = {{"action", step.action}, {"device", or_null(step.device)}, {"description", step.description}};
}

void from_json(const Json& json, JournalStep& step) {
    step = {field<std::string>(json, "action"), optional_field<PciAddress>(json, "device"),
            field<std::string>(json, "description")};
    if (!has(step_names(), step.action)) {
        throw JsonError("\"action\" is none that gpuvm knows");
    }
}

void to_json(Json& json, const Journal::Target& target) {
    const auto& guard = target.edit.guard;
    json = {{"connection", target.connection},
            {"uuid", target.uuid},
            {"add", Json::array()},
            {"remove", target.edit.remove},
            {"guard", guard ? Json(guard->forced) : Json()}};
    for (const Assignment& assignment : target.edit.add) {
        json["add"].push_back({{"functions", assignment.functions}, {"companion", assignment.role == Role::companion}});
    }
}

void from_json(const Json& json, Journal::Target& target) {
    const auto removed = field<std::vector<PciAddress>>(json, "remove");
    target = {field<std::string>(json, "connection"),
              field<std::string>(json, "uuid"),
              {.remove = {removed.begin(), removed.end()}}};
    for (const Json& entry : field<std::vector<Json>>(json, "add")) {
        target.edit.add.push_back({field<std::vector<PciIdentity>>(entry, "functions"),
                                   field<bool>(entry, "companion") ? Role::companion : Role::card});
    }
    if (const auto forced = optional_field<std::vector<std::string>>(json, "guard")) {
        target.edit.guard = Guard{*forced};
    }
}

namespace {

constexpr RecordFormat state_format{"state.json", 1, "'gpuvm unbind' then gives cards back"};
constexpr RecordFormat journal_format{"journal.json", 1, "'gpuvm doctor' then shows what the interrupted command left"};

Json bindings_json(const Bindings& bindings) {
    Json list = Json::array();
    for (const auto& [address, binding] : bindings) {
        list.push_back(binding);
    }
    return list;
}

Bindings bindings_field(const Json& json, const char* key) {
    Bindings bindings;
    for (const Binding& binding : field<std::vector<Binding>>(json, key)) {
        bindings[binding.device.address] = binding;
    }
    return bindings;
}

} // namespace

Bindings load_bindings(const Path& state_dir) {
    return load_record(state_dir / state_format.name, state_format,
                       [](const Json& json) { return bindings_field(json, "bindings"); })
        .value_or(Bindings());
}

void store_bindings(const Path& state_dir, const Bindings& bindings) {
    store_record(state_dir / state_format.name, state_format, {{"bindings", bindings_json(bindings)}});
}

std::optional<Journal> load_journal(const Path& state_dir) {
    return load_record(state_dir / journal_format.name, journal_format, [](const Json& json) {
        return Journal{optional_field<Journal::Target>(json, "target"), field<std::vector<JournalStep>>(json, "steps"),
                       bindings_field(json, "before"), bindings_field(json, "after")};
    });
}

void store_journal(const Path& state_dir, const Journal& journal) {
    store_record(state_dir / journal_format.name, journal_format,
                 {{"target", or_null(journal.target)},
                  {"steps", journal.steps},
                  {"before", bindings_json(journal.before)},
                  {"after", bindings_json(journal.after)}});
}

void remove_journal(const Path& state_dir) {
    remove_file(state_dir / journal_format.name);
}

void remove_state_drafts(const Path& state_dir) {
    remove_drafts(state_dir, state_format.name);
    remove_drafts(state_dir, journal_format.name);
}

} // namespace gpuvm
