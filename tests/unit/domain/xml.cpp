#include "gpuvm/domain/definition.hpp"
#include "support/planning.hpp"

namespace gpuvm::test {
namespace {

std::string parse_error_cause(const std::string& xml) {
    const Finding finding = thrown_by([&] { return Definition(xml).hostdevs(); });
    CHECK(finding.code == codes::bad_xml);
    return finding.cause;
}

std::string nested_xml(std::size_t depth) {
    std::string inside;
    for (std::size_t level = 1; level < depth; ++level) {
        inside.insert(0, "<a>").append("</a>");
    }
    return "<domain>" + inside + "</domain>";
}

} // namespace

TEST_CASE("comments, unknown elements and non-ASCII letters are kept") {
    const std::string xml =
        "<!-- top -->\n<domain xmlns:x=\"urn:x\">\n\t<x:new a=\"&lt;\">é</x:new><!-- in -->\n</domain>\n";
    CHECK(Definition(xml).str() == xml);
}

TEST_CASE("XML is read as UTF-8, whatever encoding it declares") {
    const std::string expected = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<domain>é</domain>\n";
    CHECK(Definition("<?xml version='1.0' encoding='UTF-16'?><domain>é</domain>").str() == expected);
    CHECK(parse_error_cause("<?xml version='1.0' encoding='ISO-8859-1'?><domain>\xe9</domain>") ==
          "it is not UTF-8 text");
}

TEST_CASE("blank lines may come before the root element, but not before a declaration") {
    CHECK(Definition("\r\n\n<domain/>").str() == "<domain/>\n");
    CHECK(parse_error_cause("\r\n\n<?xml version='1.0'?><domain/>").starts_with("line 3: nothing may come before"));
}

TEST_CASE("the error for bad XML names the cause and its line") {
    CHECK(parse_error_cause("") == "it is empty");
    CHECK(parse_error_cause("\n\n<domain>\n<a></b></domain>").starts_with("line 4: "));
    CHECK(contains(parse_error_cause("<network/>"), "<network>"));
    CHECK(contains(parse_error_cause("<!DOCTYPE d [<!ENTITY e SYSTEM 'file:///absent'>]><domain>&e;</domain>"),
                   "DOCTYPE"));
    CHECK(contains(parse_error_cause(nested_xml(101)), "limit of 100"));
    CHECK_NOTHROW(Definition(nested_xml(100)));
    CHECK(contains(parse_error_cause(domain_xml(hostdev_xml(256))), "out of range"));
    CHECK(contains(parse_error_cause(domain_xml("<hostdev type='pci'><source><address bus='08'/></source></hostdev>")),
                   "octal"));
}

TEST_CASE("host addresses are read as libvirt reads them") {
    const Definition definition(domain_xml(R"(
        <hostdev type='pci'><source><address domain='0x10000' bus='129' slot='010' function='0X1'/></source></hostdev>
        <hostdev type='usb'><source><address bus='1' device='2'/></source></hostdev>
        <interface type='hostdev'><source><address type='pci' bus='2'/></source></interface>
        <disk type='nvme'><source type='pci'><address bus='3'/></source></disk>)"));
    CHECK(join(definition.host_addresses()) == "10000:81:08.1, 0000:02:00.0, 0000:03:00.0");
}

} // namespace gpuvm::test
