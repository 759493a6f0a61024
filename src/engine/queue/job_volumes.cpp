#include "engine/queue/job_volumes.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/hardware/disks.hpp"
#include "gpuvm/virt/storage.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

using Names = std::vector<std::string>;

/// Returns the disks of a domain's stored and live definitions, or none if the domain has gone since it was listed.
std::vector<LocalDisk> chains_of(const virt::Domain& domain) {
    try {
        std::vector<LocalDisk> chains = local_disks(Definition(domain.stored_xml_without_secrets()));
        if (domain.was_running()) {
            std::ranges::move(local_disks(Definition(domain.live_xml())), std::back_inserter(chains));
        }
        return chains;
    } catch (const Error& error) {
        if (error.finding().code != codes::unknown_domain) {
            throw;
        }
        return {};
    }
}

/// Returns the volumes of a job whose lease names a pool but lists no volumes, as an earlier release wrote it. Such a
/// job made one volume for each disk, and one for cloud-init.
Names volumes_by_disk(const virt::Connection& connection, const Lease& lease) {
    Names names{lease.id.name() + "-seed.iso"};
    for (const virt::Domain& domain : connection.domains()) {
        if (domain.uuid() == lease.id.uuid() || domain.name() == lease.domain) {
            for (const LocalDisk& chain : chains_of(domain)) {
                names.push_back(fmt::format("{}-{}.qcow2", lease.id.name(), chain.target));
            }
        }
    }
    return names;
}

/// Returns the files that external snapshots have put on top of the job's volumes.
std::vector<Path> snapshot_layers(const virt::Domain& guest, const Names& volumes) {
    std::vector<Path> layers;
    for (const LocalDisk& chain : chains_of(guest)) {
        const std::vector<Path> files = chain.files();
        const auto own =
            std::ranges::find_if(files, [&](const Path& file) { return has(volumes, file.filename().string()); });
        if (own != files.end()) {
            layers.insert(layers.end(), files.begin(), own);
        }
    }
    return layers;
}

/// Returns the name of another domain that uses one of the job's volumes or snapshot layers, if there is one.
std::optional<std::string> other_user(const virt::Connection& connection, const JobId& id, const Names& volumes,
                                      const std::vector<Path>& layers) {
    const auto is_own = [&](const Path& file) { return has(volumes, file.filename().string()) || has(layers, file); };
    const auto uses_own = [&](const LocalDisk& chain) { return std::ranges::any_of(chain.files(), is_own); };
    for (const virt::Domain& domain : connection.domains()) {
        if (domain.uuid() != id.uuid() && std::ranges::any_of(chains_of(domain), uses_own)) {
            return domain.name();
        }
    }
    return std::nullopt;
}

/// Returns one shell line that deletes each of the volumes.
std::string delete_commands(const std::string& pool, const Names& volumes) {
    Names commands;
    for (const std::string& volume : volumes) {
        commands.push_back(virsh_command({"vol-delete", "--pool", pool, volume}));
    }
    return join(commands, "; ");
}

} // namespace

Findings remove_job_volumes(const virt::Connection& connection, const Lease& lease,
                            const std::optional<virt::Domain>& guest) {
    const auto pool = lease.storage_pool ? virt::StoragePool::named(connection, *lease.storage_pool) : std::nullopt;
    if (!pool) {
        return {};
    }
    const Names volumes = lease.volumes.empty() ? volumes_by_disk(connection, lease) : lease.volumes;
    const std::vector<Path> layers = guest ? snapshot_layers(*guest, volumes) : std::vector<Path>();
    if (const auto user = other_user(connection, lease.id, volumes, layers)) {
        return {as_warning(
            {codes::guest_adopted, fmt::format("the disks of {} were not removed", lease.id.name()),
             fmt::format("domain '{}' uses them", *user),
             "remove them when no domain needs them any more; run: " + delete_commands(*lease.storage_pool, volumes)})};
    }
    for (const Path& layer : layers) {
        if (const auto layers_pool = virt::StoragePool::at(connection, layer.parent_path())) {
            layers_pool->try_refresh();
            layers_pool->remove_volume(layer.filename());
        }
    }
    for (const std::string& volume : volumes) {
        pool->remove_volume(volume);
    }
    return {};
}

} // namespace gpuvm
