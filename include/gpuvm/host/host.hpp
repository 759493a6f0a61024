#pragma once

#include "gpuvm/base/number_set.hpp"
#include "gpuvm/base/pci.hpp"

#include <map>

namespace gpuvm {

struct Link {
    double speed_gt_s = 0;
    int width = 0;
    double max_speed_gt_s = 0;
    int max_width = 0;
    /// The most that the port above it can do.
    std::optional<int> slot_width = {};
    std::optional<double> slot_speed_gt_s = {};

    bool operator==(const Link&) const = default;
};

/// A process that has one of a device's nodes open or mapped.
struct Holder {
    int pid = 0;
    std::string name;
    std::optional<std::string> unit = {};

    /// The kernel cuts a process name at 15 characters.
    [[nodiscard]] bool is_persistence_daemon() const { return name == "nvidia-persiste"; }
    bool operator==(const Holder&) const = default;
};

enum class Persistence { off, on, unknown };

/// What the host is doing with a device.
struct Usage {
    /// Empty if not every process could be inspected.
    std::optional<std::vector<Holder>> holders = {};
    /// Such as "sda1 is mounted on /".
    std::vector<std::string> services = {};
    /// Why the device is taken to be the host's display.
    std::optional<std::string> display = {};
    /// nvidia-drm holds the device from inside the kernel.
    bool modeset = false;
    Persistence persistence = Persistence::off;

    bool operator==(const Usage&) const = default;
};

/// What may keep a device from working in a guest. What could not be read is empty.
struct Condition {
    /// False if its configuration space reads as all ones.
    std::optional<bool> answers = {};
    /// The kernel has a way to reset this function alone.
    std::optional<bool> resettable = {};
    /// It is not on a root bus, and so its whole bus can be reset.
    bool behind_bridge = false;
    /// Memory that the firmware wants mapped for a member of its group.
    std::optional<std::vector<std::string>> reserved_regions = {};
    int virtual_functions = 0;
    std::vector<std::string> mediated_devices = {};
    /// It is on VFIO through `driver_override`, which a reboot forgets.
    bool overridden = false;
    /// Where its capabilities start in configuration space. Read for NVIDIA's GPUs, and only by root.
    std::optional<std::vector<int>> capabilities = {};

    bool operator==(const Condition&) const = default;
};

struct PciDevice : PciIdentity {
    /// False if the kernel gave no IDs. Such a device stays in the host, since it may share a group with a GPU.
    bool readable = true;
    bool virtual_function = false;
    std::optional<std::string> driver = {};
    std::optional<int> iommu_group = {};

    // Read for GPUs. For other devices, they are part of the layout.
    std::optional<std::string> model = {};
    std::optional<int> numa_node = {};
    std::optional<Link> link = {};
    std::vector<Bar> bars = {};

    /// Costly, and so read only for the devices that a command is about.
    Usage usage = {};
    Condition condition = {};

    // The layout, which is read only where it is needed.
    /// From its root port down.
    std::vector<PciAddress> bridges = {};
    /// The width of the addresses that its IOMMU maps. Only Intel's say.
    std::optional<std::uint32_t> iommu_bits = {};

    [[nodiscard]] const PciIdentity& identity() const { return *this; }
    [[nodiscard]] bool on_vfio() const;
    /// "0000:81:00.0 (Tesla P4)", or with the IDs where there is no model name.
    [[nodiscard]] std::string label() const;

    bool operator==(const PciDevice&) const = default;
};

/// A GPU and the other functions of its slot: audio, USB and so on.
struct Card {
    PciAddress gpu;
    std::vector<PciAddress> functions;

    bool operator==(const Card&) const = default;
};

/// In bytes.
struct Memory {
    std::uint64_t available = 0;
    std::uint64_t default_huge_page = 0;
    /// How many are free, by their size.
    std::map<std::uint64_t, std::uint64_t> free_huge_pages = {};

    bool operator==(const Memory&) const = default;
};

struct NumaNode {
    /// The CPUs of each core.
    std::vector<NumberSet> cores = {};
    /// In bytes; 0 if it is not known.
    std::uint64_t memory = 0;

    [[nodiscard]] NumberSet cpus() const;

    bool operator==(const NumaNode&) const = default;
};

using NumaNodes = std::map<std::uint32_t, NumaNode>;

/// What the machine as a whole offers a guest with devices. What could not be read is empty.
struct Platform {
    /// As /proc/cpuinfo has it.
    std::optional<std::string> cpu_vendor = {};
    std::optional<bool> interrupt_remapping = {};
    /// VFIO may do without that.
    bool unsafe_interrupts = false;
    std::optional<Memory> memory = {};
    /// "PATH:LINE" wherever a libvirt hook calls libvirt.
    std::optional<std::vector<std::string>> hook_calls = {};
    /// The width of the CPU's physical addresses.
    std::optional<std::uint32_t> address_bits = {};
    std::optional<bool> gigabyte_pages = {};
    NumaNodes nodes = {};

    bool operator==(const Platform&) const = default;
};

/// A machine's facts, as a value.
struct Host {
    std::map<PciAddress, PciDevice> devices;
    /// As uname gives it.
    std::string architecture;
    /// The ACPI table through which the firmware offers an IOMMU: DMAR, IVRS or IORT.
    std::optional<std::string> iommu_table;
    /// The kernel arguments that concern the IOMMU or VFIO. The rest may be secret, and dumps are passed around.
    std::vector<std::string> kernel_arguments;
    /// Read only for commands that check the host.
    Platform platform = {};

    [[nodiscard]] const PciDevice* find(PciAddress address) const;
    [[nodiscard]] const PciDevice& at(PciAddress address) const { return devices.at(address); }

    [[nodiscard]] std::vector<Card> cards() const;
    /// The card that has this function.
    [[nodiscard]] std::optional<Card> card_with(PciAddress function) const;
    /// Everything but bridges in this device's IOMMU group, itself included.
    [[nodiscard]] std::vector<PciAddress> group_of(PciAddress address) const;
    /// What shares a group with the card, and is no part of it.
    [[nodiscard]] std::vector<PciAddress> neighbours_of(const Card& card) const;
    /// Every device that is no bridge.
    [[nodiscard]] std::vector<PciAddress> endpoints() const;

    bool operator==(const Host&) const = default;
};

/// "python3 (pid 4121), Xorg (pid 977, gdm.service)"
[[nodiscard]] std::string describe(const std::vector<Holder>& holders);

} // namespace gpuvm
