#pragma once

#include "gpuvm/base/number_set.hpp"
#include "gpuvm/base/pci.hpp"
#include "gpuvm/domain/xml.hpp"

namespace gpuvm {

/// A host PCI device that a definition names, as a <hostdev>, an <interface type='hostdev'> or a <disk type='nvme'>.
struct Hostdev {
    XmlElement element;
    PciAddress source;
    /// libvirt binds it at start and gives it back at stop.
    bool managed = false;
    /// <address type='unassigned'/>: bound, but not shown to the guest.
    bool hidden = false;
};

/// A libvirt domain's XML.
class Definition {
public:
    /// Throws `bad-xml`, with `source` in the message.
    explicit Definition(std::string_view xml, std::string source = "the domain's definition");

    [[nodiscard]] XmlElement root() const { return document_.root(); }
    [[nodiscard]] XmlElement devices() const { return root().child("devices"); }
    [[nodiscard]] std::string str() const { return document_.str(); }

    /// 32 lower-case digits. A template may have none.
    [[nodiscard]] std::optional<std::string> uuid() const;
    [[nodiscard]] std::vector<Hostdev> hostdevs() const;
    /// The source of each of those.
    [[nodiscard]] std::vector<PciAddress> host_addresses() const;
    [[nodiscard]] std::optional<Hostdev> hostdev(PciAddress source) const;

    /// In lower case.
    [[nodiscard]] std::vector<std::string> mac_addresses() const;
    /// Only a live definition says so.
    [[nodiscard]] bool agent_is_connected() const;
    /// By the operating system that virt-install recorded.
    [[nodiscard]] bool is_windows() const;

    /// An attribute as libvirt reads it: decimal, 0x hexadecimal or 0 octal. Throws `bad-xml` for anything else.
    [[nodiscard]] std::optional<std::uint32_t> number(XmlElement element, const char* key, int base = 0) const;
    /// Such as "0-3,^2,8"; none if the attribute is absent. Throws `bad-xml`.
    [[nodiscard]] NumberSet number_set(XmlElement element, const char* key) const;
    /// The domain, bus, slot and function attributes, each 0 if absent.
    [[nodiscard]] PciAddress address(XmlElement element) const;
    /// Where a device sits in the guest. Empty if libvirt is yet to choose, or if it is not on PCI.
    [[nodiscard]] std::optional<PciAddress> guest_address(XmlElement device) const;

    [[noreturn]] void reject(XmlElement element, const std::string& why) const;

private:
    std::string source_;
    XmlDocument document_;
};

} // namespace gpuvm
