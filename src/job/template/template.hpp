#pragma once

#include "gpuvm/domain/sharing.hpp"
#include "gpuvm/virt/storage.hpp"
#include "job/login/cloud_init_seed.hpp"
#include "job/template/disk_plan.hpp"
#include "job/template/template_files.hpp"

namespace gpuvm {

/// A domain that jobs are copied from. It is only ever read.
class Template {
public:
    /// `pool` is for the copies' volumes; without it, that is the pool of the first disk, or else "default".
    /// Throws `template-unfit` or `no-storage-pool`. The error of a template that is running has Exit::busy.
    Template(const virt::Connection& connection, const std::string& name, const std::optional<std::string>& pool,
             bool needs_key, const SharedKinds& allowed);

    [[nodiscard]] const std::string& name() const { return name_; }
    /// Empty if a copy has no volume.
    [[nodiscard]] std::optional<std::string> pool() const;
    [[nodiscard]] std::optional<Path> pool_folder() const;
    /// Every volume that `clone` makes in that pool. Each name starts with `id.name()`.
    [[nodiscard]] std::vector<std::string> volume_names(const JobId& id) const;
    /// As they were when this object was made.
    [[nodiscard]] const TemplateFiles& files() const { return files_; }
    /// `disk-copied`, for each disk that `clone` has to copy in full.
    [[nodiscard]] Findings warnings() const;

    /// Makes the volumes, and defines the copy that is to have this card. If there is a pool, the seed is a further
    /// disk, with the MAC addresses filled in.
    void clone(GuestBootConfig config, PciAddress card) const;

private:
    Template(virt::Connection connection, const virt::Domain& domain, const SharedKinds& allowed);
    void choose_pool(const std::optional<std::string>& named, bool is_needed);
    void check_space_for_full_copies() const;
    [[nodiscard]] ImageChain make_disk(const DiskPlan& disk, const JobId& id) const;

    virt::Connection connection_;
    std::string name_;
    Definition definition_;
    std::vector<DiskPlan> disks_;
    TemplateFiles files_;
    std::optional<virt::StoragePool> pool_;
};

} // namespace gpuvm
