#include "gpuvm/virt/volume.hpp"

#include "gpuvm/virt/storage.hpp"

#include <libvirt/libvirt.h>

namespace gpuvm::virt {

StorageVolume::StorageVolume(_virStorageVol* handle) : handle_(handle, virStorageVolFree) {}

std::optional<StorageVolume> StorageVolume::at(const Connection& connection, const Path& path) {
    virStorageVolPtr found = virStorageVolLookupByPath(connection.handle(), path.c_str());
    // A pool notices a file that was put into its folder only after a refresh.
    if (const auto pool = found == nullptr ? StoragePool::at(connection, path.parent_path()) : std::nullopt) {
        pool->try_refresh();
        found = virStorageVolLookupByPath(connection.handle(), path.c_str());
    }
    return found != nullptr ? std::optional(StorageVolume(found)) : std::nullopt;
}

std::optional<std::string> StorageVolume::xml() const {
    const std::unique_ptr<char, void (*)(void*)> text(virStorageVolGetXMLDesc(handle(), 0), std::free);
    return text ? std::optional<std::string>(text.get()) : std::nullopt;
}

std::optional<std::string> StorageVolume::head(std::size_t bytes) const {
    const std::unique_ptr<virStream, int (*)(virStreamPtr)> stream(virStreamNew(virStorageVolGetConnect(handle()), 0),
                                                                   virStreamFree);
    const virStreamSinkFunc collect = [](virStreamPtr /*stream*/, const char* data, std::size_t size, void* text) {
        static_cast<std::string*>(text)->append(data, size);
        return static_cast<int>(size);
    };
    std::string text;
    if (!stream || virStorageVolDownload(handle(), stream.get(), 0, bytes, 0) != 0 ||
        virStreamRecvAll(stream.get(), collect, &text) != 0 || virStreamFinish(stream.get()) != 0) {
        return std::nullopt;
    }
    return text;
}

} // namespace gpuvm::virt
