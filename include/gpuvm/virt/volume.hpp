#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/virt/connection.hpp"

struct _virStorageVol; // NOLINT(bugprone-reserved-identifier,readability-identifier-naming): libvirt's name

/// Reads volumes in libvirt's storage pools.
namespace gpuvm::virt {

/// A file or a block device in a storage pool. The daemon reads it, so the caller needs no access to it.
class StorageVolume {
public:
    /// Returns the volume at `path`, or nothing if no running pool has it.
    [[nodiscard]] static std::optional<StorageVolume> at(const Connection& connection, const Path& path);

    /// Returns the volume's XML, with its current sizes, permissions and times, or nothing if libvirt cannot tell.
    [[nodiscard]] std::optional<std::string> xml() const;
    /// Returns the first bytes of the volume, or nothing if libvirt cannot read them.
    [[nodiscard]] std::optional<std::string> head(std::size_t bytes) const;
    /// Returns libvirt's handle, which only code in src/virt may use.
    [[nodiscard]] _virStorageVol* handle() const { return handle_.get(); }

private:
    explicit StorageVolume(_virStorageVol* handle);

    std::shared_ptr<_virStorageVol> handle_;
};

} // namespace gpuvm::virt
