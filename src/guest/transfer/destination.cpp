#include "guest/transfer/destination.hpp"

#include "gpuvm/guest/transfer/copy.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

using std::filesystem::file_type;

file_type type_without_following(const Path& path) {
    std::error_code ignored;
    return std::filesystem::symlink_status(path, ignored).type();
}

Error clash_at(const Path& path, const std::string& what) {
    return {codes::copy_failed, "could not write " + path.string(), path.string() + " is " + what, "move it away"};
}

/// False if the folder was there.
bool ensure_folder(const Path& path, mode_t mode) {
    if (mkdir(path.c_str(), mode) == 0) {
        return true;
    }
    if (errno != EEXIST) {
        throw errno_error("create " + path.string());
    }
    if (type_without_following(path) != file_type::directory) {
        throw clash_at(path, "no folder here");
    }
    return false;
}

/// A link may climb through real folders, and then only descend. So no chain of links leads out.
bool stays_inside(const Path& place, const Path& target) {
    std::vector<Path> parts;
    std::copy_if(target.begin(), target.end(), std::back_inserter(parts),
                 [](const Path& part) { return !part.empty() && part != "."; });
    const auto descent = std::ranges::find_if(parts, [](const Path& part) { return part != ".."; });
    return target.is_relative() && descent - parts.begin() < std::distance(place.begin(), place.end()) &&
           std::find(descent, parts.end(), "..") == parts.end();
}

/// For links and folders, whose times are not worth a failure.
void try_to_set_time(const Path& path, timespec modified) {
    const std::array<timespec, 2> times{{{0, UTIME_OMIT}, modified}};
    utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

} // namespace

Destination::Destination(Path root, Path name, DraftNames& drafts)
    : root_(std::move(root)), name_(std::move(name)), drafts_(drafts) {}

Path Destination::reach(const Path& place) {
    if (top_.empty()) {
        // The root is never made: if it has been removed, nobody wants these files.
        Path folder = std::filesystem::canonical(root_);
        for (const Path& part : name_.parent_path()) {
            folder = std::filesystem::weakly_canonical(folder / part);
            ensure_folder(folder, ACCESSPERMS);
        }
        top_ = std::filesystem::weakly_canonical(path_below(folder, name_.filename()));
    }
    Path path = path_below(top_, place);
    if (path.parent_path() != checked_) {
        Path folder = top_;
        for (const Path& part : place) {
            ensure_folder(folder, ACCESSPERMS);
            folder /= part;
        }
        checked_ = path.parent_path();
    }
    return path;
}

Path Destination::reach_file(const Path& place) {
    Path path = reach(place);
    const file_type type = type_without_following(path);
    if (type == file_type::directory) {
        throw clash_at(path, "a folder here");
    }
    if (type != file_type::not_found && type != file_type::none && type != file_type::regular &&
        type != file_type::symlink) {
        throw clash_at(path, "a special file here");
    }
    return path;
}

void Destination::make_folder(const Path& place, mode_t mode, timespec modified) {
    // The job's runner has to be able to remove it all.
    if (const Path path = reach(place); ensure_folder(path, (mode & ACCESSPERMS) | S_IRWXU)) {
        new_folders_.emplace_back(path, modified);
    }
}

std::unique_ptr<Draft> Destination::begin_file(const Path& place, mode_t mode) {
    return std::make_unique<Draft>(drafts_, reach_file(place), (mode & ACCESSPERMS) | S_IRUSR);
}

bool Destination::make_symlink(const Path& place, const Path& target, timespec modified) {
    if (!stays_inside(place, target)) {
        return false;
    }
    const Path path = reach_file(place);
    replace_with_symlink(drafts_, path, target);
    try_to_set_time(path, modified);
    return true;
}

void Destination::make_hard_link(const Path& place, const Path& target) {
    const Path original = reach(target);
    // A hard link to a symbolic one would move that to another depth.
    if (type_without_following(original) != file_type::regular) {
        throw clash_at(original, "no plain file");
    }
    replace_with_hard_link(drafts_, reach_file(place), original);
}

void Destination::finish() const {
    for (const auto& [path, modified] : new_folders_) {
        try_to_set_time(path, modified);
    }
}

} // namespace gpuvm
