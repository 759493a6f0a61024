#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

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

    /// open(2) with O_CLOEXEC. On failure the result is false and errno is set.
    [[nodiscard]] static Fd open(const Path& path, int flags, unsigned mode = 0);

    [[nodiscard]] int get() const { return number_; }
    explicit operator bool() const { return number_ >= 0; }
    void close();

private:
    int number_ = -1;
};

struct Pipe {
    Pipe();

    Fd read;
    Fd write;
};

/// Appends one read(2) to `text`. Returns what read(2) does: the count, 0 at the end, or -1.
long read_some(int fd, std::string& text);
/// Reads to the end, or until it has more than `limit` bytes. Empty on failure, with errno set.
[[nodiscard]] std::optional<std::string> read_all(int fd, std::size_t limit);
/// False on failure, with errno set.
[[nodiscard]] bool write_all(int fd, std::string_view text);

/// Empty on failure, with errno set.
[[nodiscard]] std::optional<std::string> read_file(const Path& path);
/// The names in a folder, sorted. None if it cannot be read.
[[nodiscard]] std::vector<std::string> list_folder(const Path& folder);
/// Like std::filesystem::exists, but false where that throws.
[[nodiscard]] bool is_present(const Path& path);

} // namespace gpuvm
