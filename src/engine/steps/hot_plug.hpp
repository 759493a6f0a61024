#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/virt/connection.hpp"

/// Devices of a running guest. `xml` is the <hostdev>. Each function does nothing if the device is as it should be.
namespace gpuvm {

void plug(const virt::Domain& domain, PciAddress address, const std::string& xml);

enum class Stoppable { no, yes };

/// Returns once QEMU has let go of the device, which libvirt's own reply does not say. Throws `unplug-refused`.
void unplug(const virt::Domain& domain, PciAddress address, const std::string& xml, Duration limit,
            Stoppable stoppable);

} // namespace gpuvm
