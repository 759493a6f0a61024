// Users' files, the files of the state folder, and child processes.

#include "gpuvm/base/process/process.hpp"
#include "gpuvm/base/stored_file.hpp"
#include "gpuvm/base/user_file.hpp"
#include "support/test.hpp"

#include <sys/stat.h>

namespace gpuvm::test {

using namespace std::string_literals;

TEST_CASE("text is decoded from the encoding that its byte-order mark names") {
    for (const std::string& bytes : {"\xef\xbb\xbf<\xc3\xa9"s, "\xff\xfe<\0\xe9\0"s, "\xfe\xff\0<\0\xe9"s}) {
        CHECK(decode_text(bytes) == "<é");
    }
    CHECK_FALSE(decode_text("\xff\xfe<\0x"s));
}

TEST_CASE("a code fence, a NUL byte and UTF-16 without a byte-order mark are refused by name") {
    const TempFolder tree;
    const auto error_for = [&](const std::string& contents) {
        tree.write("file", contents);
        const Finding finding = thrown_by([&] { return read_user_file(tree.root() / "file", 1024, codes::bad_xml); });
        CHECK(finding.code == codes::bad_xml);
        return finding.summary();
    };
    CHECK(contains(error_for("\n```json\r\n{}\r\n```\r\n"), "Markdown code fence"));
    CHECK(contains(error_for("~~~~\n<a/>~~~~"), "Markdown code fence"));
    CHECK(contains(error_for("{}\0"s), "NUL bytes"));
    CHECK(contains(error_for("<\0\xe9\0"s), "UTF-16 without a byte-order mark"));
}

TEST_CASE("an endless file and a folder are refused as input") {
    CHECK(thrown_by([] { return read_user_file("/dev/zero", 1024, codes::bad_xml); }).cause == "the limit is 1 KiB");
    CHECK(thrown_by([] { return read_user_file("/", 1024, codes::bad_xml); }).code == codes::unreadable_file);
}

TEST_CASE("a stored file is never read or written through a link") {
    const TempFolder tree;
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

TEST_CASE("a child process can read and write more bytes than a pipe holds") {
    Process child({{"head", "-c", "1000000"}});
    child.send(std::string(1000000, 'x'));
    while (child.pump()) {
    }
    CHECK(child.output().size() == 1000000);
    CHECK(child.status() == 0);
}

TEST_CASE("a missing or killed program has the exit status that a shell would report") {
    const ProgramResult missing = run_program({{"/absent"}}, Duration(10000));
    CHECK(missing.status == 127);
    CHECK(missing.errors == "/absent: No such file or directory\n");
    CHECK(run_program({{"sh", "-c", "kill -KILL $$"}}, Duration(10000)).status == 137);
}

} // namespace gpuvm::test
