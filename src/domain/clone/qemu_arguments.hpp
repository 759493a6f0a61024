#pragma once

#include "gpuvm/domain/xml.hpp"

/// What the arguments in <qemu:commandline> do to the host.
namespace gpuvm {

struct QemuOption {
    /// With one dash, such as "-drive". Empty for a word that follows no option.
    std::string name;
    std::string value;

    /// It only describes the guest's own hardware. Every argument that gpuvm adds is of this kind.
    [[nodiscard]] bool is_harmless() const;
    /// It opens a disk image for writing.
    [[nodiscard]] bool writes_an_image() const;
    [[nodiscard]] std::string str() const;
};

[[nodiscard]] std::vector<QemuOption> qemu_options(XmlElement command_line);

} // namespace gpuvm
