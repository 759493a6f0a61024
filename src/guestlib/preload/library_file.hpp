#pragma once

#include <link.h>

#include <span>
#include <string_view>

namespace gpuvm::guestlib::preload {

/// The dynamic section of a shared library that is not loaded. The file may be damaged, or no library at all.
class LibraryFile {
public:
    explicit LibraryFile(const char* path);
    LibraryFile(const LibraryFile&) = delete;
    LibraryFile& operator=(const LibraryFile&) = delete;
    ~LibraryFile();

    /// Whether the file is a library for this process's kind of CPU.
    [[nodiscard]] bool is_valid() const { return !strings_.empty(); }
    [[nodiscard]] std::span<const ElfW(Dyn)> entries() const { return entries_; }
    /// Returns the string of an entry, such as DT_NEEDED. A zero byte follows it.
    [[nodiscard]] std::string_view text_of(const ElfW(Dyn) & entry) const;
    /// Returns the string of the first entry with this tag, or an empty one.
    [[nodiscard]] std::string_view find(ElfW(Sxword) tag) const;

private:
    /// Returns nothing unless all the items lie in the file.
    template <typename Item>
    [[nodiscard]] std::span<const Item> items_at(std::size_t offset, std::size_t count) const;
    void read_dynamic_section();

    std::span<char> bytes_;
    std::span<const ElfW(Dyn)> entries_;
    std::span<const char> strings_;
};

} // namespace gpuvm::guestlib::preload
