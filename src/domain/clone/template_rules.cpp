#include "domain/clone/template_rules.hpp"

#include "domain/clone/char_devices.hpp"
#include "domain/clone/qemu_arguments.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/hardware/disks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

/// The rule for some elements of a template. Each list of names is separated by spaces.
struct ElementRule {
    std::string_view names;
    /// The children that the elements may have. "*" allows any, for elements whose content describes only the guest.
    std::string_view children;
    /// A further check. It is null if the element is harmless, or if `make_clone_definition` gives the copy a private
    /// one.
    CloneProblems (*check)(XmlElement) = nullptr;
};

bool is_listed(std::string_view name, std::string_view list) {
    return has(words(list), name);
}

bool has_type(XmlElement element, std::string_view list) {
    return is_listed(element.attribute("type").value_or(""), list);
}

/// Returns an element's start tag with its type, such as "<interface type='mcast'>".
std::string start_tag(XmlElement element) {
    const auto type = element.attribute("type");
    return fmt::format("<{}{}>", element.name(), type ? fmt::format(" type='{}'", *type) : "");
}

CloneProblems shared_resource(SharedKind kind, XmlElement element, std::string_view what) {
    return {{.cause = fmt::format("the template's {} {}", start_tag(element), what), .kind = kind}};
}

CloneProblems unknown_element(XmlElement element, std::string_view place) {
    return shared_resource(SharedKind::unknown, element,
                           fmt::format("in <{}> is not known to be safe in a copy", place));
}

CloneProblems check_os(XmlElement os) {
    const XmlElement loader = os.child("loader");
    const XmlElement nvram = os.child("nvram");
    if (loader.attribute("readonly").value_or(has_type(loader, "pflash") ? "no" : "yes") == "no" &&
        !has_type(loader, "rom")) {
        return {{"a job would write to the firmware file in the template's <loader>",
                 "give the template a <loader readonly='yes'> and an <nvram>"}};
    }
    if (nvram.attribute("type").value_or("file") != "file" || !is_plain_source(nvram.child("source"))) {
        return {{fmt::format("the template's {} is not a plain local file", start_tag(nvram)),
                 "make <nvram> name a local file with the UEFI variables"}};
    }
    return {};
}

CloneProblems check_command_line(XmlElement command_line) {
    CloneProblems found;
    for (const QemuOption& option : qemu_options(command_line)) {
        if (option.writes_an_image()) {
            found.push_back(
                {fmt::format("a job would write to the disk '{}' in the template's <qemu:commandline>", option.str()),
                 "change that option to a <disk>, or use -drive with snapshot=on or readonly=on"});
        } else if (!option.is_harmless()) {
            found.push_back(
                {.cause = fmt::format("'{}' in the template's <qemu:commandline> may give a job access to the host",
                                      option.str()),
                 .kind = SharedKind::qemu_args});
        }
    }
    if (command_line.child("env", command_line.name_space())) {
        found.push_back({.cause = "the template's <qemu:env> may connect QEMU to services of the host",
                         .kind = SharedKind::qemu_args});
    }
    return found;
}

/// Checks the properties in <qemu:override>. Only a string value can name a file or a backend of the host.
CloneProblems check_override(XmlElement overrides) {
    CloneProblems found;
    const std::string_view uri = overrides.name_space();
    for (const XmlElement device : overrides.children()) {
        for (const XmlElement property : device.child("frontend", uri).children()) {
            const std::string name = property.attribute("name").value_or("");
            if (has_type(property, "string") || name == "guest-cid") {
                found.push_back({.cause = fmt::format(
                                     "'{}' in the template's <qemu:override> may give a job access to the host", name),
                                 .kind = SharedKind::qemu_args});
            }
        }
    }
    return found;
}

CloneProblems check_other_hypervisor(XmlElement element) {
    return shared_resource(SharedKind::unknown, element, "is for a hypervisor other than QEMU");
}

bool has_plain_backing(XmlElement disk) {
    for (XmlElement layer = disk.child("backingStore"); layer.child("source"); layer = layer.child("backingStore")) {
        if (!has_type(layer, "file block") || !is_plain_source(layer.child("source"))) {
            return false;
        }
    }
    return true;
}

CloneProblems check_disk(XmlElement disk) {
    const XmlElement source = disk.child("source");
    const std::string name =
        fmt::format("the template's <disk> {}", disk.child("target").attribute("dev").value_or(""));
    const bool is_local = is_listed(disk.attribute("type").value_or("file"), "file block volume");
    if (disk.attribute("device") == "lun" || source.child("reservations") ||
        has_type(disk, "nvme vhostuser vhostvdpa")) {
        return {
            {name + " is a device of the host, or of one of its services", "use a qcow2 file for that disk instead"}};
    }
    if (disk.child("mirror") || source.attribute("fdgroup") || source.child("dataStore") || !has_plain_backing(disk) ||
        (!is_local && disk.child("backingStore").child("source"))) {
        return {{name + " has a mirror, a data file, an fdgroup or a <backingStore> that is not a plain local image",
                 "convert that disk to a single qcow2 file with qemu-img convert, and use that file instead"}};
    }
    if (is_writable_disk(disk) && (!is_local || disk.child("encryption") || !is_plain_source(source))) {
        return {{name + " is not a plain file, block device or volume",
                 "use a qcow2 file for that disk, or mark the disk <readonly/>"}};
    }
    return {};
}

CloneProblems check_filesystem(XmlElement filesystem) {
    if (!is_writable_folder(filesystem)) {
        return {};
    }
    return {{fmt::format("every job could write to the host through the template's <filesystem> '{}'",
                         filesystem.child("target").attribute("dir").value_or("")),
             "mark that <filesystem> <readonly/>, or remove it", SharedKind::filesystem}};
}

CloneProblems check_shmem(XmlElement shmem) {
    return shared_resource(SharedKind::shmem, shmem, "is memory that the host and every job could write to");
}

CloneProblems check_interface(XmlElement interface) {
    const XmlElement source = interface.child("source");
    const bool is_passt = has_type(interface.child("backend"), "passt");
    if (interface.child("portForward")) {
        return shared_resource(SharedKind::network, interface,
                               "has a <portForward>, whose port only one guest can have");
    }
    if (interface.child("target").attribute("managed") == "no" || source.attribute("mode") == "passthrough" ||
        source.child("ip") || source.child("route")) {
        return shared_resource(SharedKind::network, interface,
                               "takes a network interface or an address of the host, which only one guest can have");
    }
    // `check_template` refuses type='hostdev' together with the other host devices.
    if (is_passt || has_type(interface, "network bridge direct user ethernet null hostdev")) {
        return {};
    }
    return shared_resource(SharedKind::network, interface, "names a socket or a device that every job would use");
}

CloneProblems refuse_unless_private(bool is_private, XmlElement device) {
    return is_private ? CloneProblems()
                      : shared_resource(SharedKind::host_device, device, "uses a device or a service of the host");
}

CloneProblems check_input(XmlElement input) {
    return refuse_unless_private(has_type(input, "tablet mouse keyboard"), input);
}

CloneProblems check_graphics(XmlElement graphics) {
    return refuse_unless_private(
        has_type(graphics, "vnc spice rdp dbus") && graphics.child("gl").attribute("enable") != "yes", graphics);
}

CloneProblems check_video(XmlElement video) {
    const XmlElement acceleration = video.child("model").child("acceleration");
    return refuse_unless_private(
        video.child("driver").attribute("name") != "vhostuser" && !acceleration.attribute("rendernode"), video);
}

CloneProblems check_redirection(XmlElement device) {
    return refuse_unless_private(has_private_backend(device), device);
}

CloneProblems check_rng(XmlElement rng) {
    return refuse_unless_private(is_listed(rng.child("backend").attribute("model").value_or(""), "random builtin"),
                                 rng);
}

CloneProblems check_tpm(XmlElement tpm) {
    if (has_type(tpm.child("backend"), "external")) {
        return {{"a job would write to the state of the template's external <tpm>",
                 "give that <tpm> a <backend type='emulator'>"}};
    }
    return refuse_unless_private(has_type(tpm.child("backend"), "emulator"), tpm);
}

CloneProblems check_lease(XmlElement lease) {
    return shared_resource(SharedKind::host_device, lease, "is a lock that only one guest can hold");
}

CloneProblems check_memory_device(XmlElement memory) {
    if (memory.child("source").child("path")) {
        return {{"a job would write to the file of the template's <memory> device"}};
    }
    return {};
}

constexpr std::array domain_rules{
    ElementRule{"name uuid genid title description metadata sysinfo cpu clock features pm perf resource keywrap "
                "memory maxMemory currentMemory vcpu vcpus iothreads iothreadids defaultiothread throttlegroups "
                "blkiotune memtune cputune numatune on_reboot on_poweroff on_crash on_lockfailure launchSecurity "
                "devices qemu:capabilities qemu:deprecation",
                "*"},
    // libvirt gives each domain a memory file of its own.
    ElementRule{"memoryBacking", "hugepages nosharepages locked source access allocation discard"},
    ElementRule{"seclabel", "label imagelabel baselabel"},
    ElementRule{"os",
                "type firmware loader nvram kernel initrd cmdline shim dtb root boot bootmenu smbios bios acpi "
                "init initarg initenv initdir inituser initgroup",
                check_os},
    ElementRule{"qemu:commandline", "qemu:arg qemu:env", check_command_line},
    ElementRule{"qemu:override", "qemu:device", check_override},
    ElementRule{"bootloader bootloader_args idmap", "*", check_other_hypervisor},
};

/// Every device may have these children, besides those that its rule names.
constexpr std::string_view common_device_children = "alias address acpi boot driver";

constexpr std::array device_rules{
    ElementRule{"emulator hub watchdog nvram iommu panic", ""},
    ElementRule{"controller", "master model target pcihole64"},
    ElementRule{"memballoon", "stats"},
    ElementRule{"redirfilter", "usbdev"},
    ElementRule{"crypto", "backend"},
    ElementRule{"sound", "audio codec"},
    ElementRule{"audio", "input output"},
    ElementRule{"vsock", "cid"},
    ElementRule{"pstore", "path size"},
    ElementRule{"serial console parallel channel", "source protocol log target"},
    // `check_template` refuses every <hostdev> with a message of its own.
    ElementRule{"hostdev", "*"},
    ElementRule{"disk",
                "source backingStore mirror target readonly shareable transient serial wwn vendor product encryption "
                "auth iotune throttlefilters geometry blockio backenddomain privateData diskSecretsPlacement",
                check_disk},
    ElementRule{"filesystem", "source target readonly binary idmap space_hard_limit space_soft_limit",
                check_filesystem},
    ElementRule{"shmem", "model size server msi", check_shmem},
    ElementRule{"interface",
                "source target mac model virtualport link mtu coalesce guest ip route portForward script downscript "
                "backend backenddomain filterref tune rom bandwidth vlan port teaming",
                check_interface},
    ElementRule{"input", "source", check_input},
    ElementRule{"graphics", "listen gl audio channel image jpeg zlib playback streaming clipboard mouse filetransfer",
                check_graphics},
    ElementRule{"video", "model", check_video},
    ElementRule{"redirdev smartcard", "source protocol log target certificate database", check_redirection},
    ElementRule{"rng", "backend rate", check_rng},
    ElementRule{"tpm", "backend", check_tpm},
    ElementRule{"lease", "lockspace key target", check_lease},
    ElementRule{"memory", "uuid source target", check_memory_device},
};

/// Returns the element's name as the rules spell it: with "qemu:" for QEMU's namespace, whatever prefix the document
/// uses.
std::string rule_name(XmlElement element) {
    const std::string_view uri = element.name_space();
    const std::string_view prefix = uri == "http://libvirt.org/schemas/domain/qemu/1.0" ? "qemu" : uri;
    return fmt::format("{}{}{}", prefix, prefix.empty() ? "" : ":", element.name());
}

template <typename Rules>
CloneProblems check_children(XmlElement parent, const Rules& rules, std::string_view common_children) {
    CloneProblems found;
    const auto add = [&](const CloneProblems& more) { found.insert(found.end(), more.begin(), more.end()); };
    for (const XmlElement element : parent.children()) {
        const auto rule = std::ranges::find_if(
            rules, [name = rule_name(element)](const ElementRule& one) { return is_listed(name, one.names); });
        if (rule == rules.end()) {
            add(unknown_element(element, parent.name()));
            continue;
        }
        for (const XmlElement child : rule->children == "*" ? std::vector<XmlElement>() : element.children()) {
            if (!is_listed(rule_name(child), rule->children) && !is_listed(rule_name(child), common_children)) {
                add(unknown_element(child, element.name()));
            }
        }
        add(rule->check != nullptr ? rule->check(element) : CloneProblems());
    }
    return found;
}

} // namespace

bool is_writable_folder(XmlElement filesystem) {
    return !filesystem.child("readonly") || filesystem.child("source").attribute("socket");
}

CloneProblems find_clone_problems(const Definition& definition) {
    CloneProblems problems = check_children(definition.root(), domain_rules, "");
    std::ranges::move(check_children(definition.devices(), device_rules, common_device_children),
                      std::back_inserter(problems));
    return problems;
}

} // namespace gpuvm
