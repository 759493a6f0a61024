#include "gpuvm/transfer/unpack.hpp"

#include "gpuvm/transfer/archive.hpp"
#include "support/test.hpp"

namespace gpuvm::test {
namespace {

struct Member {
    std::string name;
    unsigned mode = AE_IFREG | 0644U;
    /// That of a link. With the mode of a plain file, it is a hard one.
    std::string target = {};
};

constexpr unsigned soft_link = AE_IFLNK | 0777U;

std::string tar_of(const std::vector<Member>& members) {
    std::string bytes(1U << 16U, '\0');
    std::size_t used = 0;
    const Archive writer(GPUVM_ARCHIVE(write_new)(), codes::copy_failed, "pack");
    writer.check(GPUVM_ARCHIVE(write_set_format_gnutar)(writer.get()));
    writer.check(GPUVM_ARCHIVE(write_open_memory)(writer.get(), bytes.data(), bytes.size(), &used));
    for (const Member& member : members) {
        const ArchiveEntry entry = new_archive_entry();
        GPUVM_ARCHIVE(entry_set_pathname)(entry.get(), member.name.c_str());
        GPUVM_ARCHIVE(entry_set_mode)(entry.get(), member.mode);
        GPUVM_ARCHIVE(entry_set_size)(entry.get(), 5);
        if (member.mode == soft_link) {
            GPUVM_ARCHIVE(entry_set_symlink)(entry.get(), member.target.c_str());
        } else if (!member.target.empty()) {
            GPUVM_ARCHIVE(entry_set_hardlink)(entry.get(), member.target.c_str());
        }
        writer.check(GPUVM_ARCHIVE(write_header)(writer.get(), entry.get()));
        writer.check(GPUVM_ARCHIVE(write_data)(writer.get(), "guest", 5));
    }
    writer.check(GPUVM_ARCHIVE(write_close)(writer.get()));
    return bytes.substr(0, used);
}

Strings unpack_into(const Tree& tree, const std::string& bytes) {
    std::string_view rest = bytes;
    return unpack([&] { return std::exchange(rest, {}); }, tree.root() / "work", "out");
}

} // namespace

TEST_CASE("files, folders and links within the folder arrive") {
    const Tree tree;
    CHECK(unpack_into(tree, tar_of({{"./out/./", AE_IFDIR | 0755U},
                                    {"./out/./a/b", AE_IFREG | 06755U},
                                    {"out/a/hard", AE_IFREG | 0755U, "./out/a/b"},
                                    {"out/c/soft", soft_link, "../a/b"}}))
              .empty());
    for (const char* name : {"a/b", "a/hard", "c/soft"}) {
        CHECK(read_file(tree.root() / "work/out" / name) == "guest");
    }
    using std::filesystem::perms;
    const perms mode = std::filesystem::status(tree.root() / "work/out/a/b").permissions();
    CHECK((mode & (perms::set_uid | perms::set_gid | perms::owner_exec)) == perms::owner_exec);
}

TEST_CASE("nothing lands outside the folder, or leads out of it") {
    const Tree tree;
    tree.write("work/secret", "host");
    const std::string secret = tree.root() / "work/secret";
    const std::vector<std::vector<Member>> archives{
        {{"secret"}},
        {{"outside"}},
        {{"out/../secret"}},
        {{secret}},
        {{"out", soft_link, "."}},
        {{"out/link", soft_link, secret}},
        {{"out/link", soft_link, "../secret"}},
        {{"out/here", soft_link, "."}, {"out/link", soft_link, "here/../secret"}},
        {{"out/a/up", soft_link, "../secret"}, {"out/link", AE_IFREG | 0644U, "out/a/up"}},
        {{"out/link", AE_IFREG | 0644U, "secret"}},
        {{"out/link", AE_IFCHR | 0666U}},
        {{"out/link", AE_IFIFO | 0666U}}};
    for (const auto& members : archives) {
        CAPTURE(members.back().name, members.back().target);
        CHECK(unpack_into(tree, tar_of(members)) == Strings{members.back().name});
        CHECK_FALSE(is_present(tree.root() / "work/out/link"));
    }

    // Neither a link that the guest has made, nor one that was there, is followed.
    tree.link("work/out/old", "..");
    tree.link("work/out/file", "../secret");
    for (const char* name : {"out/old/secret", "out/here/up"}) {
        CHECK(thrown_by([&] {
                  return unpack_into(tree, tar_of({{name, soft_link, "../x"}}));
              }).code == codes::copy_failed);
    }
    CHECK(unpack_into(tree, tar_of({{"out/file"}})).empty());
    CHECK(read_file(secret) == "host");
    CHECK(list_folder(tree.root() / "work") == Strings{"out", "secret"});
}

TEST_CASE("an archive that breaks off is a failure") {
    const Tree tree;
    CHECK(thrown_by([&] { return unpack_into(tree, tar_of({{"out/a"}}).substr(0, 514)); }).code == codes::copy_failed);
}

} // namespace gpuvm::test
