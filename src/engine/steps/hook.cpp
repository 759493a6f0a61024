#include "engine/steps/hook.hpp"

#include "gpuvm/base/atomic_file.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <unistd.h>

#include <array>

namespace gpuvm {
namespace {

// Last in the folder, so that other hooks have stopped a display manager or reserved huge pages by then.
constexpr const char* script_path = "/etc/libvirt/hooks/qemu.d/zz-gpuvm";
constexpr const char* link_path = "/etc/libvirt/hooks/gpuvm";

// The shell picks out gpuvm's domains, so that all others start even if the program has gone.
constexpr std::string_view script = R"(#!/bin/sh
# Written by gpuvm. It checks the cards of a domain that was given them by 'attach --bind on-start'.
case $2 in prepare | release) ;; *) exit 0 ;; esac
xml=$(cat)
case $xml in *urn:gpuvm:domain*bind=?on-start*) ;; *) exit 0 ;; esac
printf '%s\n' "$xml" | /etc/libvirt/hooks/gpuvm guard "$2"
)";

Path this_program() {
    Path program = std::filesystem::read_symlink("/proc/self/exe");
    const char* search_path = std::getenv("PATH");
    if (program.filename().string().starts_with("ld-") && search_path != nullptr) { // started through the loader
        for (const std::string_view folder : split(search_path, ':')) {
            if (folder.starts_with('/') && is_present(Path(folder) / "gpuvm")) {
                return Path(folder) / "gpuvm";
            }
        }
    }
    return program;
}

} // namespace

bool has_hook() {
    return is_present(script_path);
}

bool is_hook_installed() {
    const auto runs = [](const char* path) { return access(path, X_OK) == 0; };
    if (access(link_path, F_OK) != 0 && errno == EACCES) {
        return true;
    }
    return runs(script_path) && runs(link_path) && read_file(script_path) == script;
}

void install_hook() {
    const Path folder = Path(script_path).parent_path();
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    remove_drafts(folder, Path(script_path).filename().string());
    const std::string draft = std::string(link_path) + ".new";
    unlink(draft.c_str());
    if (symlink(this_program().c_str(), draft.c_str()) != 0 || rename(draft.c_str(), link_path) != 0) {
        throw errno_error(std::string("write ") + link_path);
    }
    replace_file(script_path, script, 0755);
}

void remove_hook() {
    remove_file(script_path);
    remove_file(link_path);
}

bool is_in_system_folder() {
    return has(std::array{"/usr/bin", "/usr/sbin", "/bin", "/sbin"}, this_program().parent_path().string());
}

} // namespace gpuvm
