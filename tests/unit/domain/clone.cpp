#include "gpuvm/domain/clone/clone.hpp"

#include "gpuvm/domain/clone/template_check.hpp"
#include "gpuvm/domain/hardware/boot_files.hpp"
#include "support/planning.hpp"

namespace gpuvm::test {
namespace {

JobId sample_job() {
    return JobId::parse("11111111-2222-4333-8444-555555555555").value();
}

/// Returns a line for each disk, such as "vda rw /top qcow2 /base raw .". The full stop marks a complete backing chain.
Strings describe_disks(const Definition& definition) {
    Strings lines;
    for (const LocalDisk& disk : local_disks(definition)) {
        Strings parts{disk.target, disk.is_writable ? "rw" : "ro"};
        for (const DiskImage& image : disk.chain) {
            parts.push_back((image.is_block ? "block:" : "") + disk.pool.value_or("") + image.path.string());
            parts.push_back(image.format);
            parts.insert(parts.end(), image.no_relabel_models.begin(), image.no_relabel_models.end());
        }
        lines.push_back(join(parts, " ") + (disk.is_complete ? " ." : ""));
    }
    return lines;
}

} // namespace

TEST_CASE("a copy shares nothing that it writes with its template") {
    const Definition original(R"(<domain><name>base</name><uuid>0A-0B</uuid><genid>OLD</genid>
        <os firmware='efi'><firmware/><loader>/code.fd</loader><nvram template='/OLD.fd'>/vars.fd</nvram>
          <smbios mode='sysinfo'/></os>
        <sysinfo type='smbios'><system><entry name='uuid'>OLD</entry>
          <entry name='serial'>kept</entry></system></sysinfo>
        <devices>
          <disk type='file'><driver type='qcow2' cache='none'/><source file='/OLD.qcow2'/>
            <backingStore type='file'><source file='/OLD'/></backingStore><target dev='vda'/></disk>
          <disk type='block'><source dev='/dev/OLD'/><target dev='vdb'/><shareable/></disk>
          <disk type='volume'><source pool='fast' volume='OLD'/><target dev='vdc'/></disk>
          <disk type='file' device='cdrom'><source file='/tools.iso'/><target dev='sda'/><readonly/></disk>
          <interface type='network'><mac address='OLD'/><target dev='OLD'/></interface>
          <serial type='file'><source path='/OLD.log'/><log file='/OLD'/></serial>
          <channel type='unix'><source path='/OLD.sock'/><target type='virtio' name='agent'/></channel>
          <graphics type='vnc' port='5999' autoport='no' passwd='kept'/>
          <graphics type='vnc' socket='/OLD' websocket='5999'><listen type='socket' socket='/OLD'/></graphics>
          <graphics type='dbus' address='unix:path=/OLD'/>
          <interface type='user'><backend type='passt' logFile='/OLD'/></interface>
          <parallel type='dev'><source path='/dev/OLD'/></parallel>
          <channel type='spiceport'><source channel='org.spice-space.webdav.0'/></channel>
          <redirdev type='spicevmc'><log file='/OLD'/></redirdev>
          <audio id='1' type='file' path='/OLD.wav'/><audio id='2' type='alsa'><input dev='/dev/OLD'/></audio>
          <tpm><backend type='emulator' persistent_state='OLD'><source type='dir' path='/OLD'/></backend></tpm>
          <pstore backend='acpi-erst'><path>/OLD</path></pstore>
          <vsock><cid auto='no' address='OLD'/></vsock>
        </devices><seclabel type='static' model='selinux'><label>OLD</label></seclabel>
        <seclabel type='static' model='dac' relabel='no'><label>ci:ci</label></seclabel></domain>)");
    CHECK(check_template(original, {}).empty());
    CHECK(describe_disks(original) == Strings{"vda rw /OLD.qcow2 qcow2 /OLD raw", "vdb rw block:/dev/OLD raw",
                                              "vdc rw fastOLD raw", "sda ro /tools.iso raw"});

    const Definition copy = make_clone_definition(
        original, {sample_job(),
                   {"52:54:00:00:00:01", "52:54:00:00:00:02"},
                   {{"vda", {{"/a", "qcow2"}}}, {"vdb", {{"/b", "qcow2"}}}, {"vdc", {{"/c", "qcow2"}}}},
                   "/seed.iso",
                   nvram_path(original)});
    const std::string text = copy.str();
    for (const char* removed : {"OLD", "0A-0B", "5999", "shareable", "firmware", ">/vars.fd"}) {
        CAPTURE(removed);
        CHECK_FALSE(contains(text, removed));
    }
    for (const char* kept : {">gpuvm-job-11111111-2222<", "template=\"/vars.fd\"", "/tools.iso", "cache=\"none\"",
                             "passwd=\"kept\"", ">kept<", "/seed.iso", "webdav", "relabel=\"yes\"><label>ci:ci"}) {
        CAPTURE(kept);
        CHECK(contains(text, kept));
    }
    CHECK(copy.mac_addresses() == Strings{"52:54:00:00:00:01", "52:54:00:00:00:02"});
    CHECK(describe_disks(copy) == Strings{"vda rw /a qcow2 .", "vdb rw /b qcow2 .", "vdc rw /c qcow2 .",
                                          "sda ro /tools.iso raw", "vdzz ro /seed.iso raw"});
}

TEST_CASE("a copy names every layer of its disks, and says which ones libvirt must not relabel") {
    const Definition original(domain_xml(R"(
        <disk><source file='/top'><seclabel model='dac' relabel='no'/></source><target dev='vda'/></disk>
        <disk type='volume' device='cdrom'><source pool='p' volume='v'/><target dev='sda'/></disk>)"));
    const ImageChain system{
        {"/own", "qcow2"}, {"/top", "qcow2", false, {"selinux", "dac"}}, {"/dev/vg/base", "raw", true}};
    const ImageChain cdrom{{"/p/v", "raw", false, {"dac"}}};
    CHECK(describe_disks(make_clone_definition(original, {sample_job(), {}, {{"vda", system}, {"sda", cdrom}}})) ==
          Strings{"vda rw /own qcow2 /top qcow2 selinux dac block:/dev/vg/base raw .", "sda ro /p/v raw dac ."});
}

TEST_CASE("the files of a disk leave out block devices, and include those behind a network layer") {
    const std::vector<LocalDisk> disks = local_disks(Definition(domain_xml(R"(
        <disk type='block'><source dev='/dev/top'/><backingStore type='file'><source file='/a'/></backingStore></disk>
        <disk type='network'><source name='b'/><backingStore type='volume'><source volume='c'/></backingStore></disk>
        <disk type='network'><source name='d'/></disk><disk type='file' device='cdrom'/>)")));
    REQUIRE(disks.size() == 2);
    CHECK(disks[0].files() == std::vector<Path>{"/a"});
    CHECK(disks[1].files() == std::vector<Path>{"c"});
}

TEST_CASE("the first serial port of a copy is a pseudo-terminal") {
    for (const char* serial :
         {"", "<serial type='null'/>", "<serial type='spiceport'><source channel='a'/></serial>"}) {
        const Definition copy = make_clone_definition(Definition(domain_xml(serial)), {sample_job()});
        REQUIRE(copy.devices().children("serial").size() == 1);
        CHECK(copy.devices().child("serial").str() == R"(<serial type="pty"/>)");
    }
}

TEST_CASE("a job's ID parses only as a UUID, never as a path") {
    const JobId id = JobId::random();
    CHECK((JobId::parse(id.uuid()) == id && id != JobId::random()));
    for (const char* text : {"", "../../../../etc/a-4333-8444-555555555555", "11111111-2222-4333-8444-555555555555/"}) {
        CHECK_FALSE(JobId::parse(text).has_value());
    }
}

TEST_CASE("a copy that crashes leaves no core dump on the host") {
    const Definition original(R"(<domain><name>base</name><on_crash>coredump-restart</on_crash>
        <devices><watchdog model='i6300esb' action='dump'/></devices></domain>)");
    const std::string copy = make_clone_definition(original, {.id = sample_job()}).str();
    CHECK((contains(copy, "<on_crash>destroy<") && contains(copy, "poweroff") && !contains(copy, "dump")));
}

} // namespace gpuvm::test
