#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// The addresses, IDs, classes and BARs of PCI devices.
namespace gpuvm {

/// The address of a PCI function, such as 0000:81:00.0.
struct PciAddress {
    std::uint32_t domain = 0;
    std::uint8_t bus = 0;
    std::uint8_t slot = 0;
    std::uint8_t function = 0;

    /// Builds an address from its parts. Returns nothing if a part is out of range.
    [[nodiscard]] static std::optional<PciAddress> make(std::uint32_t domain, std::uint32_t bus, std::uint32_t slot,
                                                        std::uint32_t function);
    /// Parses an address as lspci, sysfs, libvirt or nvidia-smi prints it. The PCI domain and the function default to
    /// 0.
    [[nodiscard]] static std::optional<PciAddress> parse(std::string_view text);

    /// Returns the full address, such as "0000:81:00.0".
    [[nodiscard]] std::string str() const;
    /// Returns the PCI domain and the bus, such as "0000:81".
    [[nodiscard]] std::string bus_str() const { return str().substr(0, str().rfind(':')); }
    /// Returns the name of the node device in libvirt, such as "pci_0000_81_00_0".
    [[nodiscard]] std::string libvirt_name() const;
    [[nodiscard]] PciAddress with_function(std::uint8_t number) const { return {domain, bus, slot, number}; }
    [[nodiscard]] bool same_slot(PciAddress other) const { return with_function(0) == other.with_function(0); }

    auto operator<=>(const PciAddress&) const = default;
};

[[nodiscard]] std::string join(const std::vector<PciAddress>& addresses, std::string_view separator = ", ");

/// The vendor ID and device ID of a PCI function.
struct PciId {
    std::uint16_t vendor = 0;
    std::uint16_t device = 0;

    /// Parses IDs such as "10de:1bb3", with or without the brackets that lspci prints around them.
    [[nodiscard]] static std::optional<PciId> parse(std::string_view text);
    [[nodiscard]] std::string str() const;
    [[nodiscard]] bool is_nvidia() const { return vendor == 0x10de; }

    auto operator<=>(const PciId&) const = default;
};

/// The class code of a PCI function: a byte each for its base class, subclass and programming interface.
struct PciClass {
    std::uint32_t value = 0;

    [[nodiscard]] static std::optional<PciClass> parse(std::string_view text);
    /// Returns the code as six hexadecimal digits, such as "030200".
    [[nodiscard]] std::string str() const;

    [[nodiscard]] bool is_display() const { return value >> 16U == 0x03; }
    /// Returns true for host, PCI-to-PCI and CardBus bridges. Other devices of base class 06, such as NVSwitches, are
    /// endpoints.
    [[nodiscard]] bool is_bridge() const;
    [[nodiscard]] bool is_network() const { return value >> 16U == 0x02; }

    bool operator==(const PciClass&) const = default;
};

/// The facts that gpuvm records about a PCI function, so that it notices when another device takes the address.
struct PciIdentity {
    PciAddress address;
    PciId id;
    PciClass pci_class;

    [[nodiscard]] bool is_nvidia_gpu() const { return id.is_nvidia() && pci_class.is_display(); }
    [[nodiscard]] bool is_nvswitch() const { return id.is_nvidia() && pci_class.value >> 8U == 0x0680; }
    [[nodiscard]] bool is_connectx() const { return id.vendor == 0x15b3 && pci_class.is_network(); }

    bool operator==(const PciIdentity&) const = default;
};

/// A memory BAR (base address register): one memory region of a PCI function.
struct Bar {
    int index = 0;
    std::uint64_t size = 0;
    bool assigned = false;
    bool is_64_bit = false;
    bool prefetchable = false;

    bool operator==(const Bar&) const = default;
};

} // namespace gpuvm
