#include "engine/store/state.hpp"

#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/engine/store/record_file.hpp"
#include "gpuvm/model/step.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

namespace gpuvm {

void json_fields(JsonFields& fields, Binding& binding) {
    json_fields(fields, binding.device);
    fields.nullable("host_driver", binding.host_driver);
    fields.required("persistence", binding.persistence);
    fields.required("pinned", binding.pinned);
    fields.required("release_pending", binding.release_pending);
}

namespace {

constexpr RecordFormat state_format{"state.json", 1, "without it, you give cards back to the host with gpuvm unbind"};
constexpr RecordFormat journal_format{"journal", 3, "gpuvm doctor then shows what the interrupted command left"};

/// Returns the oldest version that can hold the journal. Version 2 keeps an earlier release from recovering half of a
/// move, and version 3 has the steps of shares.
int journal_version_for(const Journal& journal) {
    constexpr std::array share_steps{step::WriteShare::name, step::EnableShareService::name, step::AwaitShare::name,
                                     step::RemoveShare::name};
    if ((journal.target && journal.target->edit.share) ||
        std::ranges::any_of(journal.steps, [&](const JournalStep& step) { return has(share_steps, step.action); })) {
        return 3;
    }
    return journal.source ? 2 : 1;
}

Json write_bindings(const Bindings& bindings) {
    Json array = Json::array();
    for (const auto& [address, binding] : bindings) {
        array.push_back(to_json_value(binding));
    }
    return array;
}

Bindings read_bindings(const Json& json) {
    Bindings bindings;
    for (const Binding& binding : value_as<std::vector<Binding>>(json)) {
        bindings[binding.device.address] = binding;
    }
    return bindings;
}

/// Bindings are stored as an array. Each entry has its own address.
constexpr JsonForm<Bindings> bindings_form{write_bindings, read_bindings};

std::string read_action(const Json& json) {
    auto action = value_as<std::string>(json);
    if (!has(step_names(), action)) {
        throw JsonError("the action is not one that gpuvm knows");
    }
    return action;
}

constexpr JsonForm<std::string> action_form{to_json_value<std::string>, read_action};

/// The journal stores a role as true for a companion device, and as false for a card.
constexpr JsonForm<Role> companion_form{
    [](const Role& role) { return Json(role == Role::companion); },
    [](const Json& json) { return value_as<bool>(json) ? Role::companion : Role::card; }};

/// The journal stores a guard as the array of its forced codes.
constexpr JsonForm<Guard> guard_form{[](const Guard& guard) { return Json(guard.forced); },
                                     [](const Json& json) { return Guard{value_as<std::vector<std::string>>(json)}; }};

void state_file_fields(JsonFields& fields, Bindings& bindings) {
    fields.required("bindings", bindings, bindings_form);
}

} // namespace

void json_fields(JsonFields& fields, JournalStep& step) {
    fields.required("action", step.action, action_form);
    fields.nullable("device", step.device);
    fields.required("description", step.description);
}

void json_fields(JsonFields& fields, Assignment& assignment) {
    fields.required("functions", assignment.functions);
    fields.required("companion", assignment.role, companion_form);
}

void json_fields(JsonFields& fields, DomainShare& share) {
    fields.required("gpus", share.gpus);
    fields.required("memory_bytes", share.memory_bytes);
    fields.required("file_bytes", share.file_bytes);
    fields.nullable("compute_percent", share.compute_percent);
    fields.optional("mps", share.mps);
    fields.optional("from", share.from);
}

void json_fields(JsonFields& fields, ShareEdit& edit) {
    fields.nullable("after", edit.share);
}

void json_fields(JsonFields& fields, Journal::Target& target) {
    fields.required("connection", target.connection);
    fields.required("uuid", target.uuid);
    fields.required("add", target.edit.add);
    fields.required("remove", target.edit.remove);
    fields.nullable("guard", target.edit.guard, guard_form);
    if (fields.is_reading() || target.edit.share) {
        fields.nullable("share", target.edit.share);
    }
}

void json_fields(JsonFields& fields, Journal& journal) {
    fields.nullable("target", journal.target);
    fields.required("steps", journal.steps);
    fields.required("before", journal.before, bindings_form);
    fields.required("after", journal.after, bindings_form);
    if (fields.is_reading() || journal.source) {
        fields.nullable("source", journal.source);
    }
}

Bindings load_bindings(const Path& state_dir) {
    return load_record(state_dir / state_format.name, state_format,
                       [](const Json& json) { return JsonFields::read(json, state_file_fields); })
        .value_or(Bindings());
}

void store_bindings(const Path& state_dir, const Bindings& bindings) {
    store_record(state_dir / state_format.name, state_format, JsonFields::write(bindings, state_file_fields));
}

std::vector<std::string> journal_names(const Path& state_dir) {
    std::vector<std::string> names;
    for (const Path& path : record_paths(state_dir, journal_format)) {
        names.push_back(path.filename());
    }
    // A user who saves a copy of a journal under some similar name must not get it recovered.
    std::erase_if(names, [](const std::string& name) {
        const std::string stem = Path(name).stem();
        return name != usual_journal_name &&
               !(stem.starts_with("journal-") && parse_number<unsigned>(stem.substr(stem.find('-') + 1)));
    });
    return names;
}

std::string unused_journal_name(const Path& state_dir) {
    std::string name = usual_journal_name;
    for (int number = 2; is_present(state_dir / name); ++number) {
        name = "journal-" + std::to_string(number) + ".json";
    }
    return name;
}

std::string journal_reservation(const Path& state_dir, const std::string& name) {
    // The folder is named by its inode, since containers can see one folder under several paths.
    struct stat folder {};
    stat(state_dir.c_str(), &folder);
    return fmt::format("{}:{}/{}", folder.st_dev, folder.st_ino, name);
}

std::optional<Journal> load_journal(const Path& state_dir, const std::string& name) {
    return load_record(state_dir / name, journal_format, value_as<Journal>);
}

void store_journal(const Path& state_dir, const Journal& journal, const std::string& name) {
    store_record(state_dir / name, {journal_format.name, journal_version_for(journal), journal_format.after_removal},
                 to_json_value(journal));
}

void remove_journal(const Path& state_dir, const std::string& name) {
    remove_file(state_dir / name);
}

void remove_temporary_state_files(const Path& state_dir) {
    remove_temporary_files(state_dir, state_format.name);
    remove_temporary_files(state_dir, journal_format.name);
    remove_temporary_files(state_dir, "share-");
}

} // namespace gpuvm
