#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

/// File descriptors, and plain reading and writing of files.
namespace gpuvm {

using Path = std::filesystem::path;

/// Owns a file descriptor.
class Fd {
public:
    Fd() = default;
    explicit Fd(int number) : number_(number) {}
    Fd(const Fd&) = delete;
    Fd(Fd&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Fd& operator=(const Fd&) = delete;
    Fd& operator=(Fd&& other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }
    ~Fd() { close(); }

    /// Calls open(2) with O_CLOEXEC. On failure the result converts to false, and errno is set.
    [[nodiscard]] static Fd open(const Path& path, int flags, unsigned mode = 0);

    [[nodiscard]] int get() const { return number_; }
    explicit operator bool() const { return number_ >= 0; }
    void close();

private:
    int number_ = -1;
};

/// Owns both ends of a new pipe. The constructor throws `system-error` on failure.
struct Pipe {
    Pipe();

    Fd read;
    Fd write;
};

/// Calls read(2) once and appends the bytes to `text`. Returns their count, 0 at the end of the file, or -1.
long read_some(int fd, std::string& text);
/// Reads until the end of the file, or until more than `limit` bytes are read. On failure it returns nothing and sets
/// errno.
[[nodiscard]] std::optional<std::string> read_all(int fd, std::size_t limit);
/// Writes all of `text`. On failure it returns false and sets errno.
[[nodiscard]] bool write_all(int fd, std::string_view text);

/// Reads a whole file. On failure it returns nothing and sets errno.
[[nodiscard]] std::optional<std::string> read_file(const Path& path);
/// Returns the sorted names in a folder. The list is empty if the folder cannot be read.
[[nodiscard]] std::vector<std::string> list_folder(const Path& folder);
/// Returns whether the path exists. Unlike std::filesystem::exists, it returns false on an error and never throws.
[[nodiscard]] bool is_present(const Path& path);

} // namespace gpuvm
