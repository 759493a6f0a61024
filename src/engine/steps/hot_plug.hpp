#pragma once

#include "engine/control/control.hpp"
#include "gpuvm/base/duration.hpp"

/// Adds devices to a running guest, and removes them. Each function does nothing if the device is as it should be.
namespace gpuvm {

void plug(DomainControl& domain, PciAddress address, const std::string& hostdev_xml);

/// Whether a signal or --timeout may end a wait.
enum class Interruptible { no, yes };

/// Returns once QEMU has let go of the device, which libvirt's own reply does not tell. Throws `unplug-refused` if the
/// guest still has the device after `limit`. A `limit` of zero selects the default.
void unplug(DomainControl& domain, PciAddress address, const std::string& hostdev_xml, Duration limit,
            Interruptible interruptible);

} // namespace gpuvm
