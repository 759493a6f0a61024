#include "gpuvm/domain/clone.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/job_mark.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

std::string disk_target(XmlElement disk) {
    return disk.child("target").attribute("dev").value_or("");
}

/// `layer` is a <disk> or a <backingStore>. Empty unless it names a file, a block device or a volume.
std::optional<DiskImage> read_layer(XmlElement layer, XmlElement format) {
    const std::map<std::string, const char*> keys{{"file", "file"}, {"block", "dev"}, {"volume", "volume"}};
    const auto key = keys.find(layer.attribute("type").value_or("file"));
    const auto name = key != keys.end() ? layer.child("source").attribute(key->second) : std::nullopt;
    if (!name) {
        return std::nullopt;
    }
    DiskImage image{*name, format.attribute("type").value_or("raw"), key->first == "block"};
    for (const XmlElement label : layer.child("source").children("seclabel")) {
        if (label.attribute("relabel") == "no") {
            image.untouched_by.push_back(label.attribute("model").value_or(""));
        }
    }
    return image;
}

void remove_children(XmlElement parent, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
        for (XmlElement child : parent.children(name)) {
            child.remove();
        }
    }
}

void unset_attributes(XmlElement element, std::initializer_list<const char*> keys) {
    for (const char* key : element ? keys : std::initializer_list<const char*>()) {
        element.unset(key);
    }
}

void write_source(XmlElement layer, const DiskImage& image) {
    layer.set("type", image.is_block ? "block" : "file");
    XmlElement source = layer.ensure("source");
    unset_attributes(source, {"file", "dev", "pool", "volume", "mode", "index"});
    remove_children(source, {"seclabel"});
    source.set(image.is_block ? "dev" : "file", image.path);
    for (const std::string& model : image.untouched_by) {
        source.add("seclabel", {{"model", model}, {"relabel", "no"}});
    }
}

/// Every layer is written out. A layer that libvirt finds by itself gets a new owner for good, and AppArmor's helper
/// cannot look for one in a block device.
void write_backing_chain(XmlElement disk, const ImageChain& chain) {
    remove_children(disk, {"backingStore", "transient", "shareable"});
    disk.ensure("driver").set("name", "qemu");
    disk.child("driver").set("type", chain.at(0).format);
    write_source(disk, chain.front());
    XmlElement layer = disk.add("backingStore");
    for (auto image = chain.begin() + 1; image != chain.end(); ++image) {
        layer.add("format", {{"type", image->format}});
        write_source(layer, *image);
        layer = layer.add("backingStore");
    }
}

/// A guest names its disks in the order of their ports, and libvirt would take the first free one.
void add_seed_disk(const Definition& definition, const Path& seed) {
    XmlElement devices = definition.devices();
    std::uint32_t last_bus = 0;
    bool has_root_ports = false;
    for (const XmlElement controller : devices.children("controller")) {
        if (controller.attribute("type") == "pci") {
            last_bus = std::max(last_bus, definition.number(controller, "index", 10).value_or(0));
            has_root_ports = has_root_ports || controller.attribute("model") == "pcie-root-port";
        }
    }
    XmlElement disk = devices.add("disk", {{"type", "file"}, {"device", "disk"}});
    if (has_root_ports) {
        const std::string bus = std::to_string(last_bus + 1);
        devices.add("controller", {{"type", "pci"}, {"index", bus}, {"model", "pcie-root-port"}});
        disk.add("address", {{"type", "pci"}, {"bus", bus}});
    }
    disk.add("driver", {{"name", "qemu"}, {"type", "raw"}});
    disk.add("source", {{"file", seed}});
    disk.add("target", {{"dev", "vdzz"}, {"bus", "virtio"}});
    disk.add("readonly");
}

void set_identity(XmlElement root, const JobId& id) {
    const std::string title = "a job's copy of " + root.child("name").text();
    root.ensure("name").set_text(id.name());
    root.ensure("uuid").set_text(id.uuid());
    root.ensure("title").set_text(title);
    if (root.child("genid")) {
        root.child("genid").set_text("");
    }
    for (const XmlElement information : root.children("sysinfo")) {
        for (XmlElement entry : information.child("system").children("entry")) {
            if (entry.attribute("name") == "uuid") {
                entry.remove();
            }
        }
    }
}

void use_private_nvram(XmlElement os, const std::optional<Path>& variables) {
    XmlElement nvram = os.child("nvram");
    if (!nvram) {
        return;
    }
    nvram.set_text("");
    nvram.unset("type");
    // libvirt takes no such file while it is to choose the firmware. From 9.2 on it has written down its choice.
    if (variables && !trim(os.child("loader").text()).empty()) {
        os.unset("firmware");
        remove_children(os, {"firmware"});
        nvram.set("template", *variables);
        if (nvram.attribute("templateFormat")) {
            nvram.set("templateFormat", nvram.attribute("format").value_or("raw"));
        }
    }
}

/// Under a static SELinux or AppArmor label, every copy could open the files of the others. The account that QEMU runs
/// as stays, and libvirt has to give it the copy's new volumes.
void use_private_security_labels(XmlElement root) {
    for (XmlElement label : root.children("seclabel")) {
        const bool is_dac = label.attribute("model") == "dac";
        if (label.attribute("type") == (is_dac ? "none" : "static")) {
            label.remove();
        } else if (is_dac) {
            label.set("relabel", "yes");
        }
    }
}

/// A guest that crashes would otherwise have libvirt write all its memory to a folder of the host.
void forbid_core_dumps(const Definition& definition) {
    XmlElement on_crash = definition.root().child("on_crash");
    if (on_crash.text().starts_with("coredump-")) {
        on_crash.set_text("destroy");
    }
    for (XmlElement watchdog : definition.devices().children("watchdog")) {
        if (watchdog.attribute("action") == "dump") {
            watchdog.set("action", "poweroff");
        }
    }
}

void reset_interface(XmlElement interface, const std::string& mac) {
    if (interface.child("target").attribute("managed") != "no") {
        remove_children(interface, {"target"});
    }
    remove_children(interface, {"mac"});
    remove_children(interface.child("virtualport"), {"parameters"});
    unset_attributes(interface.child("backend"), {"logFile"});
    interface.add("mac", {{"address", mac}});
}

void use_private_char_backend(XmlElement port) {
    if (port.attribute("type") == "unix" && port.child("target").attribute("type") == "virtio") {
        remove_children(port, {"source"}); // libvirt then chooses a socket for each domain.
    } else if (!has_private_backend(port)) {
        remove_children(port, {"source", "protocol"});
        port.set("type", "pty");
    }
}

void use_automatic_display_port(XmlElement graphics) {
    if (graphics.attribute("port") || graphics.attribute("tlsPort")) {
        graphics.set("autoport", "yes");
    }
    unset_attributes(graphics, {"port", "tlsPort", "websocket", "socket", "address"});
    for (const XmlElement listen : graphics.children("listen")) {
        unset_attributes(listen, {"socket"});
    }
}

/// The guest keeps its sound card, which then plays to nothing.
void mute_audio(XmlElement audio) {
    if (!has(words("none spice dbus"), audio.attribute("type").value_or(""))) {
        remove_children(audio, {"input", "output"});
        unset_attributes(audio, {"path", "driver", "serverName", "runtimeDir", "tryMMap", "exclusive", "dspPolicy"});
        audio.set("type", "none");
    }
}

/// Files, sockets and ports of the host, which two guests cannot have at once.
void remove_exclusive_host_resources(XmlElement device) {
    const std::string_view kind = device.name();
    remove_children(device, {"log"});
    if (has(words("serial console parallel channel"), kind)) {
        use_private_char_backend(device);
    } else if (kind == "graphics") {
        use_automatic_display_port(device);
    } else if (kind == "audio") {
        mute_audio(device);
    } else if (kind == "rng") {
        remove_children(device.child("backend"), {"log"});
    } else if (kind == "vsock") {
        remove_children(device, {"cid"});
        device.add("cid", {{"auto", "yes"}});
    } else if (kind == "tpm" && device.child("backend").attribute("type") == "emulator") {
        device.child("backend").unset("persistent_state");
        remove_children(device.child("backend"), {"source"});
    } else if (kind == "pstore") {
        device.remove(); // It keeps a crash log for the next boot, and a copy has none.
    }
}

/// gpuvm reads a job's console through libvirt, which can open only a pseudo-terminal.
void ensure_pty_console(XmlElement devices) {
    XmlElement serial = devices.ensure("serial");
    remove_children(serial, {"source", "protocol"});
    serial.set("type", "pty");
}

} // namespace

bool is_writable_disk(XmlElement disk) {
    const XmlElement source = disk.child("source");
    const bool is_local = has(words("file block volume"), disk.attribute("type").value_or("file"));
    const bool is_empty = is_local ? !read_layer(disk, {}) : !source;
    return !disk.child("readonly") && disk.attribute("device") != "cdrom" && !is_empty;
}

bool is_plain_source(XmlElement source) {
    return !source.attribute("fdgroup") && source.children().size() == source.children("seclabel").size();
}

bool has_private_backend(XmlElement device) {
    return has(words("pty null vc spicevmc spiceport qemu-vdagent dbus"), device.attribute("type").value_or(""));
}

std::vector<LocalDisk> local_disks(const Definition& definition) {
    std::vector<LocalDisk> disks;
    for (const XmlElement element : definition.devices().children("disk")) {
        const auto top = read_layer(element, element.child("driver"));
        if (!top) {
            continue;
        }
        ImageChain chain{*top};
        XmlElement layer = element.child("backingStore");
        for (; const auto image = read_layer(layer, layer.child("format")); layer = layer.child("backingStore")) {
            chain.push_back(*image);
        }
        const XmlElement source = element.child("source");
        disks.push_back({.target = disk_target(element),
                         .is_writable = is_writable_disk(element),
                         .is_plain = is_plain_source(source) && !element.child("encryption"),
                         .chain = std::move(chain),
                         .is_complete = static_cast<bool>(layer),
                         .pool = source.attribute("pool")});
    }
    return disks;
}

std::optional<Path> nvram_of(const Definition& definition) {
    const XmlElement nvram = definition.root().child("os").child("nvram");
    const std::string path = nvram.child("source").attribute("file").value_or(std::string(trim(nvram.text())));
    return path.empty() ? std::nullopt : std::optional<Path>(path);
}

std::vector<Path> boot_files(const Definition& definition) {
    const XmlElement os = definition.root().child("os");
    std::vector<Path> files{nvram_of(definition).value_or(Path())};
    for (const std::string_view name : words("loader kernel initrd shim dtb")) {
        files.emplace_back(os.child(name).text());
    }
    for (const XmlElement table : os.child("acpi").children("table")) {
        files.emplace_back(table.text());
    }
    std::erase(files, Path());
    return files;
}

Definition clone_of(Definition definition, const CloneParts& parts) {
    set_identity(definition.root(), parts.id);
    use_private_nvram(definition.root().child("os"), parts.nvram);
    use_private_security_labels(definition.root());
    forbid_core_dumps(definition);
    std::size_t interfaces = 0;
    for (const XmlElement device : definition.devices().children()) {
        if (device.name() == "disk" && (is_writable_disk(device) || parts.disks.contains(disk_target(device)))) {
            write_backing_chain(device, parts.disks.at(disk_target(device)));
        } else if (device.name() == "interface") {
            reset_interface(device, parts.macs.at(interfaces++));
        } else {
            remove_exclusive_host_resources(device);
        }
    }
    ensure_pty_console(definition.root().ensure("devices"));
    if (parts.seed) {
        add_seed_disk(definition, *parts.seed);
    }
    add_job_marks(definition, parts.id, parts.seed);
    return definition;
}

std::string qcow2_volume_xml(const std::string& name, const std::optional<DiskImage>& backing) {
    const XmlDocument volume("<volume><name/><target><format type='qcow2'/><compat>1.1</compat></target></volume>",
                             "a volume");
    volume.root().child("name").set_text(name);
    if (backing) {
        XmlElement store = volume.root().add("backingStore");
        store.add("path").set_text(backing->path);
        store.add("format", {{"type", backing->format}});
    }
    return volume.str();
}

std::string raw_volume_xml(const std::string& name, std::size_t bytes) {
    const XmlDocument volume("<volume><name/><capacity/><target><format type='raw'/></target></volume>", "a volume");
    volume.root().child("name").set_text(name);
    volume.root().child("capacity").set_text(std::to_string(bytes));
    return volume.str();
}

} // namespace gpuvm
