#include "guestlib/preload/library_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace gpuvm::guestlib::preload {

/// The linker gives this name to the header of the file that it makes.
[[gnu::visibility("hidden")]] extern const ElfW(Ehdr) own_header asm("__ehdr_start");

LibraryFile::LibraryFile(const char* path) {
    const int fd = path == nullptr ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0) {
        return;
    }
    const auto length = static_cast<std::size_t>(std::max<off_t>(lseek(fd, 0, SEEK_END), 0));
    void* mapped = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (mapped != MAP_FAILED) { // NOLINT(performance-no-int-to-ptr)
        bytes_ = {static_cast<char*>(mapped), length};
        read_dynamic_section();
    }
}

LibraryFile::~LibraryFile() {
    if (!bytes_.empty()) {
        munmap(bytes_.data(), bytes_.size());
    }
}

template <typename Item>
std::span<const Item> LibraryFile::items_at(std::size_t offset, std::size_t count) const {
    if (offset > bytes_.size() || count > (bytes_.size() - offset) / sizeof(Item) || offset % alignof(Item) != 0) {
        return {};
    }
    return {reinterpret_cast<const Item*>(bytes_.data() + offset), count};
}

void LibraryFile::read_dynamic_section() {
    const auto header = items_at<ElfW(Ehdr)>(0, 1);
    if (header.empty() || std::memcmp(header[0].e_ident, own_header.e_ident, EI_VERSION) != 0 ||
        header[0].e_machine != own_header.e_machine) {
        return;
    }
    const auto segments = items_at<ElfW(Phdr)>(header[0].e_phoff, header[0].e_phnum);
    const auto dynamic = std::ranges::find(segments, ElfW(Word){PT_DYNAMIC}, &ElfW(Phdr)::p_type);
    if (dynamic == segments.end()) {
        return;
    }
    entries_ = items_at<ElfW(Dyn)>(dynamic->p_offset, dynamic->p_filesz / sizeof(ElfW(Dyn)));
    entries_ = {entries_.begin(), std::ranges::find(entries_, DT_NULL, &ElfW(Dyn)::d_tag)};
    const auto table = std::ranges::find(entries_, DT_STRTAB, &ElfW(Dyn)::d_tag);
    const auto size = std::ranges::find(entries_, DT_STRSZ, &ElfW(Dyn)::d_tag);
    if (table == entries_.end() || size == entries_.end()) {
        return;
    }
    for (const ElfW(Phdr) & segment : segments) {
        const ElfW(Addr) inside = table->d_un.d_ptr - segment.p_vaddr;
        if (segment.p_type == PT_LOAD && inside < segment.p_filesz) {
            strings_ = items_at<char>(segment.p_offset + inside, size->d_un.d_val);
        }
    }
}

std::string_view LibraryFile::text_of(const ElfW(Dyn) & entry) const {
    const std::size_t start = entry.d_un.d_val;
    const bool is_whole =
        start < strings_.size() && std::memchr(&strings_[start], 0, strings_.size() - start) != nullptr;
    return is_whole ? &strings_[start] : "";
}

std::string_view LibraryFile::find(ElfW(Sxword) tag) const {
    const auto entry = std::ranges::find(entries_, tag, &ElfW(Dyn)::d_tag);
    return entry == entries_.end() ? "" : text_of(*entry);
}

} // namespace gpuvm::guestlib::preload
