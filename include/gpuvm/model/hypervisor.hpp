#pragma once

#include <compare>
#include <string>

namespace gpuvm {

struct Version {
    unsigned long series = 0;
    unsigned long release = 0;

    /// Converts libvirt's form of a version, in which 9000000 is 9.0.0.
    [[nodiscard]] static Version from_number(unsigned long number) { return {number / 1000000, number / 1000 % 1000}; }
    [[nodiscard]] std::string str() const { return std::to_string(series) + "." + std::to_string(release); }

    auto operator<=>(const Version&) const = default;
};

/// The versions of libvirt and QEMU that a definition is written for.
struct Hypervisor {
    Version libvirt{9, 0};
    Version qemu{7, 2};
    /// True if the versions are defaults, because libvirt was not asked or could not tell.
    bool is_assumed = true;
};

} // namespace gpuvm
