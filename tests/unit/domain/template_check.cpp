#include "gpuvm/domain/clone/template_check.hpp"

#include "support/test.hpp"

#include <fmt/core.h>

#include <map>

namespace gpuvm::test {
namespace {

constexpr std::string_view qemu_name_space = "http://libvirt.org/schemas/domain/qemu/1.0";

Definition template_with(std::string_view xml) {
    return Definition(fmt::format("<domain xmlns:q='{}'><name>it's</name>{}</domain>", qemu_name_space, xml));
}

std::string devices_xml(std::string_view xml) {
    return fmt::format("<devices>{}</devices>", xml);
}

std::string qemu_command_line_xml(std::string_view line) {
    std::string xml;
    for (const std::string_view word : words(line)) {
        xml += fmt::format("<q:arg value='{}'/>", word);
    }
    return "<q:commandline>" + xml + "</q:commandline>";
}

/// Returns "fit" if the template passes, the value of --allow-shared that makes it pass, or else "never".
std::string template_verdict(const std::string& xml) {
    const Definition definition = template_with(xml);
    const Findings findings = check_template(definition, {});
    for (const std::string& name : findings.empty() ? Strings() : shared_kind_names()) {
        if (check_template(definition, parse_shared_kinds({name})).empty()) {
            CHECK(contains(findings.front().fix, "--allow-shared " + name));
            return name;
        }
    }
    return findings.empty() ? "fit" : "never";
}

/// libvirt's RELAX NG schema of domains.
class DomainSchema {
public:
    explicit DomainSchema(const Path& folder) {
        for (const char* name : {"domaincommon.rng", "basictypes.rng", "storagecommon.rng", "networkcommon.rng",
                                 "cputypes.rng", "nwfilter_params.rng", "privatedata.rng"}) {
            const auto text = read_file(folder / name);
            for (const XmlElement rule : files_.emplace_back(text.value_or("<none/>"), name).root().children()) {
                rules_.emplace(rule.attribute("name").value_or(""), rule);
            }
        }
    }

    [[nodiscard]] XmlElement rule(const std::string& name) const { return rules_.at(name); }

    /// Returns the patterns of the elements that may be direct children of the element that `pattern` describes.
    [[nodiscard]] std::vector<XmlElement> elements_in(XmlElement pattern) const {
        std::vector<XmlElement> found;
        for (const XmlElement part : pattern.children()) {
            const auto more = part.name() == "element" ? std::vector{part}
                              : part.name() == "ref"   ? elements_in(rule(part.attribute("name").value()))
                                                       : elements_in(part);
            found.insert(found.end(), more.begin(), more.end());
        }
        return found;
    }

private:
    std::vector<XmlDocument> files_;
    std::map<std::string, XmlElement> rules_;
};

/// Returns the XML of an element that matches `pattern`, with `inside` as its content.
std::string element_xml(XmlElement pattern, std::string_view inside = "") {
    const std::string name = pattern.attribute("name").value();
    const auto uri = pattern.attribute("ns");
    return fmt::format("<{0}{1}>{2}</{0}>", name, uri ? fmt::format(" xmlns='{}'", *uri) : "", inside);
}

bool lacks_rule(const std::string& xml) {
    return std::ranges::any_of(check_template(template_with(xml), {}),
                               [](const Finding& one) { return contains(one.cause, "not known to be safe"); });
}

} // namespace

TEST_CASE("every element and device in libvirt's schema has a rule, and so has each of their children") {
    const DomainSchema schema("/usr/share/libvirt/schemas");
    std::size_t devices = 0;
    Strings without_rule;
    for (const XmlElement element : schema.elements_in(schema.rule("domaincontents"))) {
        const auto name = element.attribute("name");
        if (element.attribute("ns").value_or(std::string(qemu_name_space)) != qemu_name_space) {
            CHECK(template_verdict(element_xml(element)) == "unknown");
            continue;
        }
        Strings samples{element_xml(element)};
        for (const XmlElement child : name == "metadata" ? std::vector<XmlElement>() : schema.elements_in(element)) {
            samples.push_back(element_xml(element, element_xml(child)));
            for (const XmlElement part : name == "devices" ? schema.elements_in(child) : std::vector<XmlElement>()) {
                samples.push_back(devices_xml(element_xml(child, element_xml(part))));
            }
            devices += name == "devices" ? 1U : 0U;
        }
        std::ranges::copy_if(samples, std::back_inserter(without_rule), lacks_rule);
    }
    CAPTURE(without_rule);
    CHECK(without_rule.empty());
    CHECK(devices >= 28);
    for (const char* xml : {"<novel/>", "<devices><novel/></devices>", "<devices><video><novel/></video></devices>",
                            "<os><novel/></os>", "<devices><q:hub/></devices>"}) {
        CHECK((lacks_rule(xml) && template_verdict(xml) == "unknown"));
    }
}

TEST_CASE("a device is harmless, needs an option, or is always refused") {
    const std::map<std::string, Strings> cases{
        {"fit",
         {"<filesystem><source dir='/a'/><readonly/></filesystem>", "<redirdev type='spicevmc'/>",
          "<smartcard mode='passthrough' type='spicevmc'/>",
          "<rng><backend model='random'>/dev/urandom</backend></rng>", "<tpm><backend type='emulator'/></tpm>",
          "<graphics type='spice'><gl enable='no'/></graphics>",
          "<interface type='direct'><source dev='eth0' mode='bridge'/></interface>", "<input type='tablet'/>",
          "<memory model='dimm'><source><nodemask>0</nodemask></source></memory>",
          "<disk type='network'><source protocol='https' name='a'/><readonly/></disk>",
          "<disk device='floppy'><source startupPolicy='optional'/></disk>"}},
        {"filesystem",
         {"<filesystem><source dir='/a'/></filesystem>", "<filesystem><source socket='/a'/><readonly/></filesystem>"}},
        {"shmem", {"<shmem name='a'/>"}},
        {"network",
         {"<interface type='vhostuser'/>", "<interface type='vdpa'/>", "<interface type='server'/>",
          "<interface type='client'/>", "<interface type='mcast'/>", "<interface type='udp'/>",
          "<interface type='user'><backend type='passt'/><portForward/></interface>",
          "<interface type='ethernet'><target dev='tap0' managed='no'/></interface>",
          "<interface type='ethernet'><source><ip/></source></interface>",
          "<interface type='direct'><source mode='passthrough'/></interface>"}},
        {"host-device",
         {"<input type='evdev'/>", "<input type='passthrough'/>", "<redirdev type='tcp'/>", "<smartcard mode='host'/>",
          "<rng><backend model='egd'/></rng>", "<tpm><backend type='passthrough'/></tpm>", "<lease/>",
          "<graphics type='sdl'/>", "<graphics type='egl-headless'/>",
          "<graphics type='spice'><gl enable='yes'/></graphics>", "<video><driver name='vhostuser'/></video>"}},
        {"never",
         {"<hostdev type='usb'/>", "<interface type='hostdev'/>", "<tpm><backend type='external'/></tpm>",
          "<disk type='network'><source protocol='rbd' name='a'/></disk>", "<disk type='dir'><source dir='/a'/></disk>",
          "<disk type='block' device='lun'><source dev='/dev/sdb'/><readonly/></disk>",
          "<disk type='nvme'><source/><readonly/></disk>", "<disk type='vhostuser'><source/><readonly/></disk>",
          "<disk><source file='/a'><encryption/></source></disk>", "<disk><source file='/a'><slices/></source></disk>",
          "<disk><source file='/a'><dataStore/></source><readonly/></disk>",
          "<disk><source file='/a'/><mirror/></disk>",
          "<disk><source file='/a'><reservations/></source><readonly/></disk>",
          "<disk><source file='/a'/><backingStore type='network'><source name='b'/></backingStore></disk>",
          "<memory model='nvdimm'><source><path>/a</path></source></memory>"}}};
    for (const auto& [verdict, devices] : cases) {
        for (const std::string& device : devices) {
            CAPTURE(device);
            CHECK(template_verdict(devices_xml(device)) == verdict);
        }
    }
}

TEST_CASE("the fix names a template by its UUID if virsh would read its name as an ID") {
    const std::string uuid = "11111111-2222-4333-8444-555555555555";
    for (const auto& [name, word] : {std::pair<std::string, std::string>{"15", uuid}, {"my vm", "'my vm'"}}) {
        const Definition definition(fmt::format("<domain><name>{}</name><uuid>{}</uuid><novel/></domain>", name, uuid));
        CHECK(check_template(definition, {}).at(0).fix.ends_with("run: virsh -c qemu:///system edit " + word));
    }
}

TEST_CASE("firmware that a job could write to is refused") {
    CHECK(template_verdict("<os><loader type='pflash'>/a</loader></os>") == "never");
    CHECK(template_verdict("<os firmware='efi'><loader readonly='no'/></os>") == "never");
    CHECK(template_verdict("<os><nvram type='network'><source name='a'/></nvram></os>") == "never");
    CHECK(template_verdict("<os><loader type='pflash' readonly='yes'>/a</loader><nvram>/b</nvram></os>") == "fit");
    CHECK(template_verdict("<os><loader>/bios.bin</loader></os>") == "fit");
}

TEST_CASE("QEMU's own arguments are harmless, need an option, or write to a disk") {
    const std::map<std::string, Strings> cases{
        {"fit",
         {"-fw_cfg name=opt/ovmf/X-PciMmio64Mb,string=65536 --cpu host,-pdpe1gb", "-global x86_64-cpu.phys-bits=46",
          "-machine highmem-mmio-size=1024G", "-global driver=q35-pcihost,property=pci-hole64-size,value=1T"}},
        {"qemu-args",
         {"-chardev socket,id=a,path=/a", "-s", "-machine q35,pflash0=a", "-global isa-fdc.driveA=a",
          "-drive file=/a,snapshot=on", "-drive file=/a,readonly", R"(-blockdev {"filename":"/a","read-only":true})"}},
        {"never",
         {"-drive file=/a,if=none", "-drive file=/readonly=on,readonly=off", "-hda /a", "-cpu host /a",
          "-blockdev driver=file,filename=/a,auto-read-only=on"}}};
    for (const auto& [verdict, lines] : cases) {
        for (const std::string& line : lines) {
            CAPTURE(line);
            CHECK(template_verdict(qemu_command_line_xml(line)) == verdict);
        }
    }
    CHECK(template_verdict("<q:commandline><q:env name='A'/></q:commandline>") == "qemu-args");
    constexpr std::string_view property = "<q:override><q:device><q:frontend><q:property name='a' type='{}'/>"
                                          "</q:frontend></q:device></q:override>";
    CHECK(template_verdict(fmt::format(property, "unsigned")) == "fit");
    CHECK(template_verdict(fmt::format(property, "string")) == "qemu-args");
}

TEST_CASE("no option lets a job reach the template's own files") {
    const TempFolder tree;
    tree.write("images/disk", "");
    tree.link("alias", "images");
    const Path image = tree.root() / "images/disk";
    const auto is_refused = [&](const std::string& xml) {
        return !check_template_file_access(template_with(xml), {image}).empty();
    };
    const auto folder = [&](const Path& name, std::string_view more = "") {
        return devices_xml(
            fmt::format("<filesystem><source dir='{}'/>{}</filesystem>", (tree.root() / name).string(), more));
    };
    CHECK((is_refused(folder("images/")) && is_refused(folder("alias")) && is_refused(folder("/"))));
    CHECK_FALSE((is_refused(folder("images", "<readonly/>")) || is_refused(folder("image"))));
    CHECK(is_refused(qemu_command_line_xml("-object memory-backend-file,mem-path=" + image.string())));
}

} // namespace gpuvm::test
