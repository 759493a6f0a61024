#include "plan/layout/address_space.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "plan/layout/bar_demand.hpp"
#include "plan/layout/guest_cpu.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

// docs/reference/guest-layout.md has the rules of each firmware that this follows.
namespace gpuvm {
namespace {

constexpr std::uint32_t qemu_default_bits = 40;
constexpr std::uint32_t first_trusted_bits = 41;
constexpr std::uint32_t intel_desktop_bits = 39;
/// The most that every release of either firmware uses, and the most that any does.
constexpr std::uint32_t firmware_bits = 46;
constexpr std::uint32_t highest_firmware_bits = 48;

constexpr std::uint64_t tebibyte = 1024 * gibibyte;
constexpr std::uint64_t default_window = 32 * gibibyte;
constexpr std::uint64_t largest_window = 16 * tebibyte;
constexpr std::uint64_t default_arm_window = 512 * gibibyte;
constexpr std::uint64_t least_padding = 2 * mebibyte;
/// On AMD, the last addresses below 1 TiB belong to HyperTransport.
constexpr std::uint64_t amd_hole = 12 * gibibyte;

std::uint64_t space_of(std::uint32_t bits) {
    return std::uint64_t{1} << bits;
}

std::uint32_t bits_for(std::uint64_t end) {
    return static_cast<std::uint32_t>(std::bit_width(end - 1));
}

std::uint64_t ovmf_padding(std::uint64_t window) {
    return window > default_window ? std::bit_floor(window) / 256 : least_padding;
}

/// The user's value with another number after `key`.
std::string with_value(const std::string& argument, std::string_view key, const std::string& value) {
    std::vector<std::string> parts;
    for (const std::string_view part : split(argument, ',')) {
        if (!part.starts_with(key) && !part.starts_with("file=")) {
            parts.emplace_back(part);
        }
    }
    parts.push_back(std::string(key) + value);
    return join(parts, ",");
}

class X86Fit {
public:
    X86Fit(const Host& host, const Definition& definition, const Machine& machine, const Hypervisor& hypervisor)
        : host_(host), definition_(definition), machine_(machine), hypervisor_(hypervisor),
          demand_(host, definition, machine.firmware) {
        const auto plausible = [](std::uint32_t bits) { return std::clamp(bits, 32U, 57U); };
        const std::uint32_t cpu_bits = plausible(host.platform->address_bits.value_or(firmware_bits));
        ceiling_ = cpu_bits;
        const std::vector<PciAddress> present = definition.host_addresses();
        const bool takes_any_card = demand_.reserved_ports() > 0;
        for (const auto& [address, device] : host.devices) {
            if (device.iommu_bits && (has(present, address) || (takes_any_card && device.pci_class.is_display()))) {
                ceiling_ = std::min(ceiling_, plausible(*device.iommu_bits));
            }
        }
        iommu_limits_ = ceiling_ < cpu_bits;

        const GuestCpu& cpu = machine.cpu;
        const std::uint32_t passed = std::min(cpu_bits, plausible(cpu.limit > 0U ? cpu.limit.value_or(0) : cpu_bits));
        widest_ = cpu.passes_width ? passed : plausible(cpu.bits.value_or(qemu_default_bits));
        bits_ = std::min({widest_, plausible(cpu.bits.value_or(widest_)), ceiling_});

        memory_end_ = machine.memory + 4 * gibibyte;
        // QEMU moves the memory of an AMD guest above that hole, if it would come near.
        if (memory_end_ + std::max(default_window, machine.hole) > tebibyte - amd_hole && !is_intel()) {
            memory_end_ += tebibyte;
        }
    }

    AddressSpace run() {
        if (machine_.firmware == Firmware::uefi) {
            fit_ovmf();
        } else {
            fit_seabios();
        }
        result_.is_too_wide = is_too_wide();
        return result_;
    }

private:
    [[nodiscard]] bool is_intel() const {
        return !machine_.is_emulated && host_.platform->cpu_vendor == "GenuineIntel";
    }
    [[nodiscard]] bool may_have_pages() const {
        return machine_.is_emulated || host_.platform->gigabyte_pages != false;
    }
    [[nodiscard]] bool has_pages() const { return may_have_pages() && machine_.cpu.gigabyte_pages != false; }
    [[nodiscard]] std::uint32_t usable_bits() const { return std::min(ceiling_, firmware_bits); }

    /// Firmware that trusts a width puts BARs at its very top.
    [[nodiscard]] bool is_too_wide() const {
        return widest_ > ceiling_ && widest_ >= first_trusted_bits && ceiling_ < highest_firmware_bits;
    }

    /// Distributions with these have OVMF 202211 or later. The image itself does not say.
    [[nodiscard]] bool has_dynamic_window() const {
        return hypervisor_.libvirt >= Version{9, 0} && hypervisor_.qemu >= Version{7, 2};
    }

    [[nodiscard]] std::uint64_t end_of(std::uint64_t window) const {
        return align_up(memory_end_, std::bit_floor(window)) + window;
    }

    [[nodiscard]] std::uint64_t need_in(std::uint64_t window) const {
        return demand_.laid_out(ovmf_padding(window)).size;
    }

    [[nodiscard]] bool holds(std::uint64_t window) const {
        return window > 0 && need_in(window) + (end_of(window) == tebibyte ? amd_hole : 0) <= window;
    }

    /// Whether the window that OVMF derives from this width would do.
    [[nodiscard]] bool dynamic_holds(std::uint32_t bits) const {
        const bool has_39 = bits == intel_desktop_bits && is_intel() && (widest_ == bits || is_too_wide());
        const std::uint64_t window = space_of(std::min(bits, firmware_bits)) / 8;
        return (has_39 || (bits >= first_trusted_bits && may_have_pages())) && need_in(window) <= window &&
               align_up(memory_end_, default_window) < 7 * window;
    }

    void fit_ovmf() {
        const std::uint64_t given = machine_.window ? machine_.window->bytes : default_window;
        const std::uint32_t reach = may_have_pages() ? usable_bits() : std::min(usable_bits(), qemu_default_bits);
        if (holds(given) && given <= largest_window && bits_for(end_of(given)) <= reach) {
            return use_window(given);
        }
        result_.advice.depends_on_versions = true;
        // A size of the user's is exact in new releases, so it is that which has to grow.
        for (std::uint32_t bits = std::min(bits_, usable_bits());
             !machine_.window && has_dynamic_window() && bits <= usable_bits(); ++bits) {
            if (dynamic_holds(bits)) {
                return use_dynamic_window(bits);
            }
        }
        std::uint64_t window = default_window;
        while (!holds(window) && window <= largest_window) {
            window *= 2;
        }
        if (window > largest_window || bits_for(end_of(window)) > reach) {
            return refuse(window, end_of(window), reach);
        }
        const std::string size = std::to_string(window / mebibyte);
        const auto theirs = machine_.window ? machine_.window->argument : std::nullopt;
        result_.advice.tuning.arguments.push_back(
            {"-fw_cfg", with_value(theirs.value_or(fmt::format("name={}", ovmf_window_name)), "string=", size),
             theirs});
        explain("the room for {} comes to {}, so OVMF's 64-bit window is set to {}, in place of {}", demand_.describe(),
                format_bytes(need_in(window)), format_bytes(window), format_bytes(given));
        use_window(window);
    }

    void use_window(std::uint64_t window) {
        result_.port_padding = has_dynamic_window() ? ovmf_padding(window) : least_padding;
        if (!machine_.window && has_dynamic_window() && has_pages() && dynamic_holds(bits_)) {
            result_.port_padding = ovmf_padding(std::max(window, space_of(std::min(bits_, firmware_bits)) / 8));
        }
        const std::uint32_t bits = bits_for(end_of(window));
        if (bits > bits_) {
            explain("a window of {} above the guest's memory ends at {}, which takes {} address bits",
                    format_bytes(window), format_bytes(end_of(window)), bits);
        }
        set_cpu(bits, bits > qemu_default_bits);
    }

    void use_dynamic_window(std::uint32_t bits) {
        const std::uint64_t window = space_of(bits) / 8;
        result_.port_padding = ovmf_padding(window);
        explain("the room for {} comes to {}; with {} address bits, OVMF makes its 64-bit window {}",
                demand_.describe(), format_bytes(need_in(window)), bits, format_bytes(window));
        set_cpu(bits, bits > qemu_default_bits);
    }

    void fit_seabios() {
        result_.port_padding = least_padding;
        for (std::uint32_t bits = std::min(bits_, usable_bits());; ++bits) {
            const Span span = demand_.laid_out(std::max(least_padding, space_of(bits) / 2048));
            // QEMU itself wants room for a default window.
            const std::uint64_t end =
                std::max(align_up(memory_end_, span.alignment) + span.size, memory_end_ + default_window);
            if (end <= space_of(bits)) {
                if (bits > bits_) {
                    explain(
                        "the room for {} comes to {}, and SeaBIOS would end them at {}, which takes {} address bits",
                        demand_.describe(), format_bytes(span.size), format_bytes(end), bits);
                }
                return set_cpu(bits, false);
            }
            if (bits >= usable_bits()) {
                return refuse(span.size, end, bits);
            }
        }
    }

    void set_cpu(std::uint32_t needed_bits, bool needs_pages) {
        const std::uint32_t for_hole = bits_for(memory_end_ + machine_.hole);
        if (for_hole > ceiling_) {
            return result_.advice.findings.push_back(
                {iommu_limits_ ? codes::address_width : codes::mmio_window,
                 "the guest's address space cannot hold its <pcihole64>",
                 fmt::format("{} above its memory take {} bits, and the host maps {}", format_bytes(machine_.hole),
                             for_hole, ceiling_),
                 "remove that element, which the firmware does not need"});
        }
        if (for_hole > std::max(needed_bits, bits_)) {
            explain("its <pcihole64> of {} takes {} address bits", format_bytes(machine_.hole), for_hole);
            needed_bits = for_hole;
        }
        CpuChange change{.gigabyte_pages = needs_pages && !has_pages()};
        if (is_too_wide()) {
            change.bits = ceiling_;
            explain("the guest's CPU is cut from {} address bits to {}, which is all that the host's {} maps", widest_,
                    ceiling_, iommu_limits_ ? "IOMMU" : "CPU");
        } else if (needed_bits > bits_) {
            change.bits = needed_bits;
        }
        if (change.gigabyte_pages) {
            explain("the guest's CPU gets pdpe1gb, without which OVMF uses only {} bits", qemu_default_bits);
        }
        if (needed_bits > intel_desktop_bits && result_.advice.depends_on_versions && !host_.platform->address_bits) {
            result_.advice.findings.push_back(unchecked(fmt::format("that the host has {} address bits", needed_bits)));
        }
        result_.advice.add(
            {change_cpu(definition_, machine_.cpu, hypervisor_, change), {}, {}, change.bits.has_value()});
    }

    void refuse(std::uint64_t size, std::uint64_t end, std::uint32_t reach) {
        const bool is_iommu = iommu_limits_ && reach == ceiling_;
        std::string limit = fmt::format("{} {}", is_iommu ? "the host's IOMMU maps" : "the host's CPU has", reach);
        if (size > largest_window && machine_.firmware == Firmware::uefi) {
            limit = "OVMF's window ends at " + format_bytes(largest_window);
        } else if (reach < ceiling_) {
            limit = fmt::format("the firmware can use {}", reach);
        }
        result_.advice.findings.push_back(
            {is_iommu ? codes::address_width : codes::mmio_window, "the guest's address space cannot hold its BARs",
             fmt::format(
                 "the window for {} would be {}; above memory that ends at {}, that reaches {}, or {} bits, and {}",
                 demand_.describe(), format_bytes(size), format_bytes(memory_end_), format_bytes(end), bits_for(end),
                 limit),
             "give the guest fewer cards or less memory, or turn off Resizable BAR in the host's firmware"});
    }

    template <typename... Arguments>
    void explain(fmt::format_string<Arguments...> text, Arguments&&... arguments) {
        result_.advice.reasons.push_back(fmt::format(text, std::forward<Arguments>(arguments)...));
    }

    const Host& host_;
    const Definition& definition_;
    const Machine& machine_;
    const Hypervisor& hypervisor_;
    BarDemand demand_;
    /// The most that the host can map.
    std::uint32_t ceiling_;
    bool iommu_limits_;
    /// The guest's width as it is: the most that it may have, and the least that it can count on.
    std::uint32_t widest_;
    std::uint32_t bits_;
    std::uint64_t memory_end_;
    AddressSpace result_;
};

/// The window is QEMU's there, and the firmware takes it as it is.
AddressSpace fit_arm(const Host& host, const Definition& definition, const Machine& machine, Version qemu) {
    constexpr Version has_size{10, 0};
    const BarDemand demand(host, definition, machine.firmware);
    const std::uint64_t need = demand.laid_out(least_padding).size;
    const std::uint64_t given = machine.window ? machine.window->bytes : default_arm_window;
    AddressSpace result{{.depends_on_versions = need > given}, least_padding};
    if (need <= given) {
        return result;
    }
    const std::string arithmetic = fmt::format("the room for {} comes to {}, and the machine's 64-bit window is {}",
                                               demand.describe(), format_bytes(need), format_bytes(given));
    if (qemu < has_size) {
        result.advice.findings.push_back(
            {codes::version_too_old, fmt::format("QEMU {} is too old for these cards on AArch64", qemu.str()),
             fmt::format("{}, which only {} and later can enlarge", arithmetic, has_size.str()),
             "upgrade QEMU, or give the guest fewer cards"});
        return result;
    }
    const std::uint64_t window = std::max(default_arm_window, std::bit_ceil(need));
    const auto theirs = machine.window ? machine.window->argument : std::nullopt;
    const std::string key = fmt::format("{}=", arm_window_name);
    const std::string size = fmt::format("{}G", window / gibibyte);
    result.advice.tuning.arguments.push_back(
        {"-machine", theirs ? with_value(*theirs, key, size) : key + size, theirs});
    result.advice.reasons.push_back(arithmetic + ", so it is set to " + format_bytes(window));
    return result;
}

} // namespace

AddressSpace fit_address_space(const Host& host, const Definition& definition, const Hypervisor& hypervisor) {
    const Machine machine = read_machine(definition);
    return machine.chipset == Chipset::arm_virt ? fit_arm(host, definition, machine, hypervisor.qemu)
                                                : X86Fit(host, definition, machine, hypervisor).run();
}

} // namespace gpuvm
