#pragma once

#include "gpuvm/base/number_set.hpp"
#include "gpuvm/domain/definition.hpp"

#include <map>

namespace gpuvm {

/// A guest NUMA node.
struct NumaCell {
    NumberSet vcpus = {};
    std::uint64_t memory = 0;
    /// The host nodes that its memory is bound to; none if it is free to be anywhere.
    NumberSet host_nodes = {};
};

/// Where a definition puts its guest on the host.
struct Pinning {
    std::uint32_t vcpus = 1;
    /// The guest's threads to a core.
    std::uint32_t threads = 1;
    std::map<std::uint32_t, NumaCell> cells = {};

    /// The host CPUs of each vCPU that has a pin of its own.
    std::map<std::uint32_t, NumberSet> vcpu_pins = {};
    /// Those of the other vCPUs; none if they are free.
    NumberSet default_cpus = {};
    /// Those of QEMU's other threads.
    NumberSet emulator_cpus = {};
    NumberSet memory_nodes = {};
    /// numad chooses.
    bool is_automatic = false;

    [[nodiscard]] bool pins_cpus() const { return is_automatic || !vcpu_pins.empty() || !default_cpus.empty(); }
    [[nodiscard]] bool binds_memory() const;
    /// The host CPUs of these vCPUs, as far as they are pinned.
    [[nodiscard]] NumberSet host_cpus_for(const NumberSet& vcpu_numbers) const;
    [[nodiscard]] NumberSet all_vcpus() const;
    /// Every host CPU that some pin names.
    [[nodiscard]] NumberSet pinned_cpus() const;
};

/// Throws `bad-xml`.
[[nodiscard]] Pinning read_pinning(const Definition& definition);

} // namespace gpuvm
