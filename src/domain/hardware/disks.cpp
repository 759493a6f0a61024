#include "gpuvm/domain/hardware/disks.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <map>

namespace gpuvm {
namespace {

/// Returns the image of a <disk> or a <backingStore> element, or nothing if that is not a file, a block device or a
/// volume.
std::optional<DiskImage> read_layer(XmlElement layer, XmlElement format) {
    const std::map<std::string, const char*> keys{{"file", "file"}, {"block", "dev"}, {"volume", "volume"}};
    const auto key = keys.find(layer.attribute("type").value_or("file"));
    const auto name = key != keys.end() ? layer.child("source").attribute(key->second) : std::nullopt;
    if (!name) {
        return std::nullopt;
    }
    DiskImage image{*name, format.attribute("type").value_or("raw"), key->first == "block"};
    for (const XmlElement label : layer.child("source").children("seclabel")) {
        if (label.attribute("relabel") == "no") {
            image.no_relabel_models.push_back(label.attribute("model").value_or(""));
        }
    }
    return image;
}

LocalDisk read_disk(XmlElement element) {
    const XmlElement source = element.child("source");
    LocalDisk disk{.target = disk_target(element),
                   .is_writable = is_writable_disk(element),
                   .is_plain = is_plain_source(source) && !element.child("encryption"),
                   .chain = {},
                   .pool = source.attribute("pool")};
    for (XmlElement layer = element; layer; layer = layer.child("backingStore")) {
        const auto image = read_layer(layer, layer.child(layer == element ? "driver" : "format"));
        if (image) {
            disk.chain.push_back(*image);
        }
        disk.is_complete = !image;
    }
    return disk;
}

} // namespace

std::string disk_target(XmlElement disk) {
    return disk.child("target").attribute("dev").value_or("");
}

bool is_writable_disk(XmlElement disk) {
    const XmlElement source = disk.child("source");
    const bool is_local = has(words("file block volume"), disk.attribute("type").value_or("file"));
    const bool is_empty = is_local ? !read_layer(disk, {}) : !source;
    return !disk.child("readonly") && disk.attribute("device") != "cdrom" && !is_empty;
}

bool is_plain_source(XmlElement source) {
    return !source.attribute("fdgroup") && source.children().size() == source.children("seclabel").size();
}

std::vector<Path> LocalDisk::files() const {
    std::vector<Path> paths;
    for (const DiskImage& image : chain) {
        if (!image.is_block) {
            paths.push_back(image.path);
        }
    }
    return paths;
}

std::vector<LocalDisk> local_disks(const Definition& definition) {
    std::vector<LocalDisk> disks;
    for (const XmlElement element : definition.devices().children("disk")) {
        if (LocalDisk disk = read_disk(element); !disk.chain.empty()) {
            disks.push_back(std::move(disk));
        }
    }
    return disks;
}

} // namespace gpuvm
