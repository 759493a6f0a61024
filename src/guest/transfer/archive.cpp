#include "gpuvm/guest/transfer/archive.hpp"

#include "gpuvm/base/library.hpp"
#include "gpuvm/base/process/watchdog.hpp"

#include <system_error>

namespace gpuvm {

void* archive_function(const char* name) {
    static const Library library("libarchive.so.13");
    auto* function = library.find<void()>(name);
    if (function == nullptr) {
        throw Error(codes::system_error, "could not load libarchive.so.13",
                    "gpuvm run needs this library to copy files and to make a disk for cloud-init",
                    "install the package libarchive13, or libarchive");
    }
    return reinterpret_cast<void*>(function);
}

Archive::Archive(archive* handle, Code code, std::string action)
    : handle_(handle, GPUVM_ARCHIVE(free)), code_(code), action_(std::move(action)) {}

void Archive::check(long result) const {
    if (result < ARCHIVE_WARN) {
        check_stop(); // A callback that was told to stop can only report that as a failure.
        const char* text = GPUVM_ARCHIVE(error_string)(get());
        const int number = GPUVM_ARCHIVE(errno)(get());
        std::string cause = text != nullptr ? text : "";
        cause += number > 0 && number != EILSEQ ? ": " + std::generic_category().message(number) : "";
        throw Error(code_, "could not " + action_, cause,
                    "check the files' permissions, and the free space on both machines");
    }
}

ArchiveEntry new_archive_entry() {
    return {GPUVM_ARCHIVE(entry_new)(), GPUVM_ARCHIVE(entry_free)};
}

} // namespace gpuvm
