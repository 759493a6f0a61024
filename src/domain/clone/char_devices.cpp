#include "domain/clone/char_devices.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

namespace gpuvm {

bool has_private_backend(XmlElement device) {
    return has(words("pty null vc spicevmc spiceport qemu-vdagent dbus"), device.attribute("type").value_or(""));
}

} // namespace gpuvm
