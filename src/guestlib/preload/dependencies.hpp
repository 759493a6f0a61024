#pragma once

#include "guestlib/preload/library_file.hpp"
#include "guestlib/preload/loader.hpp"

namespace gpuvm::guestlib::preload {

/// The files that one call of dlopen is about to load. They are found as the loader finds them, except through
/// ld.so.cache, which already names gpuvm's libraries first.
class Dependencies {
public:
    /// `name` is the argument of dlopen, and `caller` its return address.
    Dependencies(const char* name, const void* caller);
    Dependencies(const Dependencies&) = delete;
    Dependencies& operator=(const Dependencies&) = delete;
    ~Dependencies();

    /// Returns the SONAME of the file that dlopen is asked for, or an empty one.
    [[nodiscard]] std::string_view soname() const;
    /// Loads gpuvm's library for each of NVIDIA's that a file needs. The loader then knows that SONAME, and does not
    /// search for it.
    void load_own_libraries();

private:
    struct Library {
        Text path;
        LibraryFile file;
        std::string_view name;
        const Library* needed_by;
        Library* next;
    };

    void load_or_find(std::string_view name, const Library& user);
    void find(std::string_view name, const Library* user);
    bool find_in(std::string_view folders, const Library& owner, std::string_view name, const Library* user);
    /// Returns false if there is no library at the path.
    bool add(Text path, std::string_view name, const Library* user);

    Caller caller_;
    Library* first_ = nullptr;
    Library** end_ = &first_;
};

} // namespace gpuvm::guestlib::preload
