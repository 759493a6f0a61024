#pragma once

#include "settings.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdint>

/// Tells the processes of one made-up host (STANDIN_HOST) how much device memory each of them holds.
///
/// A share's worker is another user in other namespaces, and can write no file. So it takes a read lock on the file of
/// the stand-in's libcuda.so.1. The lock's position says which host, GPU and process it is for, and its length says
/// how much memory. The kernel removes the lock when the process dies, as a real driver frees its memory.
namespace standin::holders {

struct Holder {
    pid_t pid;
    std::size_t bytes;
};

/// One byte of a lock stands for this much memory.
inline constexpr std::size_t unit_bytes = std::size_t{1} << 16U;
inline constexpr off_t process_span = off_t{1} << 21U;
inline constexpr off_t gpu_span = process_span << 22U;

/// The clients of MPS say that they are by holding memory of the made-up GPU with this number.
inline constexpr int mps_clients = -1;

inline bool are_listed() {
    return std::getenv("STANDIN_HOST") != nullptr;
}

/// Returns a descriptor that is never closed, since closing it would remove this process's locks.
inline int lock_file() {
    static const int file = [] {
        Dl_info library{};
        dladdr(&unit_bytes, &library);
        const std::string path = library.dli_fname;
        return open((path.substr(0, path.rfind('/')) + "/libcuda.so.1").c_str(), O_RDONLY | O_CLOEXEC);
    }();
    return file;
}

inline off_t start_of(int gpu) {
    const std::size_t hash = std::hash<std::string>()(std::getenv("STANDIN_HOST") + std::to_string(gpu));
    return static_cast<off_t>(hash % (INT64_MAX / gpu_span)) * gpu_span;
}

inline void publish(int gpu, std::size_t bytes) {
    if (!are_listed()) {
        return;
    }
    const off_t start = start_of(gpu) + getpid() * process_span;
    const auto length = static_cast<off_t>((bytes + unit_bytes - 1) / unit_bytes);
    const struct flock held = {F_RDLCK, SEEK_SET, start, length, 0};
    const struct flock rest = {F_UNLCK, SEEK_SET, start + length, process_span - length, 0};
    if ((length != 0 && fcntl(lock_file(), F_SETLK, &held) != 0) || fcntl(lock_file(), F_SETLK, &rest) != 0) {
        std::abort();
    }
}

/// Returns the other processes that hold memory of that GPU.
inline std::vector<Holder> others(int gpu) {
    std::vector<Holder> found;
    std::vector<std::pair<off_t, off_t>> ranges;
    if (are_listed()) {
        ranges.emplace_back(start_of(gpu), start_of(gpu) + gpu_span);
    }
    while (!ranges.empty()) {
        const auto [start, end] = ranges.back();
        ranges.pop_back();
        struct flock lock = {F_WRLCK, SEEK_SET, start, end - start, 0};
        if (start < end && fcntl(lock_file(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK) {
            found.push_back({lock.l_pid, static_cast<std::size_t>(lock.l_len) * unit_bytes});
            ranges.emplace_back(start, lock.l_start);
            ranges.emplace_back(lock.l_start + process_span, end);
        }
    }
    return found;
}

/// Returns the memory that other processes hold, including that of the setting `used`.
inline std::size_t bytes_of_others(int gpu) {
    std::size_t sum = mebibytes(fault_number("used", gpu).value_or(0));
    for (const Holder& holder : others(gpu)) {
        sum += holder.bytes;
    }
    return sum;
}

} // namespace standin::holders
