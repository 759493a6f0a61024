#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/file.hpp"

#include <cstdint>

/// Keeps a job from filling its storage pool.
namespace gpuvm {

/// The free space that jobs must leave in a storage pool, for the other guests that have their disks there.
class FreeSpaceLimit {
public:
    /// `volumes` are the job's volumes in the pool. Without `bytes`, the limit is 5% of the pool's file system, and at
    /// most 10 GiB.
    FreeSpaceLimit(std::string pool, Path folder, std::vector<std::string> volumes, std::optional<std::uint64_t> bytes);

    /// Returns `pool-full` if the pool has less free space than the limit, or a warning if its free space cannot be
    /// read.
    [[nodiscard]] std::optional<Finding> check() const;
    /// Returns `pool-full` if the pool has less free space than the limit, and the job's volumes have grown since the
    /// last call. So a job that writes nothing is not stopped because another job fills the pool.
    [[nodiscard]] std::optional<Finding> check_growth();

private:
    std::string pool_;
    Path folder_;
    std::vector<std::string> volumes_;
    std::optional<std::uint64_t> bytes_;
    std::optional<std::uint64_t> blocks_used_;
};

} // namespace gpuvm
