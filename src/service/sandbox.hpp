#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/base/pci.hpp"

#include <sys/types.h>

#include <set>
#include <span>

/// The confinement of a worker, which assumes that a guest can take its worker over.
namespace gpuvm::service {

/// Returns the number of the user and group for a domain's workers. No account has it, and it is not in `taken`.
[[nodiscard]] uid_t choose_worker_user(const std::string& uuid, const std::set<uid_t>& taken);

/// Returns the number of the user and group for one MPS and its workers. No domain's workers have it.
[[nodiscard]] uid_t choose_mps_user(const std::set<uid_t>& taken);

/// A tmpfs that belongs to one user. Only the service's mount namespace has it.
class UserTmpfs {
public:
    /// Throws `system-error`.
    UserTmpfs(Path folder, uid_t user, std::uint64_t bytes);
    UserTmpfs(const UserTmpfs&) = delete;
    UserTmpfs& operator=(const UserTmpfs&) = delete;
    ~UserTmpfs();

    [[nodiscard]] const Path& folder() const { return folder_; }

private:
    Path folder_;
};

/// The driver keeps the PTX that it has compiled for one domain here.
class CompilerCache : public UserTmpfs {
public:
    CompilerCache(Path folder, uid_t user);
};

struct SandboxCard {
    PciAddress address;
    std::string uuid;
};

struct Sandbox {
    uid_t user = 0;
    /// The worker's cards, in the order of their ordinals.
    std::vector<SandboxCard> cards;
    /// The folder of a CompilerCache.
    Path cache;
    /// The folder of a ControlGroup. It is empty if the service has no cgroup of its own.
    Path cgroup = {};
    /// The absolute folders that have NVIDIA's maths libraries.
    std::vector<Path> library_folders = {};
    /// The folder through which MPS and its workers reach each other. It is empty without MPS.
    Path mps_folder = {};
    /// The programs that the process may run. A worker has none.
    std::vector<Path> programs = {};
};

/// Appends the words that describe a sandbox to a child's command line. `parse_sandbox` reads those words, and throws
/// if they have another form.
[[nodiscard]] std::vector<std::string> with_sandbox(std::vector<std::string> command, const Sandbox& sandbox);
[[nodiscard]] Sandbox parse_sandbox(std::span<const std::string> words);

/// Makes this process that user's, with no capabilities. Throws `system-error`.
void drop_privileges(uid_t user, const std::vector<gid_t>& groups);

/// Confines this process, which must be root's and have one thread. Throws `system-error` if any part fails.
void enter_sandbox(const Sandbox& sandbox);

} // namespace gpuvm::service
