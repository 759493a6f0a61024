#include "gpuvm/domain/edit/share.hpp"

#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/hardware/memory.hpp"
#include "gpuvm/sharing/share_record.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

Path file_of_memory_device(XmlElement device) {
    return Path(trim(device.child("source").child("path").text())).lexically_normal();
}

std::uint64_t size_of_memory_device(const Definition& definition, XmlElement device) {
    const XmlElement size = device.child("target").child("size");
    return size ? read_bytes(definition, size, size.text()) : 0;
}

} // namespace

std::optional<DomainShare> read_running_share(const Definition& live, const Definition& stored) {
    const std::optional<DomainShare> running = read_share(live);
    const std::optional<DomainShare> next = read_share(stored);
    return running && next ? next : running;
}

std::optional<DomainShare> read_share(const Definition& definition) {
    return read_ownership(definition).share;
}

Path own_share_file(const Definition& definition) {
    return sharing::memory_file(lower(trim(definition.root().child("uuid").text())));
}

bool is_share_device(const Definition& definition, XmlElement device) {
    return device.attribute("model") == "nvdimm" &&
           file_of_memory_device(device).parent_path() == own_share_file(definition).parent_path();
}

std::vector<XmlElement> share_devices(const Definition& definition) {
    std::vector<XmlElement> devices = definition.devices().children("memory");
    std::erase_if(devices, [&](XmlElement device) { return !is_share_device(definition, device); });
    return devices;
}

bool has_share_device(const Definition& definition, const DomainShare& share) {
    return std::ranges::any_of(share_devices(definition), [&](XmlElement device) {
        return file_of_memory_device(device) == own_share_file(definition) &&
               size_of_memory_device(definition, device) == share.file_bytes;
    });
}

bool names_own_share_file(const Definition& definition) {
    return std::ranges::any_of(share_devices(definition), [&](XmlElement device) {
        return file_of_memory_device(device) == own_share_file(definition);
    });
}

std::optional<std::string> find_foreign_share_file(const Definition& definition) {
    for (const XmlElement device : share_devices(definition)) {
        if (const Path file = file_of_memory_device(device); file != own_share_file(definition)) {
            return file.string();
        }
    }
    return std::nullopt;
}

std::uint64_t share_device_bytes(const Definition& definition) {
    std::uint64_t bytes = 0;
    for (const XmlElement device : share_devices(definition)) {
        bytes += size_of_memory_device(definition, device);
    }
    return bytes;
}

} // namespace gpuvm
