#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/guest/ssh/script.hpp"

/// Types and helpers that the copies to and from another machine share.
namespace gpuvm {

/// The working folder on the other machine of a copy.
struct RemoteFolder {
    /// Returns the program that runs a command on that machine.
    std::function<Program(const std::string& command)> shell;
    std::string path;
    /// The machine's name in messages, such as "the guest".
    std::string machine;
};

/// A file or a folder to copy.
struct Copy {
    /// The path on the sending machine. Each ".." is kept, since the part before it may be a symbolic link.
    Path source;
    /// The path on the receiving machine, relative to its working folder. A source below the sender's working folder
    /// keeps its relative path. Any other source keeps only its last component.
    Path name;

    /// Parses a path from --copy-in or --copy-out. Throws `usage`.
    [[nodiscard]] static Copy of(const std::string& given);
};

/// Joins two paths, either of which may be empty or ".".
[[nodiscard]] Path path_below(const Path& top, const Path& subpath);
/// Returns whether `path` is `top` or below it. It compares only the names, and follows no links.
[[nodiscard]] bool is_within(const Path& path, const Path& top);

/// A list for a message, which keeps its first few items and counts the rest.
class TruncatedList {
public:
    void add(std::string_view item);
    [[nodiscard]] bool empty() const { return count_ == 0; }
    /// Returns text such as "a, b, and 3 more".
    [[nodiscard]] std::string str() const;

private:
    std::vector<std::string> first_;
    std::size_t count_ = 0;
};

/// Returns the first line of a program's standard error, which usually names the cause of the later lines.
[[nodiscard]] std::string first_error_line(std::string_view errors);

/// A shell condition that is true if tar is GNU tar. Only GNU tar keeps sparse files and fractions of seconds.
inline constexpr std::string_view has_gnu_tar = "tar --version 2>/dev/null | grep -q 'GNU tar'";

/// Returns whether a type from statfs(2) is that of /proc, /sys or the like, whose files have no true size or time.
[[nodiscard]] bool is_pseudo_file_system(std::uint64_t type);

/// Waits for a script's next output, and returns it. Returns an empty string once the script has ended. Only the start
/// of the script's standard error is kept.
[[nodiscard]] std::string next_output(RemoteScript& script);
/// Discards the rest of a script's output, and returns its exit status. Throws `guest-unreachable` if the login ends
/// first.
[[nodiscard]] int finish_script(RemoteScript& script, const RemoteFolder& remote);

} // namespace gpuvm
