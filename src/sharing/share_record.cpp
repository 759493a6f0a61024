#include "gpuvm/sharing/share_record.hpp"

#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/base/json.hpp"
#include "gpuvm/base/stored_file.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/channel/layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace gpuvm::sharing {

void json_fields(JsonFields& fields, ShareRecord& record) {
    fields.required("uuid", record.uuid);
    fields.required("domain", record.domain);
    fields.required("gpus", record.gpus);
    fields.required("memory_bytes", record.memory_bytes);
    fields.required("file_bytes", record.file_bytes);
    fields.nullable("compute_percent", record.compute_percent);
    fields.optional("mps", record.mps);
    fields.optional("from", record.from);
    fields.optional("lent_to", record.lent_to);
}

namespace {

constexpr int record_version = 1;
constexpr std::string_view record_prefix = "share-";
constexpr std::string_view record_suffix = ".json";
/// This is far beyond any card, and keeps every sum of shares from overflowing.
constexpr std::uint64_t max_memory_bytes = std::uint64_t{1} << 44U;

void require_sound_record(const ShareRecord& record, const std::string& uuid) {
    if (record.uuid != uuid) {
        throw JsonError("its uuid is not the one in its name");
    }
    if (record.domain.size() > max_name_bytes) {
        throw JsonError("its domain is too long for a name");
    }
    if (record.from.size() > max_name_bytes || record.lent_to.size() > max_name_bytes) {
        throw JsonError("its from or its lent_to is too long for a name");
    }
    if (!record.from.empty() && !record.lent_to.empty()) {
        throw JsonError("it has both from and lent_to");
    }
    if (!is_card_list(record.gpus)) {
        throw JsonError(fmt::format("its gpus are not 1 to {} different cards", max_share_cards));
    }
    if (record.compute_percent && (*record.compute_percent == 0 || *record.compute_percent > whole_card_percent)) {
        throw JsonError("its compute_percent is not from 1 to 100");
    }
    if (record.memory_bytes == 0 || record.memory_bytes > max_memory_bytes) {
        throw JsonError("its memory_bytes is 0, or more than " + format_bytes(max_memory_bytes));
    }
    if (!is_file_size(record.file_bytes)) {
        throw JsonError(fmt::format("its file_bytes is not a multiple of {} from {} to {}",
                                    format_bytes(file_alignment), format_bytes(min_file_bytes),
                                    format_bytes(channel::max_window_bytes)));
    }
}

} // namespace

bool is_file_size(std::uint64_t bytes) {
    return bytes >= min_file_bytes && bytes <= channel::max_window_bytes && bytes % file_alignment == 0;
}

bool is_card_list(const std::vector<PciAddress>& gpus) {
    return !gpus.empty() && gpus.size() <= max_share_cards && std::set(gpus.begin(), gpus.end()).size() == gpus.size();
}

std::optional<unsigned> parse_compute_percent(std::string_view text) {
    const unsigned percent = parse_number<unsigned>(text).value_or(0);
    return percent >= 1 && percent <= whole_card_percent ? std::optional(percent) : std::nullopt;
}

bool is_domain_uuid(std::string_view text) {
    constexpr std::string_view pattern = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
    return std::ranges::equal(text, pattern, [](char letter, char expected) {
        return expected == 'x' ? contains("0123456789abcdef", {&letter, 1}) : letter == expected;
    });
}

Path record_path(const Path& state_dir, const std::string& uuid) {
    if (!is_domain_uuid(uuid)) {
        throw Error(codes::state_damaged, fmt::format("'{}' cannot name a share", printable(uuid)),
                    "it is not the UUID of a domain", "restore the state folder from a backup");
    }
    return state_dir / fmt::format("{}{}{}", record_prefix, uuid, record_suffix);
}

std::optional<ShareRecord> load_share(const Path& state_dir, const std::string& uuid) {
    const Path path = record_path(state_dir, uuid);
    const auto text = read_stored_file(path);
    if (!text) {
        return std::nullopt;
    }
    try {
        const Json json = parse_json_object(*text);
        require_known_version(path, field<int>(json, "version"), record_version);
        auto record = value_as<ShareRecord>(json);
        require_sound_record(record, uuid);
        return record;
    } catch (const JsonError& error) {
        throw Error(codes::state_damaged, path.string() + " is damaged", error.what(),
                    "remove the file, and give the domain its share again");
    }
}

std::vector<std::string> shared_domains(const Path& state_dir) {
    std::vector<std::string> uuids;
    for (const std::string& name : list_folder(state_dir)) {
        if (name.starts_with(record_prefix) && name.ends_with(record_suffix)) {
            std::string uuid =
                name.substr(record_prefix.size(), name.size() - record_prefix.size() - record_suffix.size());
            if (is_domain_uuid(uuid)) {
                uuids.push_back(std::move(uuid));
            }
        }
    }
    return uuids;
}

void store_share(const Path& state_dir, const ShareRecord& record) {
    Json json = to_json_value(record);
    json["version"] = record_version;
    write_stored_file(record_path(state_dir, record.uuid), dump_json(json) + "\n");
}

void remove_share(const Path& state_dir, const std::string& uuid) {
    remove_file(record_path(state_dir, uuid));
}

} // namespace gpuvm::sharing
