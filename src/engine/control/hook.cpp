#include "engine/control/hook.hpp"

#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <unistd.h>

#include <array>

namespace gpuvm {
namespace {

// The script runs last, so that other hooks have stopped a display manager or reserved huge pages by then.
constexpr const char* hook_script_path = "etc/libvirt/hooks/qemu.d/zz-gpuvm";
// The script runs gpuvm through this symbolic link.
constexpr const char* hook_link_path = "etc/libvirt/hooks/gpuvm";

// The script itself skips all domains but gpuvm's, so that those others start even if the gpuvm program has gone.
// Any change to this text makes `doctor` report the hooks that are installed as missing.
constexpr std::string_view hook_script = R"(#!/bin/sh
# Written by gpuvm. It checks the cards of a domain that was given them by 'attach --bind on-start'.
case $2 in prepare | release) ;; *) exit 0 ;; esac
xml=$(cat)
case $xml in *urn:gpuvm:domain*bind=?on-start*) ;; *) exit 0 ;; esac
printf '%s\n' "$xml" | /etc/libvirt/hooks/gpuvm guard "$2"
)";

Path this_program() {
    Path program = std::filesystem::read_symlink("/proc/self/exe");
    const char* search_path = std::getenv("PATH");
    if (program.filename().string().starts_with("ld-") && search_path != nullptr) { // gpuvm was started by ld.so.
        for (const std::string_view folder : split(search_path, ':')) {
            if (folder.starts_with('/') && is_present(Path(folder) / "gpuvm")) {
                return Path(folder) / "gpuvm";
            }
        }
    }
    return program;
}

} // namespace

bool has_hook(const Path& root) {
    return is_present(root / hook_script_path);
}

bool is_hook_installed(const Path& root) {
    const Path script = root / hook_script_path;
    const Path link = root / hook_link_path;
    if (access(link.c_str(), F_OK) != 0 && errno == EACCES) {
        return true;
    }
    return access(script.c_str(), X_OK) == 0 && access(link.c_str(), X_OK) == 0 && read_file(script) == hook_script;
}

void install_hook(const Path& root) {
    const Path script = root / hook_script_path;
    const Path link = root / hook_link_path;
    std::error_code ignored;
    std::filesystem::create_directories(script.parent_path(), ignored);
    remove_temporary_files(script.parent_path(), script.filename().string());
    const std::string new_link = link.string() + ".new";
    unlink(new_link.c_str());
    if (symlink(this_program().c_str(), new_link.c_str()) != 0 || rename(new_link.c_str(), link.c_str()) != 0) {
        throw errno_error("write " + link.string());
    }
    replace_file(script, hook_script, 0755);
}

void remove_hook(const Path& root) {
    remove_file(root / hook_script_path);
    remove_file(root / hook_link_path);
}

bool is_in_system_folder() {
    return has(std::array{"/usr/bin", "/usr/sbin", "/bin", "/sbin"}, this_program().parent_path().string());
}

} // namespace gpuvm
