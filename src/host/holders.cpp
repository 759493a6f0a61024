#include "gpuvm/host/holders.hpp"

#include "gpuvm/base/text.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <cerrno>

namespace gpuvm {
namespace {

bool was_denied() {
    return errno == EACCES || errno == EPERM;
}

std::optional<std::string> systemd_unit(const Path& process) {
    const std::string groups = read_file(process / "cgroup").value_or("");
    std::optional<std::string> unit;
    for (const std::string_view line : split(groups, '\n')) {
        for (const std::string_view part : split(line, '/')) {
            if (part.ends_with(".service") || part.ends_with(".scope")) {
                unit = part;
            }
        }
    }
    return unit;
}

class Scanner {
public:
    explicit Scanner(const std::set<Node>& wanted) : wanted_(wanted) {}

    void scan(int pid, const Path& process) {
        const auto stat = read_file(process / "stat");
        if (!stat) {
            result_.complete = result_.complete && !was_denied();
            return;
        }
        // "pid (name) state ppid group session tty tpgid flags ...", where the name may hold anything.
        const std::size_t open = stat->find('(');
        const std::size_t close = stat->rfind(')');
        const auto fields = words(std::string_view(*stat).substr(close + 1));
        constexpr unsigned kernel_thread = 0x00200000;
        if (fields.size() < 7 || (parse_number<unsigned>(fields[6]).value_or(0) & kernel_thread) != 0) {
            return;
        }
        held_.clear();
        if (fields[0] == "Z") { // The first thread has ended, but others may live on with its descriptors.
            for (const std::string& thread : list_folder(process / "task")) {
                inspect(process.parent_path() / thread);
            }
        } else {
            inspect(process);
        }
        for (const Node& node : held_) {
            result_.holders[node].push_back({pid, stat->substr(open + 1, close - open - 1), systemd_unit(process)});
        }
    }

    [[nodiscard]] const HolderScan& result() const { return result_; }

private:
    void inspect(const Path& process) {
        const auto maps = read_file(process / "maps");
        if (!maps) {
            result_.complete = result_.complete && !was_denied();
            return;
        }
        const std::string descriptors = process.string() + "/fd/";
        for (const std::string& name : list_folder(descriptors)) {
            note(node_behind(descriptors + name));
        }
        // A mapping keeps a device open after its descriptor is closed.
        for (const std::string_view line : split(*maps, '\n')) {
            const std::size_t mode = line.find(' ');
            if (mode != std::string_view::npos && (line.substr(mode + 4, 1) == "s" || contains(line, " /dev/"))) {
                note(mapped_node(process, words(line)));
            }
        }
    }

    /// `fields` are "range mode offset device inode path".
    std::optional<Node> mapped_node(const Path& process, const std::vector<std::string_view>& fields) {
        const auto [entry, is_new] = mapped_files_.try_emplace(fmt::format("{} {}", fields.at(3), fields.at(4)));
        if (is_new) {
            const auto ends = split(fields[0], '-');
            const auto address = [](std::string_view text) {
                return parse_number<std::uint64_t>(text, 16).value_or(0);
            };
            // map_files drops the leading zeros that maps has.
            entry->second =
                node_behind(process / fmt::format("map_files/{:x}-{:x}", address(ends.front()), address(ends.back())));
            // Without the capability for map_files, as in a container, the path is the next best thing.
            if (was_denied() && fields.size() == 6) {
                entry->second = node_behind(process / "root" / fields[5].substr(1));
            }
            if (errno == ENOENT) { // Unmapped meanwhile, so the next process that maps this file must be asked.
                mapped_files_.erase(entry);
                return std::nullopt;
            }
        }
        return entry->second;
    }

    /// Leaves errno 0 if the file could be examined.
    static std::optional<Node> node_behind(const Path& link) {
        errno = 0;
        return Node::at(link);
    }

    void note(std::optional<Node> node) {
        if (node && wanted_.contains(*node)) {
            held_.insert(*node);
        }
    }

    const std::set<Node>& wanted_;
    std::set<Node> held_;
    std::map<std::string, std::optional<Node>> mapped_files_;
    HolderScan result_;
};

} // namespace

std::optional<Node> Node::parse(std::string_view text, bool block) {
    const auto parts = split(text, ':');
    const auto major = parse_number<unsigned>(parts.front());
    const auto minor = parse_number<unsigned>(parts.back());
    return parts.size() == 2 && major && minor ? std::optional(Node{block, *major, *minor}) : std::nullopt;
}

std::optional<Node> Node::at(const Path& path) {
    struct statx status {};
    // DONT_SYNC: a file on a dead NFS server must not hang the scan.
    if (statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE, &status) != 0 ||
        !(S_ISCHR(status.stx_mode) || S_ISBLK(status.stx_mode))) {
        return std::nullopt;
    }
    return Node{S_ISBLK(status.stx_mode), status.stx_rdev_major, status.stx_rdev_minor};
}

HolderScan find_holders(const std::set<Node>& nodes, const Path& proc) {
    Scanner scanner(nodes);
    for (const std::string& name : nodes.empty() ? std::vector<std::string>() : list_folder(proc)) {
        if (const auto pid = parse_number<int>(name)) {
            scanner.scan(*pid, proc / name);
        }
    }
    HolderScan result = scanner.result();
    // With hidepid, other users' processes are not even listed.
    result.complete = result.complete && (nodes.empty() || is_present(proc / "1"));
    return result;
}

} // namespace gpuvm
