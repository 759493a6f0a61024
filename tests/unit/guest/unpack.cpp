#include "guest/transfer/unpack.hpp"

#include "gpuvm/guest/transfer/archive.hpp"
#include "guest/transfer/destination.hpp"
#include "guest/transfer/listing.hpp"
#include "support/test.hpp"

namespace gpuvm::test {
namespace {

std::string tar_of_one_file() {
    std::string bytes(1U << 16U, '\0');
    std::size_t used = 0;
    const Archive writer(GPUVM_ARCHIVE(write_new)(), codes::copy_failed, "pack");
    writer.check(GPUVM_ARCHIVE(write_set_format_gnutar)(writer.get()));
    writer.check(GPUVM_ARCHIVE(write_open_memory)(writer.get(), bytes.data(), bytes.size(), &used));
    const ArchiveEntry entry = new_archive_entry();
    GPUVM_ARCHIVE(entry_set_pathname)(entry.get(), "./a");
    GPUVM_ARCHIVE(entry_set_mode)(entry.get(), AE_IFREG | 0644U);
    GPUVM_ARCHIVE(entry_set_size)(entry.get(), 5);
    writer.check(GPUVM_ARCHIVE(write_header)(writer.get(), entry.get()));
    writer.check(GPUVM_ARCHIVE(write_data)(writer.get(), "guest", 5));
    writer.check(GPUVM_ARCHIVE(write_close)(writer.get()));
    return bytes.substr(0, used);
}

std::string read_archive(std::string archive) {
    TarReader reader([&] { return std::exchange(archive, {}); });
    std::string contents;
    while (reader.next_member()) {
        while (const auto block = reader.next_block()) {
            contents += block->bytes;
        }
    }
    return contents;
}

void put(Destination& destination, const Path& subpath, mode_t mode = 0644) {
    const auto pending = destination.begin_file(subpath, mode);
    pending->write(0, "guest");
    pending->commit();
}

std::string stat_record(const std::string& name, const std::string& changed = "00.1") {
    return "81a4|5|8|1|2:3|60|1970-01-01 00:01:00.900000000 +0000|1970-01-01 00:02:" + changed + " +0000|" + name;
}

} // namespace

TEST_CASE("files, folders and links within the destination arrive") {
    const TempFolder tree;
    TempFileNames temp_names;
    Destination destination(tree.root(), "work/out", temp_names);
    put(destination, "a/b", 06755);
    destination.make_hard_link("a/hard", "a/b");
    CHECK(destination.make_symlink("c/soft", "../a/b", {}));
    for (const char* name : {"a/b", "a/hard", "c/soft"}) {
        CHECK(read_file(tree.root() / "work/out" / name) == "guest");
    }
    using std::filesystem::perms;
    const perms mode = std::filesystem::status(tree.root() / "work/out/a/b").permissions();
    CHECK((mode & (perms::set_uid | perms::set_gid | perms::owner_exec)) == perms::owner_exec);
}

TEST_CASE("nothing lands outside the destination, or leads out of it") {
    const TempFolder tree;
    tree.write("secret", "host");
    const std::string secret = tree.root() / "secret";
    TempFileNames temp_names;
    Destination destination(tree.root(), "out", temp_names);
    CHECK_FALSE(destination.make_symlink("", ".", {}));
    CHECK(destination.make_symlink("here", ".", {}));
    for (const std::string& target : Strings{secret, "../secret", "here/../secret"}) {
        CHECK_FALSE(destination.make_symlink("link", target, {}));
    }
    CHECK(destination.make_symlink("a/up", "../secret", {}));
    CHECK(thrown_by([&] { destination.make_hard_link("link", "a/up"); }).code == codes::copy_failed);

    // Neither a link that the guest has made, nor one that was there, is followed.
    tree.link("out/old", "..");
    tree.link("out/file", "../secret");
    for (const char* subpath : {"old/secret", "here/up"}) {
        CHECK(thrown_by([&] { put(destination, subpath); }).code == codes::copy_failed);
    }
    put(destination, "file");
    CHECK(read_file(secret) == "host");
    CHECK(list_folder(tree.root()) == Strings{"out", "secret"});
    CHECK(list_folder(tree.root() / "out") == Strings{"a", "file", "here", "old"});
}

TEST_CASE("a name in a listing cannot lead out of the listed folder") {
    for (const char* name : {"", "a", "/etc/passwd", "..", "./..", "./a/../../b", ".//etc", "./a/"}) {
        CAPTURE(name);
        CHECK(thrown_by([&] { return RemoteFile::parse(stat_record(name)); }).code == codes::copy_failed);
    }
    const RemoteFile file = RemoteFile::parse(stat_record("./a|b\n"));
    CHECK(file.name == "./a|b\n");
    CHECK(file.modified.tv_nsec == 900000000);
    CHECK(file.change_hash != RemoteFile::parse(stat_record("./a|b\n", "00.2")).change_hash);
}

TEST_CASE("a pending file that is not committed leaves the old file alone") {
    const TempFolder tree;
    tree.write("file", "old");
    TempFileNames temp_names;
    PendingFile(temp_names, tree.root() / "file", 0644).write(0, "new");
    CHECK(read_file(tree.root() / "file") == "old");
    CHECK(list_folder(tree.root()) == Strings{"file"});
}

TEST_CASE("an archive that is cut short is a failure") {
    CHECK(read_archive(tar_of_one_file()) == "guest");
    CHECK(thrown_by([] { return read_archive(tar_of_one_file().substr(0, 514)); }).code == codes::copy_failed);
}

} // namespace gpuvm::test
