#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/virt/connection.hpp"
#include "gpuvm/virt/volume.hpp"

struct _virStoragePool; // NOLINT(bugprone-reserved-identifier,readability-identifier-naming): libvirt's name

/// Creates and removes volumes in libvirt's storage pools.
namespace gpuvm::virt {

/// A libvirt storage pool. The daemon creates and removes its volumes, so the caller needs no access to its folder.
class StoragePool {
public:
    /// Returns the pool with this name, or nothing if there is none.
    [[nodiscard]] static std::optional<StoragePool> named(const Connection& connection, const std::string& name);
    /// Returns the running pool that keeps its volumes in `folder`, or nothing if there is none.
    [[nodiscard]] static std::optional<StoragePool> at(const Connection& connection, const Path& folder);

    [[nodiscard]] std::string name() const;
    [[nodiscard]] std::string xml() const;
    [[nodiscard]] bool is_running() const;

    /// Returns the path of the volume with this name. Throws `clone-failed`.
    [[nodiscard]] Path path_of(const std::string& volume) const;
    /// Creates the volume that `xml` describes, writes `contents` to it, and returns its path. Throws `clone-failed`.
    [[nodiscard]] Path create(const std::string& xml, std::string_view contents = {}) const;
    /// Creates a volume with a full copy of `source`, its backing files included, and returns its path. Throws
    /// `clone-failed`.
    [[nodiscard]] Path create_from(const std::string& xml, const StorageVolume& source) const;
    /// Makes libvirt look for new files in the pool. libvirt declines while it creates a volume there, and that is
    /// ignored.
    void try_refresh() const;

    /// Removes the volume with this name, if it exists. Throws `cleanup-failed`.
    void remove_volume(const std::string& volume) const;

private:
    explicit StoragePool(_virStoragePool* handle);

    std::unique_ptr<_virStoragePool, int (*)(_virStoragePool*)> handle_;
};

} // namespace gpuvm::virt
