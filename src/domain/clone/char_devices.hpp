#pragma once

#include "gpuvm/domain/xml.hpp"

/// Tells whether two guests can have the same character device, such as a serial port.
namespace gpuvm {

/// Returns whether the host side of a character device belongs to one guest only, as a pseudo-terminal or a SPICE
/// channel does.
[[nodiscard]] bool has_private_backend(XmlElement device);

} // namespace gpuvm
