#include "guestlib/preload/dependencies.hpp"

#include "guestlib/preload/own_libraries.hpp"

#include <new>
#include <utility>

namespace gpuvm::guestlib::preload {
namespace {

/// Replaces $ORIGIN at the start of a path with the folder of the file `owner`.
Text expand_origin(std::string_view path, const char* owner) {
    for (const std::string_view token : {"$ORIGIN", "${ORIGIN}"}) {
        if (path.starts_with(token) && owner != nullptr) {
            return concatenate(folder_of(owner), after(path, token.size()));
        }
    }
    return concatenate(path.empty() ? "." : path);
}

} // namespace

Dependencies::Dependencies(const char* name, const void* caller) : caller_(caller) {
    find(name, nullptr);
}

Dependencies::~Dependencies() {
    while (first_ != nullptr) {
        const std::unique_ptr<Library, Free> library(std::exchange(first_, first_->next));
        library->~Library();
    }
}

std::string_view Dependencies::soname() const {
    return first_ != nullptr ? first_->file.find(DT_SONAME) : "";
}

void Dependencies::load_own_libraries() {
    // The list grows at its end, so the search is breadth first, as the loader's is.
    for (const Library* library = first_; library != nullptr; library = library->next) {
        for (const ElfW(Dyn) & entry : library->file.entries()) {
            if (entry.d_tag == DT_NEEDED) {
                load_or_find(library->file.text_of(entry), *library);
            }
        }
    }
}

void Dependencies::load_or_find(std::string_view name, const Library& user) {
    for (const Library* known = first_; known != nullptr; known = known->next) {
        if (known->name == name) {
            return;
        }
    }
    if (is_loaded(name)) {
        return;
    }
    if (const Text own = find_own_library(name)) {
        // The loader still loads a renamed copy. The calls go to gpuvm's library only if that is in the global scope.
        open_own_library(own.get(), RTLD_LAZY | (file_name_of(own.get()) == name ? RTLD_LOCAL : RTLD_GLOBAL));
    } else {
        find(name, &user);
    }
}

void Dependencies::find(std::string_view name, const Library* user) {
    if (file_name_of(name) != name) {
        const Text caller = user == nullptr && name.starts_with('$') ? caller_.path() : nullptr;
        add(expand_origin(name, user != nullptr ? user->path.get() : caller.get()), name, user);
        return;
    }
    if (user != nullptr && !user->file.find(DT_RUNPATH).empty()) {
        // LD_LIBRARY_PATH beats a RUNPATH, and the system's folders do not. The caller's search path has both kinds, so
        // the search goes on, and reads both files.
        find_in(user->file.find(DT_RUNPATH), *user, name, user);
    } else {
        for (const Library* owner = user; owner != nullptr; owner = owner->needed_by) {
            if (find_in(owner->file.find(DT_RPATH), *owner, name, user)) {
                return;
            }
        }
    }
    if (const Dl_serinfo* search = caller_.search_path()) {
        for (const Dl_serpath& folder : std::span<const Dl_serpath>(&search->dls_serpath[0], search->dls_cnt)) {
            if (add(concatenate(folder.dls_name, "/", name), name, user)) {
                return;
            }
        }
    }
}

bool Dependencies::find_in(std::string_view folders, const Library& owner, std::string_view name, const Library* user) {
    while (!folders.empty()) {
        const std::string_view entry = before(folders, folders.find(':'));
        const Text folder = expand_origin(entry, owner.path.get());
        if (folder && add(concatenate(folder.get(), "/", name), name, user)) {
            return true;
        }
        folders = after(folders, entry.size() + 1);
    }
    return false;
}

bool Dependencies::add(Text path, std::string_view name, const Library* user) {
    std::unique_ptr<void, Free> memory(std::malloc(sizeof(Library)));
    if (!memory) {
        return false;
    }
    const char* location = path.get();
    auto* library = new (memory.get()) Library{std::move(path), LibraryFile(location), name, user, nullptr};
    if (!library->file.is_valid()) {
        library->~Library();
        return false;
    }
    *end_ = static_cast<Library*>(memory.release());
    end_ = &library->next;
    return true;
}

} // namespace gpuvm::guestlib::preload
