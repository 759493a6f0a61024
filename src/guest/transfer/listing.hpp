#pragma once

#include "gpuvm/guest/transfer/copy.hpp"

#include <ctime>

/// What another machine has below a path, as its find and stat tell it. Nothing in that is trusted.
namespace gpuvm {

/// A file, a folder or a link on the other side.
struct RemoteFile {
    /// As find prints it: "." or "./a/b". It never leads upwards.
    std::string name;
    mode_t mode = 0;
    off_t size = 0;
    bool has_holes = false;
    bool has_hard_links = false;
    /// The device and the inode's number.
    std::string inode;
    timespec modified = {};
    /// A hash that every change of the file alters, since the time of the inode's last change is part of it.
    std::size_t change_hash = 0;
    /// A hash of its name, inode, size and time of modification. A new mode, owner or hard link leaves it alone.
    std::size_t identity_hash = 0;

    /// Reads one record of `stat_format`, without its end. Throws `copy-failed`.
    [[nodiscard]] static RemoteFile parse(std::string_view record);
};

/// Each record ends with two slashes and a newline, which no name that find prints can contain.
inline constexpr std::string_view stat_format = "'%f|%s|%b|%h|%d:%i|%Y|%y|%z|%n//'";

/// Cuts a script's output into such records.
class StatRecordReader {
public:
    explicit StatRecordReader(RemoteScript& script) : script_(script) {}

    /// Empty at the script's end. Throws `copy-failed`.
    [[nodiscard]] std::optional<std::string> next();

private:
    RemoteScript& script_;
    std::string unread_;
    std::size_t start_ = 0;
};

/// The files of one path, each folder before its contents. The path itself is followed if it is a link. They come as
/// they are asked for, so their number costs no memory.
class RemoteListing {
public:
    /// Where the path is.
    struct Location {
        /// The path if it is a folder, and else its parent, without links. Files' names start there.
        Path folder;
        /// The working folder, without links.
        Path work;
        bool is_folder = false;
        bool is_pseudo_file_system = false;
        bool has_gnu_tar = false;
    };

    RemoteListing(const RemoteFolder& remote, const Path& source);

    /// Empty if there is no such path.
    [[nodiscard]] const std::optional<Location>& location() const { return location_; }
    /// Empty after the last.
    [[nodiscard]] std::optional<RemoteFile> next();
    /// After the last file: why the list is not complete, if it is not.
    [[nodiscard]] std::optional<std::string> error_text();

private:
    const RemoteFolder& remote_;
    RemoteScript script_;
    StatRecordReader records_{script_};
    std::optional<Location> location_;
};

/// The start of a script that makes stat's output the same whatever the account has set.
inline constexpr std::string_view plain_environment = "export LC_ALL=C TZ=UTC0; unset CDPATH TAR_OPTIONS\n";

} // namespace gpuvm
