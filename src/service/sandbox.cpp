#include "service/sandbox.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/text.hpp"
#include "service/child.hpp"
#include "service/control_group.hpp"
#include "service/device_nodes.hpp"
#include "service/file_view.hpp"
#include "service/syscall_filter.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <map>

namespace gpuvm::service {
namespace {

/// Neither useradd, nor its ranges for containers, nor systemd gives out these numbers.
constexpr uid_t first_worker_user = 0x7000'0000;
constexpr uid_t worker_user_count = 0x0100'0000;
constexpr std::uint64_t cache_bytes = std::uint64_t{256} << 20U;

/// Returns the groups without which the nodes cannot be opened.
std::vector<gid_t> groups_for(const std::set<Path>& nodes) {
    constexpr mode_t for_everyone = S_IROTH | S_IWOTH;
    std::vector<gid_t> groups;
    for (const Path& node : nodes) {
        struct stat status {};
        require(stat(node.c_str(), &status), "find " + node.string());
        if ((status.st_mode & for_everyone) == for_everyone) {
            continue;
        }
        if (status.st_gid == 0) {
            throw Error(codes::system_error, "only root may open " + node.string(), "a worker is never root",
                        "give the node a group, with the driver's option NVreg_DeviceFileGID");
        }
        groups.push_back(status.st_gid);
    }
    return groups;
}

void limit_resources() {
    // The address space cannot be limited, because the driver reserves many times the card's size. The threads are
    // counted for the user, and so over all workers of a domain.
    const std::array<std::pair<int, rlim_t>, 4> limits{
        {{RLIMIT_DATA, rlim_t{8} << 30U}, {RLIMIT_NPROC, 4096}, {RLIMIT_NOFILE, 4096}, {RLIMIT_CORE, 0}}};
    for (const auto& [resource, wanted] : limits) {
        rlimit limit{};
        require(getrlimit(resource, &limit), "read a resource limit");
        limit.rlim_cur = limit.rlim_max = std::min(wanted, limit.rlim_max);
        require(setrlimit(resource, &limit), "set a resource limit");
    }
    if (!write_all(Fd::open("/proc/self/oom_score_adj", O_WRONLY).get(), "1000")) {
        throw errno_error("offer the worker to the OOM killer");
    }
}

uid_t first_free_user(uid_t first, std::size_t start, const std::set<uid_t>& taken) {
    for (std::size_t number = start;; ++number) {
        const uid_t user = first + static_cast<uid_t>(number % worker_user_count);
        if (!taken.contains(user) && getpwuid(user) == nullptr && getgrgid(user) == nullptr) {
            return user;
        }
    }
}

} // namespace

void drop_privileges(uid_t user, const std::vector<gid_t>& groups) {
    for (unsigned long capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; ++capability) {
        require(prctl(PR_CAPBSET_DROP, capability), "drop a capability");
    }
    require(setgroups(groups.size(), groups.data()), "set the worker's groups");
    require(setresgid(user, user, user), "set the worker's group");
    require(setresuid(user, user, user), "set the worker's user");
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
    require(syscall(SYS_capset, &header, none.data()), "drop the capabilities");
    // This also keeps the workers of one domain from reading each other through /proc.
    require(prctl(PR_SET_DUMPABLE, 0UL), "forbid core dumps");
}

uid_t choose_worker_user(const std::string& uuid, const std::set<uid_t>& taken) {
    return first_free_user(first_worker_user, std::hash<std::string>{}(uuid), taken);
}

uid_t choose_mps_user(const std::set<uid_t>& taken) {
    return first_free_user(first_worker_user + worker_user_count, 0, taken);
}

UserTmpfs::UserTmpfs(Path folder, uid_t user, std::uint64_t bytes) : folder_(std::move(folder)) {
    make_folder(folder_, 0700);
    mount_tmpfs(folder_, fmt::format("mode=0700,uid={0},gid={0},size={1},nr_inodes=16k", user, bytes));
}

CompilerCache::CompilerCache(Path folder, uid_t user) : UserTmpfs(std::move(folder), user, cache_bytes) {}

UserTmpfs::~UserTmpfs() {
    umount2(folder_.c_str(), MNT_DETACH);
    rmdir(folder_.c_str());
}

std::vector<std::string> with_sandbox(std::vector<std::string> command, const Sandbox& sandbox) {
    command.insert(command.end(), {"user", std::to_string(sandbox.user), "cache", sandbox.cache});
    command.insert(command.end(), {"cgroup", sandbox.cgroup, "mps", sandbox.mps_folder});
    for (const Path& program : sandbox.programs) {
        command.insert(command.end(), {"program", program});
    }
    for (const SandboxCard& card : sandbox.cards) {
        command.insert(command.end(), {"card", card.address.str(), "uuid", card.uuid});
    }
    // A library's relative paths start from its real folder, which a link to that folder would hide in the view.
    for (const Path& folder : sandbox.library_folders) {
        std::error_code missing;
        if (const Path real = std::filesystem::canonical(folder, missing); !missing) {
            command.insert(command.end(), {"libraries", real});
        }
    }
    return command;
}

Sandbox parse_sandbox(std::span<const std::string> words) {
    std::map<std::string, std::vector<std::string>> values;
    for (; words.size() >= 2; words = words.subspan(2)) {
        values[words[0]].push_back(words[1]);
    }
    Sandbox sandbox{parse_number<uid_t>(values["user"].at(0)).value(), {}, values["cache"].at(0)};
    sandbox.cgroup = values["cgroup"].at(0);
    sandbox.mps_folder = values["mps"].at(0);
    sandbox.programs.assign(values["program"].begin(), values["program"].end());
    for (const std::string& address : values["card"]) {
        sandbox.cards.push_back({PciAddress::parse(address).value(), values["uuid"].at(sandbox.cards.size())});
    }
    sandbox.library_folders.assign(values["libraries"].begin(), values["libraries"].end());
    return sandbox;
}

void enter_sandbox(const Sandbox& sandbox) {
    FileView view{sandbox.cache, sandbox.library_folders, sandbox.mps_folder, sandbox.programs};
    std::vector<std::string> uuids;
    for (const SandboxCard& card : sandbox.cards) {
        view.cards.push_back(card.address);
        uuids.push_back(card.uuid);
        const std::vector<Path> nodes = nodes_of_card(card.address);
        view.device_nodes.insert(nodes.begin(), nodes.end());
    }
    const std::vector<gid_t> groups = groups_for(view.device_nodes);
    if (!sandbox.cgroup.empty()) {
        join_cgroup(sandbox.cgroup);
    }
    limit_resources();
    // The worker gets no PID namespace, because NVML names it by its id on the host.
    require(unshare(CLONE_NEWNET | CLONE_NEWIPC), "make the worker's namespaces");
    enter_file_view(view);
    drop_privileges(sandbox.user, groups);
    if (sandbox.programs.empty()) {
        die_with_service();
    }

    std::vector<std::string> program_folders;
    for (const Path& program : sandbox.programs) {
        program_folders.push_back(program.parent_path());
    }
    // Without MPS, no daemon listens in the folder of its pipes, and the driver then does not use MPS.
    const std::map<std::string, std::string> variables{{"HOME", "/tmp"},
                                                       {"TMPDIR", "/tmp"},
                                                       {"PATH", join(program_folders, ":")},
                                                       {"CUDA_VISIBLE_DEVICES", join(uuids, ",")},
                                                       {"CUDA_CACHE_PATH", cache_in_view},
                                                       {"CUDA_CACHE_MAXSIZE", std::to_string(cache_bytes / 4 * 3)},
                                                       {"CUDA_MPS_PIPE_DIRECTORY", mps_pipes_in_view},
                                                       {"CUDA_MPS_LOG_DIRECTORY", mps_logs_in_view}};
    for (const auto& [name, value] : variables) {
        require(setenv(name.c_str(), value.c_str(), 1), "set the worker's environment");
    }
    if (sandbox.mps_folder.empty()) {
        install_syscall_filter(FilterFor::worker);
    } else {
        install_syscall_filter(sandbox.programs.empty() ? FilterFor::mps_worker : FilterFor::mps_daemon);
    }
}

} // namespace gpuvm::service
