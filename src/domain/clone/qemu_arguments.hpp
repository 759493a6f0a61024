#pragma once

#include "gpuvm/domain/xml.hpp"

/// Tells what the user's arguments in <qemu:commandline> can do to the host.
namespace gpuvm {

/// One option of QEMU's command line, with its value.
struct QemuOption {
    /// The option with one dash, such as "-drive". It is empty for a word that follows no option.
    std::string name;
    std::string value;

    /// Returns whether the option only describes the guest's own hardware, as every option that gpuvm adds does.
    [[nodiscard]] bool is_harmless() const;
    /// Returns whether the option opens a disk image for writing.
    [[nodiscard]] bool writes_an_image() const;
    [[nodiscard]] std::string str() const;
};

/// Returns the options in a <qemu:commandline> element, in order.
[[nodiscard]] std::vector<QemuOption> qemu_options(XmlElement command_line);

} // namespace gpuvm
