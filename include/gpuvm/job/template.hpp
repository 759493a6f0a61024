#pragma once

#include "gpuvm/domain/clone.hpp"
#include "gpuvm/job/seed.hpp"
#include "gpuvm/virt/storage.hpp"

namespace gpuvm {

/// A domain that jobs are copied from. It is only ever read.
class Template {
public:
    /// `pool` is for the copies' volumes; without it, that is the pool of the first disk, or else "default".
    /// Throws `template-unfit` or `no-storage-pool`.
    Template(virt::Connection connection, const std::string& name, const std::optional<std::string>& pool,
             bool needs_seed);

    [[nodiscard]] const std::string& name() const { return name_; }
    /// Empty if a copy has no volume.
    [[nodiscard]] std::optional<std::string> pool() const;

    /// Makes the volumes, and defines the copy. With a seed, whose MAC addresses this fills in, that is a further disk.
    [[nodiscard]] virt::Domain clone(const JobId& id, std::optional<Seed> seed) const;

private:
    Template(virt::Connection connection, const virt::Domain& domain);
    [[nodiscard]] Path path_of(const WritableDisk& disk) const;
    void choose_pool(const std::optional<std::string>& named);

    virt::Connection connection_;
    std::string name_;
    Definition definition_;
    std::optional<virt::StoragePool> pool_;
};

} // namespace gpuvm
