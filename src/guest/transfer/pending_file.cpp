#include "gpuvm/guest/transfer/pending_file.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/job_id.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <functional>

namespace gpuvm {
namespace {

constexpr const char* own_descriptors = "/proc/self/fd";

/// Puts a link in the place of `path`. `make` creates the link under the name that it gets, and returns 0 or -1 as
/// link(2) does.
void replace_with_link(TempFileNames& names, const Path& path, const std::function<int(const char*)>& make) {
    if (make(path.c_str()) == 0) {
        return;
    }
    if (errno != EEXIST) {
        throw errno_error("write " + path.string());
    }
    const Path pending = names.next_to(path);
    const int cause = make(pending.c_str()) == 0 && rename(pending.c_str(), path.c_str()) == 0 ? 0 : errno;
    unlink(pending.c_str()); // rename(2) also keeps both names if they are links to one file.
    if (cause != 0) {
        errno = cause;
        throw errno_error("write " + path.string());
    }
}

} // namespace

std::string random_temp_name() {
    return ".gpuvm-draft." + JobId::random().uuid();
}

Path TempFileNames::next_to(const Path& path) {
    if (!remover_) {
        prefix_ = random_temp_name();
        // tail holds back the latest names until its input ends. The empty line of output shows that the trap is set.
        remover_.emplace(Program{
            {"/bin/sh", "-c",
             fmt::format("trap '' HUP INT TERM; echo; tail -z -n {} | xargs -0 -r rm -f --", 2 * max_pending_files)}});
        while (remover_->output().empty() && remover_->pump()) {
        }
    }
    Path name = path.parent_path() / fmt::format("{}.{}", prefix_, ++count_);
    remover_->send(name.string() + '\0');
    while (remover_->is_sending() && remover_->pump()) {
    }
    return name;
}

PendingFile::PendingFile(TempFileNames& names, Path path, mode_t mode) : names_(names), path_(std::move(path)) {
    static const bool can_name_later = is_present(own_descriptors);
    if (can_name_later) {
        file_ = Fd::open(path_.parent_path() / ".", O_TMPFILE | O_RDWR, mode);
    }
    if (!file_) {
        name_ = names_.next_to(path_);
        file_ = Fd::open(name_, O_CREAT | O_EXCL | O_RDWR, mode);
    }
    require(static_cast<bool>(file_));
}

PendingFile::~PendingFile() {
    file_.close(); // NFS would keep an open file under another name.
    if (!name_.empty()) {
        unlink(name_.c_str());
    }
}

void PendingFile::require(bool has_succeeded) const {
    if (!has_succeeded) {
        throw errno_error("write " + path_.string());
    }
}

void PendingFile::write(off_t offset, std::string_view bytes) {
    require(lseek(file_.get(), offset, SEEK_SET) == offset && write_all(file_.get(), bytes));
}

void PendingFile::finish(off_t size, const std::optional<timespec>& modified) {
    require(lseek(file_.get(), 0, SEEK_END) == size || ftruncate(file_.get(), size) == 0);
    if (modified) {
        const std::array<timespec, 2> times{{{0, UTIME_OMIT}, *modified}};
        // Some shared folders keep no times, and the contents are whole without them.
        require(futimens(file_.get(), times.data()) == 0 || errno == EPERM || errno == EOPNOTSUPP);
    }
    sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE); // fsync reports any error of this call again.
}

bool PendingFile::equals(const Path& other) const {
    const Fd file = Fd::open(other, O_RDONLY | O_NONBLOCK);
    if (!file || lseek(file_.get(), 0, SEEK_SET) != 0) {
        return false;
    }
    while (true) {
        std::string own;
        std::string others;
        if (read_some(file_.get(), own) < 0 || read_some(file.get(), others) < 0 || own != others) {
            return false;
        }
        if (own.empty()) {
            return true;
        }
    }
}

void PendingFile::sync() {
    if (!is_synced_) {
        require(fsync(file_.get()) == 0 || errno == EINVAL);
        // Some file systems report a failed write only when a descriptor is closed.
        require(close(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0)) == 0);
        is_synced_ = true;
    }
}

void PendingFile::commit() {
    sync();
    if (name_.empty()) {
        const std::string own = fmt::format("{}/{}", own_descriptors, file_.get());
        replace_with_link(names_, path_, [&](const char* name) {
            return linkat(AT_FDCWD, own.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW);
        });
    } else {
        require(rename(name_.c_str(), path_.c_str()) == 0);
        name_.clear();
    }
}

void replace_with_hard_link(TempFileNames& names, const Path& path, const Path& target) {
    replace_with_link(names, path, [&](const char* name) { return link(target.c_str(), name); });
}

void replace_with_symlink(TempFileNames& names, const Path& path, const Path& target) {
    replace_with_link(names, path, [&](const char* name) { return symlink(target.c_str(), name); });
}

} // namespace gpuvm
