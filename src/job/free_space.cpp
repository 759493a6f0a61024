#include "job/free_space.hpp"

#include "gpuvm/base/text.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// Returns how many disk blocks the volumes use, or nothing if the caller may not read that.
std::optional<std::uint64_t> allocated_blocks(const Path& folder, const std::vector<std::string>& volumes) {
    std::uint64_t blocks = 0;
    for (const std::string& volume : volumes) {
        struct stat status {};
        if (stat((folder / volume).c_str(), &status) != 0 && errno != ENOENT) {
            return std::nullopt;
        }
        blocks += static_cast<std::uint64_t>(status.st_blocks);
    }
    return blocks;
}

} // namespace

FreeSpaceLimit::FreeSpaceLimit(std::string pool, Path folder, std::vector<std::string> volumes,
                               std::optional<std::uint64_t> bytes)
    : pool_(std::move(pool)), folder_(std::move(folder)), volumes_(std::move(volumes)), bytes_(bytes) {}

// This asks the file system. libvirt's figure is only as new as the pool's last refresh, and a refresh opens every
// volume.
std::optional<Finding> FreeSpaceLimit::check() const {
    constexpr std::uint64_t highest_default = std::uint64_t{10} << 30U;
    std::error_code error;
    const std::filesystem::space_info space = std::filesystem::space(folder_, error);
    if (error) {
        return as_warning({codes::unchecked, fmt::format("the free space of storage pool '{}' is not watched", pool_),
                           fmt::format("{}: {}", folder_.string(), error.message()),
                           "give this account permission to enter the pool's parent folders"});
    }
    const std::uint64_t reserve = bytes_.value_or(std::min<std::uint64_t>(space.capacity / 20, highest_default));
    if (space.available >= reserve) {
        return std::nullopt;
    }
    return Finding{
        codes::pool_full, fmt::format("storage pool '{}' is nearly full", pool_),
        fmt::format("it has {} free, and jobs leave {} to other guests", format_bytes(space.available),
                    format_bytes(reserve)),
        "free some space there, name another pool with --storage-pool, or set a smaller reserve with --min-free"};
}

std::optional<Finding> FreeSpaceLimit::check_growth() {
    const auto blocks = allocated_blocks(folder_, volumes_);
    const auto before = std::exchange(blocks_used_, blocks);
    const bool may_have_grown = !blocks || (before && *blocks > *before);
    const auto shortage = may_have_grown ? check() : std::nullopt;
    return shortage && shortage->severity == Severity::error ? shortage : std::nullopt;
}

} // namespace gpuvm
