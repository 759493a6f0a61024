#include "job/template/template_files.hpp"

#include "support/test.hpp"

#include <sys/stat.h>

namespace gpuvm::test {

TEST_CASE("a template has changed when a file is written, replaced or removed, and not when it gets another mode") {
    const TempFolder tree;
    const Path image = tree.root() / "disk";
    const auto long_ago = std::filesystem::file_time_type::clock::now() - std::chrono::hours(1);
    for (const char* name : {"disk", "twin"}) {
        tree.write(name, "old");
        std::filesystem::last_write_time(tree.root() / name, long_ago);
    }
    const TemplateFiles files(virt::Connection("test:///default", virt::Access::read_only), "base", {image});
    REQUIRE(chmod(image.c_str(), 0600) == 0);
    CHECK_FALSE(files.find_change().has_value());

    SECTION("written") {
        tree.write("disk", "new");
    }
    SECTION("replaced") {
        std::filesystem::rename(tree.root() / "twin", image);
    }
    SECTION("removed") {
        std::filesystem::remove(image);
    }
    CHECK(files.find_change().value().code == codes::template_changed);
    CHECK(contains(files.find_change().value().cause, image.string()));
}

} // namespace gpuvm::test
