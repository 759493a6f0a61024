#include "job/login/cloud_init_seed.hpp"

#include "gpuvm/base/json.hpp"
#include "gpuvm/guest/transfer/archive.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

/// Returns the files of cloud-init's NoCloud source by their names. They are written as JSON, which is also YAML.
std::map<std::string, std::string> seed_files(const GuestBootConfig& config) {
    const Json keys = config.public_keys;
    // An RSA host key takes a second to make, and FIPS mode has no ed25519.
    Json user_data{{"ssh_genkeytypes", Json::array({"ecdsa", "ed25519"})}};
    if (!keys.empty() && config.user == "root") {
        user_data.update({{"disable_root", false}, {"ssh_authorized_keys", keys}});
    } else if (!keys.empty()) {
        user_data["users"] = Json::array({{{"name", config.user}, {"ssh_authorized_keys", keys}}});
    }

    // By default, DHCP would identify every copy by the same machine ID, which is in the template's disk.
    Json interfaces = Json::object();
    for (const std::string& mac : config.macs) {
        const bool is_first = interfaces.empty();
        interfaces["nic" + std::to_string(interfaces.size())] = {
            {"match", {{"macaddress", mac}}}, {"dhcp4", true}, {"dhcp-identifier", "mac"}, {"optional", !is_first}};
    }
    return {
        {"meta-data", dump_json({{"instance-id", config.id.uuid()}, {"local-hostname", config.id.name()}}) + "\n"},
        {"user-data", "#cloud-config\n" + dump_json(user_data) + "\n"},
        // A boothook runs as root before the upgrade timers start. A `bootcmd` would replace the template's own.
        {"vendor-data", fmt::format("#cloud-boothook\n#!/bin/sh\n{}\n{}\n", stop_upgrade_timers, keep_apt_settings)},
        {"network-config", dump_json({{"version", 2}, {"ethernets", interfaces}}) + "\n"}};
}

la_ssize_t append_to_string(archive* /*writer*/, void* image, const void* bytes, std::size_t count) {
    static_cast<std::string*>(image)->append(static_cast<const char*>(bytes), count);
    return static_cast<la_ssize_t>(count);
}

} // namespace

std::string cloud_init_seed_image(const GuestBootConfig& config) {
    std::string image;
    const Archive writer(GPUVM_ARCHIVE(write_new)(), codes::clone_failed, "make the disk for cloud-init");
    writer.check(GPUVM_ARCHIVE(write_set_format_iso9660)(writer.get()));
    writer.check(GPUVM_ARCHIVE(write_set_options)(writer.get(), "volume-id=CIDATA,!pad"));
    writer.check(GPUVM_ARCHIVE(write_open)(writer.get(), &image, nullptr, append_to_string, nullptr));
    for (const auto& [name, contents] : seed_files(config)) {
        const ArchiveEntry entry = new_archive_entry();
        GPUVM_ARCHIVE(entry_set_pathname)(entry.get(), name.c_str());
        GPUVM_ARCHIVE(entry_set_mode)(entry.get(), AE_IFREG | 0644U);
        GPUVM_ARCHIVE(entry_set_size)(entry.get(), static_cast<la_int64_t>(contents.size()));
        writer.check(GPUVM_ARCHIVE(write_header)(writer.get(), entry.get()));
        writer.check(GPUVM_ARCHIVE(write_data)(writer.get(), contents.data(), contents.size()));
    }
    writer.check(GPUVM_ARCHIVE(write_close)(writer.get()));
    return image;
}

} // namespace gpuvm
