#include "gpuvm/engine/store/lock.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/stored_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

namespace gpuvm {
namespace {

constexpr const char* lock_path = "/run/lock/gpuvm.lock";

Fd open_lock() {
    // O_CREAT is used only if the file is missing. In a sticky folder such as /run/lock, Linux refuses O_CREAT on
    // another user's file, even to root.
    const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK;
    Fd file = Fd::open(lock_path, flags);
    if (!file && errno == ENOENT) {
        file = Fd::open(lock_path, flags | O_CREAT | O_EXCL, 0600);
        if (file) {
            fchmod(file.get(),
                   0644); // The libvirt group must be able to open the file even if its group cannot be set.
            share_with_libvirt_group(file, 0640);
        } else if (errno == EEXIST) {
            file = Fd::open(lock_path, flags);
        }
    }
    if (!file && errno == EACCES) {
        throw Error(codes::needs_root, fmt::format("could not open {}", lock_path),
                    "only root and members of the libvirt group may change the host",
                    "run the command as root, or join the libvirt group");
    }
    if (!file) {
        throw errno_error(fmt::format("open {}", lock_path));
    }
    return file;
}

/// Describes the record lock on the lock file by which its holder marks itself as stuck. A record lock needs no write
/// permission, and it ends with its process.
struct flock record_lock(short type) {
    struct flock lock {};
    lock.l_type = type;
    return lock;
}

std::optional<Finding> find_stuck_holder(const Fd& file) {
    struct flock mark = record_lock(F_WRLCK);
    if (fcntl(file.get(), F_GETLK, &mark) != 0 || mark.l_type == F_UNLCK) {
        return std::nullopt;
    }
    return Finding{codes::unbind_stuck, "an earlier command is stuck in a call to libvirt",
                   fmt::format("gpuvm (pid {}) is waiting for the reply, and will then undo its change", mark.l_pid),
                   "end the processes that dmesg says a driver is waiting for, or reboot the host; then run: " +
                       gpuvm_command({"recover"})};
}

} // namespace

LockState read_lock_state() {
    const Fd file = Fd::open(lock_path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    if (!file || flock(file.get(), LOCK_SH | LOCK_NB) == 0) {
        return {};
    }
    return {true, find_stuck_holder(file)};
}

void HostLock::mark_stuck(bool stuck) const {
    const struct flock mark = record_lock(stuck ? F_RDLCK : F_UNLCK);
    fcntl(file_.get(), F_SETLK, &mark);
}

HostLock::HostLock() : file_(open_lock()) {
    for (bool first = true; flock(file_.get(), LOCK_EX | LOCK_NB) != 0; first = false) {
        if (errno != EWOULDBLOCK) {
            throw errno_error(fmt::format("lock {}", lock_path));
        }
        if (const auto stuck = find_stuck_holder(file_)) {
            throw Error(*stuck, Exit::not_rolled_back);
        }
        if (first) {
            log::progress("waiting for another gpuvm command to finish");
        }
        try {
            pause_for(Duration(20));
        } catch (const Error& stop) {
            if (stop.finding().code != codes::timeout) {
                throw;
            }
            throw Error(codes::lock_busy, "another gpuvm command is changing this host",
                        fmt::format("that command holds the lock {}", lock_path),
                        "run the command again later, or pass a longer --timeout");
        }
    }
}

} // namespace gpuvm
