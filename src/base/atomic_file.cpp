#include "gpuvm/base/atomic_file.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/text.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace gpuvm {
namespace {

constexpr std::string_view temporary_infix = ".gpuvm-draft.";

bool sync_parent_folder(const Path& path) {
    const Fd folder = Fd::open(path.parent_path(), O_RDONLY | O_DIRECTORY);
    return folder && fsync(folder.get()) == 0;
}

} // namespace

void replace_file(const Path& path, std::string_view contents, unsigned mode) {
    std::string temporary = path.string().append(temporary_infix) + "XXXXXX";
    const Fd file(mkostemp(temporary.data(), O_CLOEXEC));
    // The mode is set after the contents are written, so that a half-written script is never executable.
    if (!file || !write_all(file.get(), contents) || fchmod(file.get(), mode) != 0 || fsync(file.get()) != 0 ||
        rename(temporary.c_str(), path.c_str()) != 0) {
        const int cause = errno;
        if (file) {
            unlink(temporary.c_str());
        }
        errno = cause;
        throw errno_error("write " + path.string());
    }
    if (!sync_parent_folder(path)) {
        throw errno_error("write " + path.string());
    }
}

void remove_file(const Path& path) {
    if (unlink(path.c_str()) == 0 ? !sync_parent_folder(path) : is_present(path)) {
        throw errno_error("remove " + path.string());
    }
}

void remove_temporary_files(const Path& folder, std::string_view prefix) {
    for (const std::string& name : list_folder(folder)) {
        if (name.starts_with(prefix) && contains(name, temporary_infix)) {
            unlink((folder / name).c_str());
        }
    }
}

} // namespace gpuvm
