#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/domain/definition.hpp"

#include <sys/types.h>

namespace gpuvm {

/// Who may open a file.
struct FilePermissions {
    /// Empty on failure, with errno set.
    [[nodiscard]] static std::optional<FilePermissions> of(const Path& path);
    /// From the XML of a storage volume, which shows no ACL.
    [[nodiscard]] static std::optional<FilePermissions> of_volume(const std::string& xml);

    uid_t owner = 0;
    gid_t group = 0;
    mode_t mode = 0;
    bool is_block = false;
    /// The extended attribute system.posix_acl_access; empty for none.
    std::string acl = {};
    /// The SELinux context; empty for none.
    std::string context = {};
};

/// What the QEMU of a copy may read, if libvirt changes no owner and no label.
class QemuAccess {
public:
    /// `capabilities` is libvirt's XML for the host.
    QemuAccess(const std::string& capabilities, const Definition& definition, bool selinux_enforces);

    /// The security models under which libvirt relabels files: "dac", "selinux", both or none.
    [[nodiscard]] const std::vector<std::string>& models() const { return models_; }
    [[nodiscard]] bool may_read(const FilePermissions& file, const std::string& model) const;
    /// The shell command that lets QEMU read the file under that model.
    [[nodiscard]] std::string command_to_allow(const Path& path, const std::string& model) const;

private:
    void set_account(std::string_view label);
    [[nodiscard]] bool passes_permissions(const FilePermissions& file) const;

    std::vector<std::string> models_;
    bool selinux_enforces_;
    uid_t user_ = 0;
    /// The primary group comes first.
    std::vector<gid_t> groups_;
};

} // namespace gpuvm
