#include "gpuvm/transfer/archive.hpp"

#include "gpuvm/base/library.hpp"
#include "gpuvm/base/watchdog.hpp"

#include <vector>

namespace gpuvm {

void* archive_function(const char* name) {
    static const Library library("libarchive.so.13");
    auto* function = library.find<void()>(name);
    if (function == nullptr) {
        throw Error(codes::system_error, "could not load libarchive.so.13", "run needs it",
                    "install the package libarchive13, or libarchive");
    }
    return reinterpret_cast<void*>(function);
}

Archive::Archive(archive* handle, Code code, std::string action)
    : handle_(handle, GPUVM_ARCHIVE(free)), code_(code), action_(std::move(action)) {}

void Archive::check(long result) const {
    if (result < ARCHIVE_WARN) {
        check_stop(); // That is how a callback passes a stop on.
        const char* said = GPUVM_ARCHIVE(error_string)(get());
        const int number = GPUVM_ARCHIVE(errno)(get());
        std::string cause = said != nullptr ? said : "";
        cause += number > 0 && number != EILSEQ ? ": " + std::generic_category().message(number) : "";
        throw Error(code_, "could not " + action_, cause, "check the files' permissions, and the space on both sides");
    }
}

ArchiveEntry new_archive_entry() {
    return {GPUVM_ARCHIVE(entry_new)(), GPUVM_ARCHIVE(entry_free)};
}

void copy_contents(const Archive& reader, const Archive& writer) {
    const auto read = GPUVM_ARCHIVE(read_data);
    const auto write = GPUVM_ARCHIVE(write_data);
    std::vector<char> block(std::size_t{1} << 16U);
    while (const long count = read(reader.get(), block.data(), block.size())) {
        // While data is moved, even a warning means that some is lost.
        reader.check(count < 0 ? ARCHIVE_FATAL : ARCHIVE_OK);
        writer.check(write(writer.get(), block.data(), static_cast<std::size_t>(count)) < 0 ? ARCHIVE_FATAL
                                                                                            : ARCHIVE_OK);
    }
}

} // namespace gpuvm
