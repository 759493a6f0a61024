#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/base/file.hpp"

#include <sys/types.h>

/// Thin wrappers around Linux's calls. Each throws `system-error` on failure.
namespace gpuvm::service {

/// Throws if a system call has returned a negative value. `action` completes the sentence "could not ...".
void require(long result, const std::string& action);

/// Gives this process a mount namespace of its own, which still gets the host's new mounts. It must have one thread.
void leave_host_mounts();
/// Mounts a new tmpfs, on which nothing can be run or be a device.
void mount_tmpfs(const Path& folder, const std::string& options);

/// The flags MOUNT_ATTR_..., which glibc before 2.36 lacks.
namespace mount_attribute {
inline constexpr std::uint64_t read_only = 1;
inline constexpr std::uint64_t no_setuid = 2;
inline constexpr std::uint64_t no_devices = 4;
} // namespace mount_attribute

/// Shows `source` and the mounts below it at `target`, with these attributes added.
void bind_mount(const Path& source, const Path& target, std::uint64_t attributes);
/// Creates a folder and its parents, and sets the folder's mode.
void make_folder(const Path& folder, unsigned mode);

/// Makes a file in memory. Its seals keep another process from truncating it under a mapping.
[[nodiscard]] Fd make_sealed_file(const char* name, std::size_t bytes);

/// Owns a shared, writable mapping of a part of a file.
class Mapping {
public:
    Mapping(int fd, std::size_t offset, std::size_t bytes);
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping();

    template <typename T>
    [[nodiscard]] T& as() const {
        return *static_cast<T*>(address_);
    }
    /// Maps the same part again at the same address.
    void renew() const;

private:
    int fd_;
    std::size_t offset_;
    std::size_t bytes_;
    void* address_;
};

/// The one place where the service sleeps.
class Poller {
public:
    Poller();

    /// Lets new input on a descriptor end `wait`, until the descriptor is closed. Input that stays unread does not.
    void watch(const Fd& fd) const;
    /// Returns false if the time has passed without new input.
    [[nodiscard]] bool wait(Duration limit) const;

private:
    Fd epoll_;
};

} // namespace gpuvm::service
