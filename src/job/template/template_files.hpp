#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/virt/volume.hpp"

namespace gpuvm {

/// The disk images of a template as they were at one moment. QEMU's locks stop another QEMU from writing to them, but
/// not cp or dd, and a job would then read a mix of two disks.
class TemplateFiles {
public:
    TemplateFiles() = default;
    TemplateFiles(const virt::Connection& connection, std::string template_name, const std::vector<Path>& paths);

    /// `template-changed`, if one has been written, replaced or removed since. A new owner, mode or label is no change.
    /// Any thread may call this. It asks libvirt only about a file in a folder that this account may not enter.
    [[nodiscard]] std::optional<Finding> change() const noexcept;

private:
    struct FileSnapshot {
        Path path;
        std::optional<virt::StorageVolume> volume;
        std::string fingerprint;
    };

    std::string template_name_;
    std::vector<FileSnapshot> files_;
};

} // namespace gpuvm
