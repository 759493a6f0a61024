#include "service/file_view.hpp"

#include "gpuvm/base/text.hpp"
#include "service/system.hpp"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

namespace gpuvm::service {
namespace {

namespace fs = std::filesystem;

constexpr const char* library_variable = "LD_LIBRARY_PATH";

/// Returns the folders of LD_LIBRARY_PATH. An empty entry would mean the working folder, and is left out.
std::vector<Path> library_path() {
    const char* value = std::getenv(library_variable);
    std::vector<Path> folders;
    for (const std::string_view entry : split(value != nullptr ? value : "", ':')) {
        if (!entry.empty()) {
            const Path folder = fs::absolute(entry).lexically_normal();
            folders.push_back(folder.has_filename() ? folder : folder.parent_path());
        }
    }
    return folders;
}

/// Returns the folders that the host's configuration of the dynamic loader names.
std::vector<Path> configured_library_folders() {
    std::string text = read_file("/etc/ld.so.conf").value_or("");
    for (const std::string& name : list_folder("/etc/ld.so.conf.d")) {
        text += "\n" + read_file(Path("/etc/ld.so.conf.d") / name).value_or("");
    }
    std::vector<Path> folders;
    for (const std::string_view line : split(text, '\n')) {
        if (trim(line).starts_with('/')) {
            folders.emplace_back(words(line).front());
        }
    }
    return folders;
}

/// Adds a folder of libraries, and the files to which NVIDIA's libraries in it are links, as they are under conda.
void add_library_folder(std::vector<Path>& paths, const Path& folder) {
    paths.push_back(folder);
    for (const std::string& name : list_folder(folder)) {
        std::error_code missing;
        if ((name.starts_with("libcu") || name.starts_with("libnv")) && fs::is_regular_file(folder / name, missing)) {
            paths.push_back(folder / name);
        }
    }
}

/// pip puts each of NVIDIA's wheels in a folder nvidia/NAME/lib. Their libraries find each other by relative paths.
std::vector<Path> neighbouring_wheels(const Path& folder) {
    const Path wheels = folder.parent_path().parent_path();
    std::vector<Path> folders;
    if (folder.filename() == "lib" && wheels.filename() == "nvidia") {
        for (const std::string& name : list_folder(wheels)) {
            folders.push_back(wheels / name / "lib");
        }
    }
    return folders;
}

/// Returns all that the worker may read, both by the path that names it and by the path behind any symbolic links.
std::set<Path> readable_paths(const FileView& view) {
    // On Debian, the links to the driver's libraries lead through /etc/alternatives.
    std::vector<Path> paths = configured_library_folders();
    paths.insert(paths.end(), {"/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/etc/alternatives",
                               "/sys/devices/system", "/sys/module/nvidia", "/sys/module/nvidia_uvm"});
    paths.insert(paths.end(), view.programs.begin(), view.programs.end());
    for (const PciAddress card : view.cards) {
        paths.push_back(Path("/sys/bus/pci/devices") / card.str());
    }
    for (const Path& folder : library_path()) {
        add_library_folder(paths, folder);
    }
    for (const Path& folder : view.library_folders) {
        add_library_folder(paths, folder);
        for (const Path& neighbour : neighbouring_wheels(folder)) {
            add_library_folder(paths, neighbour);
        }
    }
    std::set<Path> found;
    for (const Path& path : paths) {
        std::error_code missing;
        if (const Path real = fs::canonical(path, missing); !missing && real.has_relative_path()) {
            found.insert({path.lexically_normal(), real});
        }
    }
    return found;
}

bool lies_in(const Path& path, const Path& folder) {
    return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

/// Shows a file or folder of the host at the same path below `root`. Its parents there are open to everyone.
void show_in_view(const Path& root, const Path& path, std::uint64_t attributes) {
    const Path target = root / path.relative_path();
    const bool is_folder = fs::is_directory(path);
    fs::create_directories(is_folder ? target : target.parent_path());
    if (!is_folder) {
        require(Fd::open(target, O_WRONLY | O_CREAT, 0644).get(), "create " + target.string());
    }
    bind_mount(path, target, attributes);
}

} // namespace

void anchor_library_path() {
    const std::vector<Path> folders = library_path();
    if (folders.empty()) {
        unsetenv(library_variable);
    } else {
        require(
            setenv(library_variable, join(std::vector<std::string>(folders.begin(), folders.end()), ":").c_str(), 1),
            "set a variable");
    }
}

void enter_file_view(const FileView& view) {
    const Path& cache = view.cache;
    leave_host_mounts();
    umask(022);
    // The new root is built on top of the cache's folder, which stays reachable as the working folder.
    const Path& root = cache;
    require(chdir(cache.c_str()), "enter " + cache.string());
    mount_tmpfs(root, "mode=0755,size=64m,nr_inodes=4k");
    const Path own_cache = root / Path(cache_in_view).relative_path();
    make_folder(own_cache, 0755);
    require(mount(".", own_cache.c_str(), nullptr, MS_BIND, nullptr), "mount " + cache.string());

    make_folder(root / "tmp", 01777);
    make_folder(root / "dev/shm", 01777);
    if (!view.mps_folder.empty()) {
        const Path pipes = root / Path(mps_pipes_in_view).relative_path();
        make_folder(pipes, 0755);
        bind_mount(view.mps_folder, pipes, 0);
        bind_mount(view.mps_folder, root / "dev/shm", 0);
    }
    make_folder(root / "proc", 0755);
    // MPS refuses to stop a client that it does not find in /proc.
    const char* hiding = view.programs.empty() ? "hidepid=invisible" : "hidepid=noaccess";
    require(mount("proc", (root / "proc").c_str(), "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, hiding), "mount /proc");
    std::vector<Path> nodes{"/dev/null", "/dev/zero", "/dev/urandom"};
    nodes.insert(nodes.end(), view.device_nodes.begin(), view.device_nodes.end());
    for (const Path& node : nodes) {
        show_in_view(root, node, mount_attribute::no_setuid);
    }
    std::optional<Path> last_shown;
    for (const Path& path : readable_paths(view)) {
        if (last_shown && lies_in(path, *last_shown)) {
            continue;
        }
        last_shown = path;
        if (!path.parent_path().has_relative_path() && fs::is_symlink(path)) {
            fs::copy_symlink(path, root / path.relative_path());
        } else {
            show_in_view(root, path,
                         mount_attribute::read_only | mount_attribute::no_setuid | mount_attribute::no_devices);
        }
    }

    require(chdir(root.c_str()), "enter the worker's root");
    require(syscall(SYS_pivot_root, ".", "."), "change the worker's root");
    require(umount2(".", MNT_DETACH), "drop the host's files");
    require(chdir("/"), "enter the worker's root");
}

} // namespace gpuvm::service
