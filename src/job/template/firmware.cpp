#include "job/template/firmware.hpp"

#include "gpuvm/base/json.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/hardware/boot_files.hpp"
#include "gpuvm/virt/start_queries.hpp"

#include <fmt/core.h>
#include <unistd.h>

namespace gpuvm {
namespace {

void keep_children(XmlElement parent, std::string_view names) {
    for (XmlElement child : parent.children()) {
        if (!has(words(names), child.name())) {
            child.remove();
        }
    }
}

/// Returns only the parts of a definition by which libvirt chooses a firmware. To write a QEMU command for the other
/// parts, libvirt would need the host's devices.
Definition firmware_only_definition(Definition definition) {
    keep_children(definition.root(), "name uuid memory os features clock pm launchSecurity devices");
    keep_children(definition.devices(), "emulator");
    return definition;
}

/// Returns the file of a flash chip, from its -blockdev option in QEMU's command.
std::optional<Path> flash_file(const std::string& command, int unit) {
    const std::size_t end = command.find(fmt::format(R"(,"node-name":"libvirt-pflash{}-storage")", unit));
    const std::size_t start = end != std::string::npos ? command.rfind(R"("filename":)", end) : end;
    if (start == std::string::npos) {
        return std::nullopt;
    }
    std::string member = command.substr(start, end - start);
    constexpr std::string_view quoted_quote = R"('\'')";
    for (std::size_t at = 0; (at = member.find(quoted_quote, at)) != std::string::npos; ++at) {
        member.replace(at, quoted_quote.size(), "'");
    }
    return parse_json_object("{" + member + "}").at("filename").get<std::string>();
}

/// Returns the definition with the firmware files that libvirt would choose for it.
Definition with_named_firmware(const virt::Connection& connection, Definition definition) {
    XmlElement os = definition.root().child("os");
    if (os.attribute("firmware") != "efi" || !os.child("loader").text().empty()) {
        return definition;
    }
    const std::string command = virt::qemu_command(connection, firmware_only_definition(definition).str());
    const auto code = flash_file(command, 0);
    const auto variables = flash_file(command, 1);
    if (!code || !variables) {
        return definition;
    }
    XmlElement loader = os.ensure("loader");
    loader.set("readonly", "yes");
    loader.set("type", "pflash");
    loader.set_text(*code);
    os.ensure("nvram").set_text(*variables);
    if (contains(command, "driver=cfi.pflash01,property=secure,value=on")) {
        loader.set("secure", "yes");
        definition.root().ensure("features").ensure("smm").set("state", "on");
    }
    return definition;
}

/// Asks libvirt whether a file is missing. Other accounts may not enter libvirt's folder of UEFI variables, and libvirt
/// says whether a file exists only for a disk. So the job's domain is first defined with that file as its only disk. It
/// never starts like that.
bool is_missing_for_libvirt(const virt::Connection& connection, const Definition& definition, const JobId& id,
                            const Path& file) {
    const Definition probe = firmware_only_definition(definition);
    keep_children(probe.root(), "name uuid memory os devices");
    keep_children(probe.root().child("os"), "type");
    probe.root().child("os").unset("firmware");
    probe.root().ensure("name").set_text(id.name());
    probe.root().ensure("uuid").set_text(id.uuid());
    XmlElement disk = probe.root().ensure("devices").add("disk", {{"type", "file"}});
    disk.add("source", {{"file", file}});
    disk.add("target", {{"dev", "vda"}});
    disk.add("readonly");
    connection.define(probe.str());
    return virt::is_disk_file_missing(connection, id.uuid(), "vda");
}

} // namespace

std::optional<Path> resolve_uefi_variables(const virt::Connection& connection, Definition& definition,
                                           const JobId& id) {
    Definition named = with_named_firmware(connection, definition);
    auto variables = nvram_path(named);
    if (!variables || (access(variables->c_str(), F_OK) != 0 &&
                       (errno == ENOENT || is_missing_for_libvirt(connection, definition, id, *variables)))) {
        return std::nullopt;
    }
    definition = std::move(named);
    return variables;
}

} // namespace gpuvm
