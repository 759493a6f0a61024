#include "gpuvm/sharing/host_libraries.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/relaxed_json.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/base/user_file.hpp"
#include "gpuvm/sharing/library_places.hpp"
#include "sharing/library_folder.hpp"

#include <fmt/core.h>

#include <cstring>
#include <limits>

namespace gpuvm::sharing {
namespace {

/// Who has named a place: the service's command line, the configuration, or nobody.
enum class PlaceSource : std::uint8_t { given, configured, usual };

std::vector<Path> configured_places(const Path& root, std::vector<UnusedPlace>& unused) {
    const Path file = root / Path(system_config_path).relative_path();
    std::string cause;
    try {
        if (!is_present(file)) {
            return {};
        }
        const Json json = parse_relaxed_json_object(read_user_file(file, limits::json_bytes, codes::bad_config));
        return json.contains(libraries_key) ? read_library_places(json.at(libraries_key)) : std::vector<Path>();
    } catch (const JsonError& error) {
        cause = error.what();
    } catch (const Error& error) {
        cause = error.what();
    }
    unused.push_back(
        {file, fmt::format("gpuvm cannot read \"{}\" from that file: {}", libraries_key, cause), "correct the file"});
    return {};
}

/// Returns the default toolkit, the other toolkits from the newest on, and the folders of the distributions' packages.
std::vector<Path> usual_places(const Path& root) {
    std::vector<Path> places = entries_starting_with(root / "usr/local", "cuda-");
    std::ranges::sort(places,
                      [](const Path& one, const Path& other) { return strverscmp(one.c_str(), other.c_str()) > 0; });
    places.insert(places.begin(), root / "usr/local/cuda");
    for (const char* place : {"opt/cuda", "usr/local/lib", "usr/lib/x86_64-linux-gnu", "usr/lib64", "usr/lib"}) {
        places.push_back(root / place);
    }
    return places;
}

/// Returns the folders in which a toolkit, an environment or a plain folder can have libraries.
std::vector<Path> possible_folders(const Path& place) {
    std::vector<Path> folders{place, place / "lib64", place / "lib", place / "targets/x86_64-linux/lib"};
    std::vector<Path> wheels{place.filename() == "nvidia" ? place : place / "nvidia"};
    for (const char* lib : {"lib", "lib64"}) {
        for (const Path& python : entries_starting_with(place / lib, "python")) {
            wheels.insert(wheels.end(), {python / "site-packages/nvidia", python / "dist-packages/nvidia"});
        }
    }
    for (const Path& nvidia : wheels) {
        for (const Path& wheel : entries_starting_with(nvidia, "")) {
            folders.push_back(wheel / "lib");
        }
    }
    return folders;
}

class FolderSearch {
public:
    explicit FolderSearch(std::vector<UnusedPlace>& unused) : unused_(unused) {}

    void search(const Path& place, PlaceSource source) {
        std::error_code error;
        const Path real_place = std::filesystem::canonical(place, error);
        if (error) {
            if (source != PlaceSource::usual) {
                unused_.push_back({place, "gpuvm cannot open it: " + error.message(), "correct the path"});
            }
            return;
        }
        if (has(seen_places_, real_place)) {
            return;
        }
        seen_places_.push_back(real_place);
        std::vector<LibraryFolder> folders;
        for (const Path& path : possible_folders(real_place)) {
            if (auto folder = LibraryFolder::read(path)) {
                folders.push_back(std::move(*folder));
            }
        }
        if (std::ranges::any_of(folders, [](const LibraryFolder& folder) { return !folder.libraries.empty(); })) {
            add(place, std::move(folders), source);
        } else if (source != PlaceSource::usual) {
            unused_.push_back({place, "it has none of NVIDIA's maths libraries",
                               "name the top folder of a toolkit or of an environment that has them"});
        }
    }

    [[nodiscard]] std::vector<LibraryFolder> take_folders() { return std::move(folders_); }

private:
    /// A place is used as a whole or not at all, since its libraries load each other.
    void add(const Path& place, std::vector<LibraryFolder> folders, PlaceSource source) {
        std::optional<UnusedPlace> fault;
        for (const LibraryFolder& folder : folders) {
            fault = fault ? fault : folder.find_fault(place);
            if (!fault && source != PlaceSource::given) {
                fault = folder.find_other_writer(place);
            }
        }
        if (fault) {
            unused_.push_back(std::move(*fault));
            return;
        }
        std::ranges::move(folders, std::back_inserter(folders_));
    }

    std::vector<UnusedPlace>& unused_;
    std::vector<Path> seen_places_;
    std::vector<LibraryFolder> folders_;
};

} // namespace

bool HostLibrary::is_usable(unsigned driver_cuda_major) const {
    return is_supported && cuda_major.value_or(0) <= driver_cuda_major;
}

std::vector<HostLibrary> HostLibraries::named(std::string_view name) const {
    std::vector<HostLibrary> found;
    std::ranges::copy_if(libraries, std::back_inserter(found),
                         [&](const HostLibrary& one) { return one.name == name; });
    return found;
}

unsigned newest_cuda_major(std::string_view driver_version) {
    const auto branch = parse_number<unsigned>(trim(driver_version.substr(0, driver_version.find('.'))));
    if (!branch) {
        return std::numeric_limits<unsigned>::max();
    }
    // These are the oldest drivers in the table of the release notes of CUDA 13 and 12.
    return *branch >= 580 ? 13 : *branch >= 525 ? 12 : 11;
}

std::vector<Path> read_library_places(const Json& json) {
    const auto names =
        json.is_string() ? std::vector{value_as<std::string>(json)} : value_as<std::vector<std::string>>(json);
    if (!std::ranges::all_of(names, [](const std::string& name) { return name.starts_with('/'); })) {
        throw JsonError("expected absolute paths, which start with /");
    }
    return {names.begin(), names.end()};
}

HostLibraries find_host_libraries(const std::vector<Path>& given, const Path& root) {
    HostLibraries found;
    FolderSearch search(found.unused);
    for (const auto& [places, source] : {std::pair(given, PlaceSource::given),
                                         {configured_places(root, found.unused), PlaceSource::configured},
                                         {usual_places(root), PlaceSource::usual}}) {
        for (const Path& place : places) {
            search.search(place, source);
        }
    }
    std::vector<LibraryFolder> folders = search.take_folders();
    // Some SONAMEs are the same for CUDA 12 and 13, so a library that cannot run must not hide one that can.
    const unsigned newest = newest_cuda_major(read_file(root / "sys/module/nvidia/version").value_or(""));
    std::stable_partition(folders.begin(), folders.end(), [&](const LibraryFolder& folder) {
        return folder.libraries.empty() ||
               std::ranges::any_of(folder.libraries, [&](const HostLibrary& one) { return one.is_usable(newest); });
    });
    const auto add_folder = [&](const Path& path) {
        if (!has(found.folders, path)) {
            found.folders.push_back(path);
        }
    };
    for (const LibraryFolder& folder : folders) {
        add_folder(folder.path);
        for (const HostLibrary& library : folder.libraries) {
            if (std::ranges::none_of(found.named(library.name),
                                     [&](const auto& one) { return one.major == library.major; })) {
                found.libraries.push_back(library);
            }
        }
    }
    // A worker sees only these folders, so it also needs those that the links lead to.
    for (const LibraryFolder& folder : folders) {
        for (const Path& file : folder.real_files) {
            add_folder(file.parent_path());
        }
    }
    std::ranges::sort(found.libraries, [names = library_names()](const HostLibrary& one, const HostLibrary& other) {
        return std::pair(std::ranges::find(names, one.name), other.major) <
               std::pair(std::ranges::find(names, other.name), one.major);
    });
    return found;
}

} // namespace gpuvm::sharing
