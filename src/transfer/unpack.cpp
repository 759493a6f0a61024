#include "gpuvm/transfer/unpack.hpp"

#include "gpuvm/transfer/archive.hpp"

#include <algorithm>
#include <set>

namespace gpuvm {
namespace {

la_ssize_t read_block(archive* /*reader*/, void* data, const void** bytes) {
    try {
        const std::string_view block = (*static_cast<const ByteSource*>(data))();
        *bytes = block.data();
        return static_cast<la_ssize_t>(block.size());
    } catch (const Error&) {
        return -1; // No exception may pass through C.
    }
}

using Parts = std::vector<Path>;

/// Without "." and empty ones. That of an absolute path starts with "/".
Parts parts_of(const Path& path) {
    Parts parts;
    std::copy_if(path.begin(), path.end(), std::back_inserter(parts),
                 [](const Path& part) { return !part.empty() && part != "."; });
    return parts;
}

bool only_descends(Parts::const_iterator first, Parts::const_iterator end) {
    return std::none_of(first, end, [](const Path& part) { return part == ".." || part.is_absolute(); });
}

class Unpacker {
public:
    /// The user's own links on the way to `name` are followed, and no other ever is.
    Unpacker(const Path& folder, const Path& name)
        : name_(parts_of(name)), top_(std::filesystem::weakly_canonical(std::filesystem::absolute(folder / name))),
          writer_(GPUVM_ARCHIVE(write_disk_new)(), codes::copy_failed, "write " + name.string()) {
        constexpr int options = ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_SECURE_SYMLINKS;
        writer_.check(GPUVM_ARCHIVE(write_disk_set_options)(writer_.get(), options));
    }

    /// False if it is left out.
    bool take(const Archive& reader, archive_entry* entry, const char* name) {
        const auto place = place_of(name);
        if (!place || !admit(entry, *place)) {
            return false;
        }
        const bool is_folder = GPUVM_ARCHIVE(entry_filetype)(entry) == AE_IFDIR;
        if (is_folder && std::filesystem::is_directory(std::filesystem::symlink_status(path_of(*place)))) {
            return true; // It keeps its permissions.
        }
        GPUVM_ARCHIVE(entry_copy_pathname)(entry, path_of(*place).c_str());
        // The job's runner has to be able to remove it all.
        GPUVM_ARCHIVE(entry_set_perm)(entry, (GPUVM_ARCHIVE(entry_perm)(entry) & 0777U) | (is_folder ? 0700U : 0400U));
        writer_.check(GPUVM_ARCHIVE(write_header)(writer_.get(), entry));
        copy_contents(reader, writer_);
        writer_.check(GPUVM_ARCHIVE(write_finish_entry)(writer_.get()));
        return true;
    }

    void finish() const { writer_.check(GPUVM_ARCHIVE(write_close)(writer_.get())); }

private:
    /// Relative to the top. Empty for a name outside it.
    [[nodiscard]] std::optional<Parts> place_of(const char* name) const {
        const Parts parts = parts_of(name);
        const auto [own, rest] = std::ranges::mismatch(name_, parts);
        return own == name_.end() && only_descends(rest, parts.end()) ? std::optional(Parts(rest, parts.end()))
                                                                      : std::nullopt;
    }

    [[nodiscard]] Path path_of(const Parts& place) const {
        Path path = top_;
        for (const Path& part : place) {
            path /= part;
        }
        return path;
    }

    /// A link may climb through real folders, and then only descend. So no chain of links leads out.
    static bool stays_inside(const Parts& place, const char* target) {
        const Parts parts = parts_of(target != nullptr ? target : "/");
        const auto descent = std::ranges::find_if(parts, [](const Path& part) { return part != ".."; });
        return std::cmp_less(descent - parts.begin(), place.size()) && only_descends(descent, parts.end());
    }

    bool admit(archive_entry* entry, const Parts& place) {
        const auto kind = GPUVM_ARCHIVE(entry_filetype)(entry);
        files_.erase(place);
        // A hard link to a symbolic one would move that to another depth.
        if (const char* other = GPUVM_ARCHIVE(entry_hardlink)(entry)) {
            const auto target = place_of(other);
            if (!target || !files_.contains(*target)) {
                return false;
            }
            GPUVM_ARCHIVE(entry_copy_hardlink)(entry, path_of(*target).c_str());
        } else if (kind != AE_IFREG) {
            return kind == AE_IFDIR || (kind == AE_IFLNK && stays_inside(place, GPUVM_ARCHIVE(entry_symlink)(entry)));
        }
        files_.insert(place);
        return true;
    }

    Parts name_;
    Path top_;
    Archive writer_;
    /// The plain ones that it has written.
    std::set<Parts> files_;
};

} // namespace

std::vector<std::string> unpack(const ByteSource& source, const Path& folder, const Path& name) {
    constexpr std::size_t most_named = 20;
    Unpacker unpacker(folder, name);
    const Archive reader(GPUVM_ARCHIVE(read_new)(), codes::copy_failed, "receive " + name.string());
    reader.check(GPUVM_ARCHIVE(read_support_format_tar)(reader.get()));
    reader.check(GPUVM_ARCHIVE(read_support_format_empty)(reader.get()));
    ByteSource own = source;
    reader.check(GPUVM_ARCHIVE(read_open)(reader.get(), &own, nullptr, read_block, nullptr));
    std::vector<std::string> left_out;
    archive_entry* entry = nullptr;
    for (int result = 0; (result = GPUVM_ARCHIVE(read_next_header)(reader.get(), &entry)) != ARCHIVE_EOF;) {
        reader.check(result == ARCHIVE_RETRY ? ARCHIVE_FATAL : result);
        const char* given = GPUVM_ARCHIVE(entry_pathname)(entry);
        const std::string entry_name = given != nullptr ? given : "/";
        if (!unpacker.take(reader, entry, entry_name.c_str()) && left_out.size() < most_named) {
            left_out.push_back(entry_name.substr(0, 200));
        }
    }
    unpacker.finish();
    return left_out;
}

} // namespace gpuvm
