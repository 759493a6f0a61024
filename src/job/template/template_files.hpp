#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/virt/volume.hpp"

/// Detects changes to a template's disk images during a job.
namespace gpuvm {

/// The disk images of a template as they were at one moment. QEMU's locks stop another QEMU from writing to them, but
/// not cp or dd, and a job would then read a mix of two disks.
class TemplateFiles {
public:
    TemplateFiles() = default;
    TemplateFiles(const virt::Connection& connection, std::string template_name, const std::vector<Path>& paths);

    /// Returns `template-changed` if an image has been written, replaced or removed since then. A new owner, mode or
    /// label does not count. Any thread may call this. It asks libvirt only about a file in a folder that this account
    /// may not enter.
    [[nodiscard]] std::optional<Finding> find_change() const noexcept;

private:
    struct FileSnapshot {
        Path path;
        /// Set if the file can be examined only through libvirt.
        std::optional<virt::StorageVolume> volume;
        std::string fingerprint;
    };

    std::string template_name_;
    std::vector<FileSnapshot> files_;
};

} // namespace gpuvm
