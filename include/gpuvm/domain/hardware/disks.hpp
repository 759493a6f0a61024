#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/domain/definition.hpp"

/// Reads a definition's disks, and the chain of images behind each.
namespace gpuvm {

/// One layer of a disk: an image file or a block device.
struct DiskImage {
    Path path;
    std::string format;
    bool is_block = false;
    /// The security models, such as "dac", under which libvirt must not relabel the image (relabel='no').
    std::vector<std::string> no_relabel_models = {};
};

/// The layers of a disk. The guest writes to the first, and each layer is backed by the next.
using ImageChain = std::vector<DiskImage>;

/// A disk that is stored in files, block devices or storage volumes of the host.
struct LocalDisk {
    /// The disk's target name, such as "vda".
    std::string target;
    bool is_writable = false;
    /// Whether the disk is neither encrypted nor a slice of its file.
    bool is_plain = true;
    /// The local layers that the definition names. If `pool` is set, the first path is the name of a volume in that
    /// pool.
    ImageChain chain;
    /// Whether the definition says that no further layer follows, with an empty <backingStore/>.
    bool is_complete = false;
    std::optional<std::string> pool;

    /// Returns the paths in `chain` that are files or volumes, and not block devices.
    [[nodiscard]] std::vector<Path> files() const;
};

/// Returns the disks that have at least one local layer. Empty drives and pure network disks are left out.
[[nodiscard]] std::vector<LocalDisk> local_disks(const Definition& definition);

/// Returns whether a <disk> element has a medium that the guest can write to.
[[nodiscard]] bool is_writable_disk(XmlElement disk);

/// Returns whether the <source> of an image names only a path, with no secret, slice or further file.
[[nodiscard]] bool is_plain_source(XmlElement source);

/// Returns the target name of a <disk> element, such as "vda".
[[nodiscard]] std::string disk_target(XmlElement disk);

} // namespace gpuvm
