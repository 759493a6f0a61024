#include "probe/system_facts.hpp"

#include "support/planning.hpp"

namespace gpuvm::test {

TEST_CASE("the probe finds out how a container or a module parameter withholds a GPU") {
    const TempFolder tree;
    const auto how = [&] { return probe::why_gpu_is_inaccessible(tree.root(), at("02:00")).value_or(""); };
    CHECK(how().empty());
    tree.write("proc/driver/nvidia/gpus/0000:01:00.0/information", "Device Minor: \t 0\n");
    CHECK(how() == "this container was not given it");

    const std::string information = "proc/driver/nvidia/gpus/0000:02:00.0/information";
    tree.write(information, "Model: \t\t Tesla T4\nDevice Minor: \t 1\nGPU Excluded:\t No\n");
    tree.write("dev/nvidiactl", "");
    CHECK(how().empty()); // No GPU has a node yet, so nobody has chosen among them.
    tree.write("dev/nvidia0", "");
    CHECK(contains(how(), "there is no /dev/nvidia1"));
    tree.write("dev/nvidia1", "");
    CHECK(how().empty());
    tree.write(information, "Device Minor: \t 1\nGPU Excluded:\t Yes\n");
    CHECK(contains(how(), "NVreg_ExcludedGpus"));
}

TEST_CASE("the module counts as built only for the running kernel") {
    const TempFolder tree;
    tree.write("lib/modules/6.1/modules.dep", "updates/dkms/nvidia-current.ko.xz: kernel/drm.ko\n");
    tree.write("lib/modules/6.2/modules.dep", "kernel/nvidiafb.ko:\nkernel/i2c-nvidia-gpu.ko: nvidia.ko\n");
    tree.write("sys/kernel/security/lockdown", "[none] integrity confidentiality\n");
    CHECK(probe::read_module_facts(tree.root(), "6.1") == protocol::Modules{.installed = true});
    CHECK(probe::read_module_facts(tree.root(), "6.2") == protocol::Modules{});
    tree.write("var/lib/dkms/nvidia-fs/kernel-6.2-x86_64/module", "");
    CHECK(probe::read_module_facts(tree.root(), "6.2") == protocol::Modules{});
}

} // namespace gpuvm::test
