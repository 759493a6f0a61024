#include "job/template/template_files.hpp"

#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/domain/xml.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

namespace gpuvm {
namespace {

/// Returns the kernel's counts of written and discarded sectors of a block device. The times of its node do not show
/// writes.
std::optional<std::string> device_fingerprint(dev_t device) {
    const std::string line =
        sysfs::text(fmt::format("/sys/dev/block/{}:{}/stat", major(device), minor(device))).value_or("");
    const auto fields = words(line);
    if (fields.size() < 7) {
        return std::nullopt;
    }
    return fmt::format("{} {} {}", device, fields[6], fields.size() > 13 ? fields[13] : "");
}

/// Returns text that changes whenever the file's contents do, or nothing if the caller may not look at the file.
std::optional<std::string> file_fingerprint(const Path& path) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) {
        return errno == ENOENT ? std::optional<std::string>("missing") : std::nullopt;
    }
    if (S_ISBLK(status.st_mode)) {
        return device_fingerprint(status.st_rdev);
    }
    return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

std::optional<std::string> volume_fingerprint(const virt::StorageVolume& volume) {
    const auto xml = volume.xml();
    if (!xml) {
        return std::nullopt;
    }
    return XmlDocument(*xml, "a volume").root().child("target").child("timestamps").child("mtime").text();
}

} // namespace

TemplateFiles::TemplateFiles(const virt::Connection& connection, std::string template_name,
                             const std::vector<Path>& paths)
    : template_name_(std::move(template_name)) {
    for (const Path& path : paths) {
        const auto own = file_fingerprint(path);
        const auto volume = own ? std::nullopt : virt::StorageVolume::at(connection, path);
        if (const auto fingerprint = volume ? volume_fingerprint(*volume) : own) {
            files_.push_back({path, volume, *fingerprint});
        }
    }
}

std::optional<Finding> TemplateFiles::find_change() const noexcept try {
    for (const FileSnapshot& file : files_) {
        const auto fingerprint = file.volume ? volume_fingerprint(*file.volume) : file_fingerprint(file.path);
        if (fingerprint && *fingerprint != file.fingerprint) {
            return Finding{codes::template_changed,
                           fmt::format("template '{}' changed while the job was using it", template_name_),
                           file.path.string() + " was written, replaced or removed",
                           "run the job again, and change a template only while no job uses it"};
        }
    }
    return std::nullopt;
} catch (const std::exception&) {
    return std::nullopt;
}

} // namespace gpuvm
