#include "engine/control/boot_rules.hpp"
#include "engine/observe/boot_checks.hpp"
#include "gpuvm/host/modules.hpp"
#include "support/test.hpp"

#include <fmt/core.h>

namespace gpuvm::test {
namespace {

const PciIdentity sample_gpu{at("10000:81:00.0"), {0x10de, 0x1bb3}, {0x030200}};
constexpr const char* sample_rule = "10-gpuvm-pci_10000_81_00_0-10de-1bb3-030200.rules";

/// A fake host whose initramfs is a text file of file names, which a fake lsinitrd prints.
class FakeBootHost : public TempFolder {
public:
    FakeBootHost() {
        write("usr/bin/lsinitrd", "#!/bin/sh\necho >>\"$0.runs\"; exec cat \"$1\"\n");
        std::filesystem::permissions(root() / "usr/bin/lsinitrd", std::filesystem::perms::owner_all);
    }

    void rebuild(const std::string& listing) const { write("boot/initramfs-" + kernel_release() + ".img", listing); }

    [[nodiscard]] Findings check(bool with_rule = true) const {
        return check_boot(with_rule ? BootRules{{sample_gpu.address, sample_gpu}} : BootRules(),
                          {{sample_gpu.address, {sample_gpu, "nvidia"}}}, {root() / "state", true}, root());
    }
};

} // namespace

TEST_CASE("a boot rule is known by its name, and others' files are left alone") {
    const TempFolder tree;
    const Strings theirs{"10-gpuvm-mine.rules", "10-gpuvm-pci_10000_81_00_0-10DE-1bb3-030200.rules"};
    for (const std::string& name : theirs) {
        tree.write("etc/udev/rules.d/" + name, "");
    }
    tree.write("etc/dracut.conf.d/10-gpuvm-mine.conf", "");
    write_boot_rule({sample_gpu.address, {0x8086, 0x1533}, {0x020000}}, "vfio-pci", tree.root());
    write_boot_rule(sample_gpu, "nvgrace_gpu_vfio_pci", tree.root());
    CHECK(read_boot_rules(tree.root()) == BootRules{{sample_gpu.address, sample_gpu}});
    CHECK(contains(read_file(tree.root() / "etc/udev/rules.d" / sample_rule).value(), "=\"nvgrace_gpu_vfio_pci\""));
    CHECK(list_folder(tree.root() / "etc/dracut.conf.d").size() == 2);
    CHECK_FALSE(is_present(tree.root() / "etc/systemd"));

    CHECK(thrown_by([&] { return write_boot_rule(sample_gpu, "x\", RUN+=\"y", tree.root()), 0; }).code ==
          codes::system_error);
    remove_boot_rule(sample_gpu.address, tree.root());
    CHECK(list_folder(tree.root() / "etc/udev/rules.d") == theirs);
    CHECK(list_folder(tree.root() / "etc/dracut.conf.d") == Strings{"10-gpuvm-mine.conf"});
}

TEST_CASE("initramfs-stale, for a driver without its rule and for a rule without its binding") {
    const FakeBootHost host;
    CHECK(host.check().empty());
    host.write("run/initramfs/fsck.log", "");
    CHECK(codes_of(host.check()) == Strings{"unchecked?"});
    host.rebuild("-rw-r--r-- 1 root root 9 Jan 1 usr/lib/modules/6.1/nvidiafb.ko.xz\n");
    CHECK(host.check().empty());
    CHECK(codes_of(check_boot({{sample_gpu.address, sample_gpu}}, {}, {host.root() / "state"}, host.root())) ==
          Strings{"unchecked?"});
    for (const char* module : {"nvidia.ko.zst", "nvidia-current.ko"}) {
        host.rebuild(fmt::format("usr/lib/modules/6.1/{}\n", module));
        CHECK(codes_of(host.check()) == Strings{"initramfs-stale?"});
    }
    CHECK(host.check().at(0).fix == "run: sudo dracut --force --regenerate-all");
    CHECK(host.check(false).empty());
    host.rebuild(fmt::format("usr/lib/modules/6.1/nvidia.ko\netc/udev/rules.d/{}\n", sample_rule));
    CHECK(host.check().empty());
    CHECK(codes_of(host.check(false)) == Strings{"initramfs-stale?"});
    CHECK(read_file(host.root() / "usr/bin/lsinitrd.runs") == "\n\n\n\n"); // once for each image

    std::filesystem::remove(host.root() / "usr/bin/lsinitrd");
    host.rebuild("");
    CHECK(codes_of(host.check()) == Strings{"unchecked?"});
}

TEST_CASE("not-persistent, for a driver that is built in") {
    const FakeBootHost host;
    host.write("sys/module/nvidia/version", "");
    host.link("sys/bus/pci/drivers/nvidia/module", "../../../../module/nvidia");
    CHECK(codes_of(host.check()) == Strings{"not-persistent?"});
    host.write("sys/module/nvidia/initstate", "live\n");
    CHECK(host.check().empty());
}

TEST_CASE("a variant driver is chosen for its own devices only") {
    const TempFolder tree;
    tree.write("lib/modules/" + kernel_release() + "/modules.alias",
               "alias pci:v000010DEd*sv*sd*bc03sc02i00* nvidia\nalias vfio_pci:v*d*sv*sd*bc*sc*i* vfio_pci\n"
               "alias vfio_pci:v000010DEd00002342sv*sd*bc*sc*i* nvgrace_gpu_vfio_pci\n");
    tree.write("sys/bus/pci/devices/0009:01:00.0/modalias", "pci:v000010DEd00002342sv000010DEsd00001809bc03sc02i00\n");
    tree.write("sys/bus/pci/devices/0000:01:00.0/modalias", "pci:v000010DEd00002330sv000010DEsd000016C1bc03sc02i00\n");
    CHECK(find_vfio_driver(at("0009:01:00.0"), tree.root()) == "nvgrace_gpu_vfio_pci");
    CHECK(find_vfio_driver(at("01:00.0"), tree.root()) == "vfio-pci");
}

} // namespace gpuvm::test
