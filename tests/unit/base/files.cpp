#include "gpuvm/base/process/process.hpp"
#include "gpuvm/base/stored_file.hpp"
#include "gpuvm/base/user_file.hpp"
#include "support/test.hpp"

#include <sys/stat.h>

namespace gpuvm::test {

using namespace std::string_literals;

TEST_CASE("a user's file may have a mark, or be UTF-16") {
    for (const std::string& bytes :
         {"\xef\xbb\xbf<\xc3\xa9"s, "\xff\xfe<\0\xe9\0"s, "\xfe\xff\0<\0\xe9"s, "<\0\xe9\0"s}) {
        CHECK(decode_text(bytes) == "<é");
    }
    CHECK_FALSE(decode_text("\xff\xfe<\0x"s));
}

TEST_CASE("an endless file is cut off at the limit") {
    CHECK(thrown_by([] { return read_user_file("/dev/zero", 1024, codes::bad_xml); }).cause == "the limit is 1 KiB");
    CHECK(thrown_by([] { return read_user_file("/", 1024, codes::bad_xml); }).code == codes::unreadable_file);
}

TEST_CASE("a stored file is never read or written through a link") {
    const Tree tree;
    tree.write("victim", "precious");
    tree.link("state/file", "../victim");
    const Path path = tree.root() / "state/file";
    CHECK(thrown_by([&] { return read_stored_file(path); }).code == codes::state_damaged);
    write_stored_file(path, "new");
    CHECK(read_file(tree.root() / "victim") == "precious");
    CHECK(read_stored_file(path) == "new");
    CHECK(list_folder(path.parent_path()) == Strings{"file"});

    REQUIRE(mkfifo((tree.root() / "pipe").c_str(), 0600) == 0);
    CHECK(thrown_by([&] { return read_stored_file(tree.root() / "pipe"); }).code == codes::state_damaged);
    CHECK_FALSE(read_stored_file(tree.root() / "absent"));
}

TEST_CASE("a child process takes and gives more than a pipe holds") {
    Process child({{"head", "-c", "1000000"}});
    child.send(std::string(1000000, 'x'));
    while (child.pump()) {
    }
    CHECK(child.output().size() == 1000000);
    CHECK(child.status() == 0);
}

TEST_CASE("a program that is missing, or killed") {
    const Completed missing = run_program({{"/absent"}}, Duration(10000));
    CHECK(missing.status == 127);
    CHECK(missing.errors == "/absent: No such file or directory\n");
    CHECK(run_program({{"sh", "-c", "kill -KILL $$"}}, Duration(10000)).status == 137);
}

} // namespace gpuvm::test
