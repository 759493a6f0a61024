#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/guest/ssh/script.hpp"

/// What the copies to and from another machine have in common.
namespace gpuvm {

/// The working folder on the other side.
struct RemoteFolder {
    /// The program that runs a command there.
    std::function<Program(const std::string& command)> shell;
    std::string path;
    /// For messages, such as "the guest".
    std::string machine;
};

/// A file or a folder to copy.
struct Copy {
    /// The path on the sending side. It keeps each "..", since the part before that may be a link.
    Path source;
    /// The path below the working folder of the receiving side: the same place for a source below the working folder,
    /// and the last name of any other.
    Path name;

    /// Throws `usage`.
    [[nodiscard]] static Copy of(const std::string& given);
};

/// `top` and `subpath` as one path, where either may be empty or ".".
[[nodiscard]] Path path_below(const Path& top, const Path& subpath);
/// Whether `path` is `top` or below it, by their names alone.
[[nodiscard]] bool is_within(const Path& path, const Path& top);

/// The first few of many items, for a message.
class TruncatedList {
public:
    void add(std::string_view item);
    [[nodiscard]] bool empty() const { return count_ == 0; }
    /// Such as "a, b, and 3 more".
    [[nodiscard]] std::string str() const;

private:
    std::vector<std::string> first_;
    std::size_t count_ = 0;
};

/// The first line of a program's errors, which is the cause of the others.
[[nodiscard]] std::string first_error_line(std::string_view errors);

/// A shell condition that holds where tar is GNU's. Only that tar knows holes and fractions of seconds.
inline constexpr std::string_view has_gnu_tar = "tar --version 2>/dev/null | grep -q 'GNU tar'";

/// Whether a type from statfs(2) is that of /proc, /sys or the like, whose files have no true size or time.
[[nodiscard]] bool is_pseudo_file_system(std::uint64_t type);

/// Waits for a script's next output, and takes it. Empty once the script has ended. Only the start of its errors stays.
[[nodiscard]] std::string next_output(RemoteScript& script);
/// Drops the rest of a script's output, and returns its status. Throws `guest-unreachable` if the login ends first.
[[nodiscard]] int finish_script(RemoteScript& script, const RemoteFolder& remote);

} // namespace gpuvm
