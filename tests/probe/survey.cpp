#include "gpuvm/probe/survey.hpp"

#include "support/planning.hpp"

namespace gpuvm::test {

TEST_CASE("Xid lines of old and new drivers") {
    const auto xids = probe::xids_in("4,812,99,-;NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>\n"
                                     "4,813,99,-;NVRM: Xid (0000:01:00): 31, Ch 00000003\n"
                                     "4,814,99,-;NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 94, pid=7\n"
                                     "4,815,99,-;NVRM: Xid (): 1,\nNVRM: Xid (PCI:0000:3b:00): \nother (a): 5, b");
    CHECK(xids == std::map<PciAddress, protocol::Numbers>{{at("01:00"), {31}}, {at("3b:00"), {79, 94}}});
}

TEST_CASE("the module counts as built only for the running kernel") {
    const Tree tree;
    tree.write("lib/modules/6.1/modules.dep", "updates/dkms/nvidia-current.ko.xz: kernel/drm.ko\n");
    tree.write("lib/modules/6.2/modules.dep", "kernel/nvidiafb.ko:\nkernel/i2c-nvidia-gpu.ko: nvidia.ko\n");
    tree.write("sys/kernel/security/lockdown", "[none] integrity confidentiality\n");
    CHECK(probe::survey_modules(tree.root(), "6.1") == protocol::Modules{.installed = true});
    CHECK(probe::survey_modules(tree.root(), "6.2") == protocol::Modules{});
}

} // namespace gpuvm::test
