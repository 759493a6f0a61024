#include "gpuvm/domain/sharing.hpp"

#include "domain/clone/qemu_arguments.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/clone.hpp"
#include "gpuvm/domain/settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

/// Why a copy cannot have an element.
struct CloneProblem {
    std::string cause;
    /// Completes "in 'virsh edit DOMAIN', ...".
    std::string xml_fix = "take that out";
    /// Empty if no option allows it.
    std::optional<SharedKind> kind = {};
};
using CloneProblems = std::vector<CloneProblem>;

/// How an element is treated. Lists of names are separated by spaces.
struct ElementRule {
    std::string_view names;
    /// The children that it may have. "*" is for elements whose content describes only the guest.
    std::string_view children;
    /// Null if the element is harmless, or if `clone_of` makes it the copy's own.
    CloneProblems (*check)(XmlElement) = nullptr;
};

bool is_listed(std::string_view name, std::string_view list) {
    return has(words(list), name);
}

bool has_type(XmlElement element, std::string_view list) {
    return is_listed(element.attribute("type").value_or(""), list);
}

/// Such as "<interface type='mcast'>".
std::string start_tag(XmlElement element) {
    const auto type = element.attribute("type");
    return fmt::format("<{}{}>", element.name(), type ? fmt::format(" type='{}'", *type) : "");
}

CloneProblems shared_resource(SharedKind kind, XmlElement element, std::string_view what) {
    return {{.cause = fmt::format("its {} {}", start_tag(element), what), .kind = kind}};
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
        return {
            {"a job would write to the firmware in its <loader>", "give it a <loader readonly='yes'> and an <nvram>"}};
    }
    if (nvram.attribute("type").value_or("file") != "file" || !is_plain_source(nvram.child("source"))) {
        return {
            {fmt::format("its {} is no plain file", start_tag(nvram)), "name a file with the variables in <nvram>"}};
    }
    return {};
}

CloneProblems check_command_line(XmlElement command_line) {
    CloneProblems found;
    for (const QemuOption& option : qemu_options(command_line)) {
        if (option.writes_an_image()) {
            found.push_back({fmt::format("a job would write to the disk '{}' in its <qemu:commandline>", option.str()),
                             "make that a <disk>, or use -drive with snapshot=on or readonly=on"});
        } else if (!option.is_harmless()) {
            found.push_back({.cause = fmt::format("'{}' in its <qemu:commandline> may reach the host", option.str()),
                             .kind = SharedKind::qemu_args});
        }
    }
    if (command_line.child("env", command_line.name_space())) {
        found.push_back(
            {.cause = "its <qemu:env> may lead QEMU to the host's services", .kind = SharedKind::qemu_args});
    }
    return found;
}

/// Only a string can name a file or a backend.
CloneProblems check_override(XmlElement overrides) {
    CloneProblems found;
    const std::string_view uri = overrides.name_space();
    for (const XmlElement device : overrides.children()) {
        for (const XmlElement property : device.child("frontend", uri).children()) {
            const std::string name = property.attribute("name").value_or("");
            if (has_type(property, "string") || name == "guest-cid") {
                found.push_back({.cause = fmt::format("'{}' in its <qemu:override> may reach the host", name),
                                 .kind = SharedKind::qemu_args});
            }
        }
    }
    return found;
}

CloneProblems check_other_hypervisor(XmlElement element) {
    return shared_resource(SharedKind::unknown, element, "is for another hypervisor than QEMU");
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
    const std::string name = fmt::format("its <disk> {}", disk.child("target").attribute("dev").value_or(""));
    const bool is_local = is_listed(disk.attribute("type").value_or("file"), "file block volume");
    if (disk.attribute("device") == "lun" || source.child("reservations") ||
        has_type(disk, "nvme vhostuser vhostvdpa")) {
        return {{name + " is a device of the host, or of one of its services", "give it a qcow2 file instead"}};
    }
    if (disk.child("mirror") || source.attribute("fdgroup") || source.child("dataStore") || !has_plain_backing(disk) ||
        (!is_local && disk.child("backingStore").child("source"))) {
        return {{name + " has a mirror, a data file, an fdgroup or a <backingStore> that is no plain local image",
                 "give it one qcow2 file instead, from 'qemu-img convert'"}};
    }
    if (is_writable_disk(disk) && (!is_local || disk.child("encryption") || !is_plain_source(source))) {
        return {{name + " is no plain file, block device or volume", "give it a qcow2 file, or mark it <readonly/>"}};
    }
    return {};
}

/// A virtiofsd that libvirt does not start decides for itself whether the guest may write.
bool is_writable_folder(XmlElement filesystem) {
    return !filesystem.child("readonly") || filesystem.child("source").attribute("socket");
}

CloneProblems check_filesystem(XmlElement filesystem) {
    if (!is_writable_folder(filesystem)) {
        return {};
    }
    return {{fmt::format("every job could write to the host through its <filesystem> '{}'",
                         filesystem.child("target").attribute("dir").value_or("")),
             "mark that <readonly/> or take it out", SharedKind::filesystem}};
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
        return shared_resource(SharedKind::network, interface, "takes a link or an address of the host for itself");
    }
    // `check_template` refuses type='hostdev' with the host's other devices.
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
        return {{"a job would write to the state of its external <tpm>", "give that a <backend type='emulator'>"}};
    }
    return refuse_unless_private(has_type(tpm.child("backend"), "emulator"), tpm);
}

CloneProblems check_lease(XmlElement lease) {
    return shared_resource(SharedKind::host_device, lease, "is a lock that only one guest can hold");
}

CloneProblems check_memory_device(XmlElement memory) {
    if (memory.child("source").child("path")) {
        return {{"a job would write to the file of its <memory> device"}};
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

/// Every device may have these beside the children that its rule names.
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
    // `check_template` refuses it with the host's other devices.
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

/// With "qemu:" for QEMU's namespace, whatever prefix the document uses.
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

Finding to_finding(const Definition& definition, const CloneProblem& problem) {
    std::string fix =
        fmt::format("in 'virsh edit {}', {}", shell_quote(definition.root().child("name").text()), problem.xml_fix);
    if (problem.kind) {
        fix += fmt::format("; or pass --allow-shared {} if you trust every job with it",
                           shared_names().at(static_cast<std::size_t>(*problem.kind)));
    }
    return unfit_template(definition, problem.cause, fix);
}

Path resolve_links(const Path& path) {
    std::error_code error;
    const Path real = std::filesystem::weakly_canonical(path, error);
    return error ? path.lexically_normal() : real;
}

bool is_in_folder(const Path& file, const Path& folder) {
    const Path rest = resolve_links(file).lexically_relative(resolve_links(folder));
    return !rest.empty() && *rest.begin() != "..";
}

} // namespace

std::vector<std::string> shared_names() {
    return {"filesystem", "shmem", "network", "host-device", "qemu-args", "unknown"};
}

SharedKinds shared_kinds(const std::vector<std::string>& names) {
    SharedKinds kinds;
    const std::vector<std::string> known = shared_names();
    for (std::size_t index = 0; index < known.size(); ++index) {
        if (has(names, known[index])) {
            kinds.insert(static_cast<SharedKind>(index));
        }
    }
    return kinds;
}

Finding unfit_template(const Definition& definition, std::string cause, std::string fix) {
    return {codes::template_unfit, fmt::format("domain '{}' cannot be copied", definition.root().child("name").text()),
            std::move(cause), std::move(fix)};
}

Findings check_template(const Definition& definition, const SharedKinds& allowed) {
    const std::string name = definition.root().child("name").text();
    const auto is_hostdev = [](XmlElement one) { return one.name() == "hostdev" || has_type(one, "hostdev"); };
    Findings findings;
    if (std::ranges::any_of(definition.devices().children(), is_hostdev)) {
        findings.push_back(unfit_template(
            definition, "it has devices of the host (hostdev), which only one guest can have",
            fmt::format("take them out: 'gpuvm detach {}' for GPUs, 'virsh edit' for others", shell_quote(name))));
    }
    for (const CloneProblems& problems : {check_children(definition.root(), domain_rules, ""),
                                          check_children(definition.devices(), device_rules, common_device_children)}) {
        for (const CloneProblem& problem : problems) {
            if (!problem.kind || !allowed.contains(*problem.kind)) {
                findings.push_back(to_finding(definition, problem));
            }
        }
    }
    if (definition.is_windows()) {
        findings.push_back({codes::guest_unsupported, fmt::format("domain '{}' is a Windows guest", name),
                            "run needs Linux", "use attach and detach around the job"});
    }
    return findings;
}

Findings check_reach(const Definition& definition, const std::vector<Path>& files) {
    Findings findings;
    for (const Path& file : files) {
        for (const XmlElement filesystem : definition.devices().children("filesystem")) {
            const auto folder = filesystem.child("source").attribute("dir");
            if (folder && is_writable_folder(filesystem) && is_in_folder(file, *folder)) {
                findings.push_back(to_finding(
                    definition, {fmt::format("its <filesystem> {} holds the template's own {}", *folder, file.string()),
                                 "mark that <readonly/>, or share another folder"}));
            }
        }
        for (const QemuOption& option : qemu_options(element_at(definition, "qemu:commandline"))) {
            if (!option.is_harmless() && contains(option.value, file.string())) {
                findings.push_back(to_finding(
                    definition,
                    {fmt::format("'{}' in its <qemu:commandline> names a file of the template's own", option.str())}));
            }
        }
    }
    return findings;
}

} // namespace gpuvm
