#include "job/free_space.hpp"

#include "support/test.hpp"

namespace gpuvm::test {

TEST_CASE("with too little free space, only a job whose disks grow is stopped") {
    const TempFolder tree;
    tree.write("own.qcow2", "header");
    FreeSpaceLimit reserve("small", tree.root(), {"own.qcow2"}, UINT64_MAX);
    CHECK(reserve.check().value().code == codes::pool_full);
    CHECK_FALSE(reserve.check_growth());
    tree.write("other.qcow2", std::string(1 << 20, 'x'));
    CHECK_FALSE(reserve.check_growth());
    tree.write("own.qcow2", std::string(1 << 20, 'x'));
    CHECK(reserve.check_growth().value().code == codes::pool_full);
}

TEST_CASE("with enough free space, disks may grow") {
    const TempFolder tree;
    FreeSpaceLimit reserve("large", tree.root(), {"own.qcow2"}, 1);
    CHECK_FALSE(reserve.check_growth());
    tree.write("own.qcow2", std::string(1 << 20, 'x'));
    CHECK_FALSE(reserve.check());
    CHECK_FALSE(reserve.check_growth());
}

TEST_CASE("a pool whose free space cannot be read gets a warning") {
    const TempFolder tree;
    CHECK(FreeSpaceLimit("hidden", tree.root() / "absent", {}, 1).check().value().severity == Severity::warning);
}

} // namespace gpuvm::test
