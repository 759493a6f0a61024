#include "service/system.hpp"

#include "gpuvm/base/error.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace gpuvm::service {

void require(long result, const std::string& action) {
    if (result < 0) {
        throw errno_error(action);
    }
}

void leave_host_mounts() {
    require(unshare(CLONE_NEWNS), "make a mount namespace");
    require(mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), "keep new mounts from the host");
}

void mount_tmpfs(const Path& folder, const std::string& options) {
    require(mount("gpuvm-share", folder.c_str(), "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, options.c_str()),
            "mount a tmpfs on " + folder.string());
}

void bind_mount(const Path& source, const Path& target, std::uint64_t attributes) {
    require(mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr), "mount " + source.string());
    // This is the layout of struct mount_attr, which glibc before 2.36 lacks, as it does the call.
    std::array<std::uint64_t, 4> change{attributes};
    require(syscall(SYS_mount_setattr, AT_FDCWD, target.c_str(), AT_RECURSIVE, change.data(), sizeof change),
            "restrict the mount of " + source.string() + ", which needs Linux 5.12");
}

void make_folder(const Path& folder, unsigned mode) {
    std::filesystem::create_directories(folder);
    require(chmod(folder.c_str(), mode), "set the mode of " + folder.string());
}

Fd make_sealed_file(const char* name, std::size_t bytes) {
    Fd file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    require(file.get(), "make shared memory");
    require(ftruncate(file.get(), static_cast<off_t>(bytes)), "make shared memory");
    require(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), "seal shared memory");
    return file;
}

Mapping::Mapping(int fd, std::size_t offset, std::size_t bytes)
    : fd_(fd), offset_(offset), bytes_(bytes),
      address_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, static_cast<off_t>(offset))) {
    if (address_ == MAP_FAILED) {
        throw errno_error("map shared memory");
    }
}

Mapping::~Mapping() {
    munmap(address_, bytes_);
}

void Mapping::renew() const {
    if (mmap(address_, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd_, static_cast<off_t>(offset_)) ==
        MAP_FAILED) {
        throw errno_error("map shared memory");
    }
}

Poller::Poller() : epoll_(epoll_create1(EPOLL_CLOEXEC)) {
    require(epoll_.get(), "make an epoll instance");
}

void Poller::watch(const Fd& fd) const {
    epoll_event event{EPOLLIN | EPOLLET, {}};
    require(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd.get(), &event), "watch a descriptor");
}

bool Poller::wait(Duration limit) const {
    std::array<epoll_event, 16> events{};
    return epoll_wait(epoll_.get(), events.data(), events.size(), static_cast<int>(limit.count())) > 0;
}

} // namespace gpuvm::service
