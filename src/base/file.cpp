#include "gpuvm/base/file.hpp"

#include "gpuvm/base/error.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>

namespace gpuvm {

Fd Fd::open(const Path& path, int flags, unsigned mode) {
    return Fd(::open(path.c_str(), flags | O_CLOEXEC, mode));
}

void Fd::close() {
    if (number_ >= 0) {
        const int saved = errno;
        ::close(std::exchange(number_, -1));
        errno = saved;
    }
}

Pipe::Pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
        throw errno_error("create a pipe");
    }
    read = Fd(ends[0]);
    write = Fd(ends[1]);
}

long read_some(int fd, std::string& text) {
    std::array<char, 32768> buffer; // NOLINT(*-member-init): read(2) fills what is used
    const long count = TEMP_FAILURE_RETRY(::read(fd, buffer.data(), buffer.size()));
    if (count > 0) {
        text.append(buffer.data(), static_cast<std::size_t>(count));
    }
    return count;
}

std::optional<std::string> read_all(int fd, std::size_t limit) {
    std::string text;
    long count = 1;
    while (count > 0 && text.size() <= limit) {
        count = read_some(fd, text);
    }
    return count < 0 ? std::nullopt : std::optional(std::move(text));
}

bool write_all(int fd, std::string_view text) {
    while (!text.empty()) {
        const long count = TEMP_FAILURE_RETRY(::write(fd, text.data(), text.size()));
        if (count < 0) {
            return false;
        }
        text.remove_prefix(static_cast<std::size_t>(count));
    }
    return true;
}

std::optional<std::string> read_file(const Path& path) {
    const Fd file = Fd::open(path, O_RDONLY);
    return file ? read_all(file.get(), std::string::npos) : std::nullopt;
}

std::vector<std::string> list_folder(const Path& folder) {
    std::vector<std::string> names;
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
    while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
        const std::string_view name = entry->d_name;
        if (name != "." && name != "..") {
            names.emplace_back(name);
        }
    }
    std::sort(names.begin(), names.end());
    return names;
}

bool is_present(const Path& path) {
    return access(path.c_str(), F_OK) == 0;
}

} // namespace gpuvm
