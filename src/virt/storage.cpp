#include "gpuvm/virt/storage.hpp"

#include "gpuvm/base/commands.hpp"
#include "virt/libvirt_error.hpp"

#include <fmt/core.h>
#include <libvirt/libvirt.h>
#include <libvirt/virterror.h>

namespace gpuvm::virt {
namespace {

using Volume = std::unique_ptr<virStorageVol, int (*)(virStorageVolPtr)>;
using Stream = std::unique_ptr<virStream, int (*)(virStreamPtr)>;

std::string check_pool_fix(const std::string& pool) {
    return "name another pool with --storage-pool; or, to check this pool, run: " +
           virsh_command({"pool-info", "--pool", pool});
}

Path volume_path(const Volume& volume, const std::string& pool) {
    const std::unique_ptr<char, void (*)(void*)> path(virStorageVolGetPath(volume.get()), std::free);
    if (!path) {
        throw libvirt_error(codes::clone_failed, "could not read the path of a volume", check_pool_fix(pool));
    }
    return path.get();
}

bool upload(const Volume& volume, std::string_view contents) {
    const Stream stream(virStreamNew(virStorageVolGetConnect(volume.get()), 0), virStreamFree);
    if (!stream || virStorageVolUpload(volume.get(), stream.get(), 0, contents.size(), 0) != 0) {
        return false;
    }
    while (!contents.empty()) {
        constexpr std::size_t max_message_bytes = 65536;
        const int sent = virStreamSend(stream.get(), contents.data(), std::min(contents.size(), max_message_bytes));
        if (sent < 0) {
            return false;
        }
        contents.remove_prefix(static_cast<std::size_t>(sent));
    }
    return virStreamFinish(stream.get()) == 0;
}

} // namespace

StoragePool::StoragePool(_virStoragePool* handle) : handle_(handle, virStoragePoolFree) {}

std::optional<StoragePool> StoragePool::named(const Connection& connection, const std::string& name) {
    if (virStoragePoolPtr found = virStoragePoolLookupByName(connection.handle(), name.c_str())) {
        return StoragePool(found);
    }
    if (virGetLastErrorCode() != VIR_ERR_NO_STORAGE_POOL) {
        throw libvirt_read_error(fmt::format("storage pool '{}'", name));
    }
    return std::nullopt;
}

std::optional<StoragePool> StoragePool::at(const Connection& connection, const Path& folder) {
    virStoragePoolPtr found = virStoragePoolLookupByTargetPath(connection.handle(), folder.c_str());
    return found != nullptr ? std::optional(StoragePool(found)) : std::nullopt;
}

std::string StoragePool::name() const {
    return virStoragePoolGetName(handle_.get());
}

std::string StoragePool::xml() const {
    const std::unique_ptr<char, void (*)(void*)> text(virStoragePoolGetXMLDesc(handle_.get(), 0), std::free);
    if (!text) {
        throw libvirt_read_error("the definition of a storage pool");
    }
    return text.get();
}

bool StoragePool::is_running() const {
    return virStoragePoolIsActive(handle_.get()) == 1;
}

Path StoragePool::path_of(const std::string& volume) const {
    const std::string pool = name();
    const std::string message = fmt::format("storage pool '{}' has no volume '{}'", pool, volume);
    const Volume found(virStorageVolLookupByName(handle_.get(), volume.c_str()), virStorageVolFree);
    if (!found) {
        throw libvirt_error(codes::clone_failed, message,
                            "start or refresh that pool, or correct the volume's name in the template");
    }
    return volume_path(found, pool);
}

Path StoragePool::create(const std::string& xml, std::string_view contents) const {
    const std::string pool = name();
    const std::string message = fmt::format("could not create a volume in storage pool '{}'", pool);
    const Volume volume(virStorageVolCreateXML(handle_.get(), xml.c_str(), 0), virStorageVolFree);
    if (!volume || (!contents.empty() && !upload(volume, contents))) {
        throw libvirt_error(codes::clone_failed, message, check_pool_fix(pool));
    }
    return volume_path(volume, pool);
}

void StoragePool::remove_volume(const std::string& volume) const {
    const std::string pool = name();
    const std::string message = fmt::format("could not remove volume '{}' from pool '{}'", volume, pool);
    const Volume found(virStorageVolLookupByName(handle_.get(), volume.c_str()), virStorageVolFree);
    if ((!found || virStorageVolDelete(found.get(), 0) != 0) && virGetLastErrorCode() != VIR_ERR_NO_STORAGE_VOL) {
        throw libvirt_error(codes::cleanup_failed, message,
                            "start that pool, or correct the problem that libvirt reports; then run: " +
                                gpuvm_command({"recover"}));
    }
}

Path StoragePool::create_from(const std::string& xml, const StorageVolume& source) const {
    const std::string pool = name();
    const std::string message = fmt::format("could not copy a volume into storage pool '{}'", pool);
    const Volume volume(virStorageVolCreateXMLFrom(handle_.get(), xml.c_str(), source.handle(), 0), virStorageVolFree);
    if (!volume) {
        throw libvirt_error(codes::clone_failed, message, check_pool_fix(pool));
    }
    return volume_path(volume, pool);
}

void StoragePool::try_refresh() const {
    virStoragePoolRefresh(handle_.get(), 0);
}

} // namespace gpuvm::virt
