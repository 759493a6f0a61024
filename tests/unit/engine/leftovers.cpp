#include "engine/queue/leftovers.hpp"

#include "support/test.hpp"

namespace gpuvm::test {

TEST_CASE("the record of a job's leftover keys and logs, version 1") {
    const std::string uuid = "11111111-2222-4333-8444-555555555555";
    const Path folder = GPUVM_SOURCE_FOLDER "/tests/stored/leftover-1";
    CHECK(load_leftover(folder / ("leftover-" + uuid + ".json")).value().uuid() == uuid);
}

TEST_CASE("a leftover record cannot name anything but a job") {
    const TempFolder tree;
    tree.write("leftover-forged.json", R"({"version": 1, "id": "../../etc"})");
    CHECK_FALSE(load_leftover(tree.root() / "leftover-forged.json").has_value());
}

} // namespace gpuvm::test
