#include "gpuvm/base/text.hpp"
#include "gpuvm/base/watchdog.hpp"
#include "gpuvm/guest/ssh.hpp"
#include "gpuvm/transfer/archive.hpp"
#include "gpuvm/transfer/copy.hpp"

namespace gpuvm {
namespace {

la_ssize_t send_block(archive* /*writer*/, void* data, const void* bytes, std::size_t count) {
    Process& tar = *static_cast<Process*>(data);
    try {
        tar.send({static_cast<const char*>(bytes), count});
        while (tar.is_sending() && tar.pump()) {
            check_stop();
            tar.output().clear();
        }
    } catch (const Error&) {
        return -1; // No exception may pass through C.
    }
    return tar.status() ? -1 : static_cast<la_ssize_t>(count);
}

/// Links go as links, unless the copy itself is one. Sockets, pipes and devices are left out.
void pack(const Copy& copy, const Archive& writer) {
    const std::string top = (copy.base / copy.name).string();
    const Archive reader(GPUVM_ARCHIVE(read_disk_new)(), codes::copy_failed, "read " + copy.path().string());
    reader.check(GPUVM_ARCHIVE(read_disk_set_symlink_hybrid)(reader.get()));
    reader.check(GPUVM_ARCHIVE(read_disk_set_behavior)(
        reader.get(), ARCHIVE_READDISK_NO_XATTR | ARCHIVE_READDISK_NO_ACL | ARCHIVE_READDISK_NO_FFLAGS));
    reader.check(GPUVM_ARCHIVE(read_disk_open)(reader.get(), top.c_str()));
    const ArchiveEntry entry = new_archive_entry();
    for (int result = 0; (result = GPUVM_ARCHIVE(read_next_header2)(reader.get(), entry.get())) != ARCHIVE_EOF;) {
        reader.check(result);
        reader.check(GPUVM_ARCHIVE(read_disk_descend)(reader.get()));
        const auto kind = GPUVM_ARCHIVE(entry_filetype)(entry.get());
        if (kind != AE_IFREG && kind != AE_IFDIR && kind != AE_IFLNK) {
            continue;
        }
        const std::string name = copy.name.string() + (GPUVM_ARCHIVE(entry_pathname)(entry.get()) + top.size());
        GPUVM_ARCHIVE(entry_copy_pathname)(entry.get(), name.c_str());
        // The other side's tar would give the files to these numbers if it is root's, and git refuses another's
        // checkout.
        GPUVM_ARCHIVE(entry_set_uid)(entry.get(), 0);
        GPUVM_ARCHIVE(entry_set_gid)(entry.get(), 0);
        writer.check(GPUVM_ARCHIVE(write_header)(writer.get(), entry.get()));
        if (kind == AE_IFREG) {
            copy_contents(reader, writer);
        }
    }
}

void send_all(Process& tar, const std::string& machine, const std::vector<Copy>& copies) {
    const Archive writer(GPUVM_ARCHIVE(write_new)(), codes::copy_failed, "send files to " + machine);
    writer.check(GPUVM_ARCHIVE(write_set_format_gnutar)(writer.get()));
    writer.check(GPUVM_ARCHIVE(write_set_bytes_per_block)(writer.get(), 1 << 16));
    writer.check(GPUVM_ARCHIVE(write_set_bytes_in_last_block)(writer.get(), 512));
    writer.check(GPUVM_ARCHIVE(write_open)(writer.get(), &tar, nullptr, send_block, nullptr));
    for (const Copy& copy : copies) {
        pack(copy, writer);
    }
    writer.check(GPUVM_ARCHIVE(write_close)(writer.get()));
}

} // namespace

void copy_in(const FarFolder& far, const std::vector<Copy>& copies) {
    Process tar(far.shell("tar -x -f - -C " + shell_quote(far.path)));
    try {
        send_all(tar, far.machine, copies);
    } catch (const Error&) {
        check_stop();
        if (!tar.status()) { // Otherwise that tar knows the cause.
            throw;
        }
    }
    if (finish_sending(tar) != 0) {
        throw Error(codes::copy_failed, "the files of --copy-in could not be unpacked", complaint_of_tar(tar.errors()),
                    "check that " + far.machine + " has tar, and room on its disk");
    }
}

} // namespace gpuvm
