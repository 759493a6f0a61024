#include "gpuvm/domain/edit/edit.hpp"

#include "support/planning.hpp"

#include <fmt/core.h>

namespace gpuvm::test {
namespace {

Edit make_attach_edit(const Strings& gpus) {
    const Host host = sample_world().host;
    return {.add = select(host, named(gpus)).assignments(host)};
}

/// Returns the guest address of each hostdev, in the order of the definition.
Strings guest_slots(const Definition& definition) {
    Strings found;
    for (const Hostdev& hostdev : definition.hostdevs()) {
        const auto address = definition.guest_address(hostdev.element);
        found.push_back(address ? address->str().substr(5) : "none");
    }
    return found;
}

Strings slots_after_adding_gpu(const std::string& devices, const std::string& machine = "q35") {
    Definition definition(domain_xml(devices, machine));
    apply_edit(definition, make_attach_edit({"01:00"}));
    return guest_slots(definition);
}

std::string address_xml(int bus, int slot, int function = 0) {
    return fmt::format("<address type='pci' bus='{}' slot='{}' function='{}'/>", bus, slot, function);
}

} // namespace

TEST_CASE("a card gets one slot behind a new root port, and removing it restores the definition") {
    Definition definition(domain_xml());
    CHECK(apply_edit(definition, make_attach_edit({"01:00"})));
    CHECK(definition.str() == R"(<domain>
  <name>vm</name>
  <uuid>0A-0B</uuid>
  <metadata>
    <gpuvm:ownership xmlns:gpuvm="urn:gpuvm:domain" version="3" uuid="0a0b">
      <gpuvm:device address="0000:01:00.0" id="10de:2204" class="030000" role="card"/>
      <gpuvm:device address="0000:01:00.1" id="10de:1aef" class="040300" role="card"/>
      <gpuvm:port index="1" slot="16"/>
    </gpuvm:ownership>
  </metadata>
  <os>
    <type machine="q35">hvm</type>
  </os>
  <devices>
    <video/>
    <controller type="pci" index="1" model="pcie-root-port">
      <target chassis="1"/>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x10" function="0x0"/>
    </controller>
    <hostdev mode="subsystem" type="pci" managed="no">
      <source>
        <address domain="0x0000" bus="0x01" slot="0x00" function="0x0"/>
      </source>
      <address type="pci" domain="0x0000" bus="0x01" slot="0x00" function="0x0" multifunction="on"/>
    </hostdev>
    <hostdev mode="subsystem" type="pci" managed="no">
      <source>
        <address domain="0x0000" bus="0x01" slot="0x00" function="0x1"/>
      </source>
      <address type="pci" domain="0x0000" bus="0x01" slot="0x00" function="0x1"/>
    </hostdev>
  </devices>
</domain>
)");
    CHECK_FALSE(apply_edit(definition, make_attach_edit({"01:00"})));
    CHECK(apply_edit(definition, {.remove = {at("01:00.0"), at("01:00.1")}}));
    CHECK(definition.str() == domain_xml());
}

TEST_CASE("metadata of version 1 or 2 stays until it has to change, and removing the card restores the definition") {
    const Edit on_start{.add = make_attach_edit({"01:00"}).add, .guard = Guard{{"boot-display"}}};
    for (const auto& [version, edit] : {std::pair{"1", make_attach_edit({"01:00"})}, {"2", on_start}}) {
        CAPTURE(version);
        Definition definition(domain_xml());
        apply_edit(definition, edit);
        definition.root().child("metadata").children().at(0).set("version", version);
        CHECK_FALSE(apply_edit(definition, edit));

        Definition with_second_card = definition;
        CHECK(apply_edit(with_second_card, make_attach_edit({"81:00"})));
        CHECK(contains(with_second_card.str(), R"(version="3")"));

        CHECK(apply_edit(definition, {.remove = {at("01:00.0"), at("01:00.1")}}));
        CHECK(definition.str() == domain_xml());
    }
}

TEST_CASE("a new card avoids the guest slots and chassis numbers that are in use") {
    CHECK(slots_after_adding_gpu("<rng>" + address_xml(0, 16) + "</rng>", "pc-i440fx-7.2") ==
          Strings{"00:11.0", "00:11.1"});
    CHECK(slots_after_adding_gpu("<rng>" + address_xml(6, 0) + "</rng>") == Strings{"07:00.0", "07:00.1"});
    CHECK(
        slots_after_adding_gpu("</devices><q:commandline xmlns:q='http://libvirt.org/schemas/domain/qemu/1.0'>"
                               "<q:arg value='ivshmem,addr=10.0'/><q:arg value='{\"driver\":\"x\",\"addr\":\"0x11\"}'/>"
                               "</q:commandline><devices>",
                               "pc") == Strings{"00:12.0", "00:12.1"});

    Definition definition(
        domain_xml("<controller type='pci' index='1' model='pcie-root-port'><target chassis='2'/></controller>"));
    apply_edit(definition, make_attach_edit({"81:00"}));
    CHECK(contains(definition.str(), "<target chassis=\"255\"/>"));
}

TEST_CASE("hand-written hostdevs keep their place") {
    CHECK(slots_after_adding_gpu(hostdev_xml(1, 0, address_xml(4, 0))) == Strings{"04:00.0", "04:00.1"});
    CHECK(slots_after_adding_gpu(hostdev_xml(1, 1, address_xml(4, 0))) == Strings{"04:00.0", "05:00.0"});
    CHECK(slots_after_adding_gpu(hostdev_xml(1, 1) + hostdev_xml(1, 0)) == Strings{"01:00.1", "01:00.0"});
    CHECK(slots_after_adding_gpu(hostdev_xml(1, 1, "<address type='unassigned'/>")) == Strings{"none", "01:00.0"});
    CHECK(slots_after_adding_gpu(hostdev_xml(1, 0, address_xml(4, 0)) + "<rng>" + address_xml(4, 0, 1) + "</rng>") ==
          Strings{"04:00.0", "05:00.0"});
}

TEST_CASE("controller 0 is the root bus, whatever its model is") {
    const Definition definition(domain_xml("<controller type='pci' index='0' model='pcie-expander-bus'/>"));
    CHECK(read_buses(definition).at(0).kind == BusKind::other);
}

TEST_CASE("an empty <address/> is filled in") {
    CHECK(slots_after_adding_gpu(hostdev_xml(1, 0, "<address/>")) == Strings{"01:00.0", "01:00.1"});
}

TEST_CASE("metadata that is there twice, or names an impossible port, is refused") {
    const std::string start = "<ownership xmlns='urn:gpuvm:domain' version='1'>";
    for (const std::string& records :
         {fmt::format("{0}</ownership>{0}</ownership>", start), start + "<port index='256' slot='16'/></ownership>"}) {
        const Definition definition("<domain><metadata>" + records + "</metadata></domain>");
        CHECK(thrown_by([&] { return read_ownership(definition); }).code == codes::bad_xml);
    }
}

TEST_CASE("an empty port with a lower index than a used one is kept, reused, and removed later") {
    Definition definition(domain_xml());
    apply_edit(definition, make_attach_edit({"81:00", "82:00"}));
    apply_edit(definition, {.remove = {at("81:00")}});
    CHECK(read_ownership(definition).ports.size() == 2);
    apply_edit(definition, make_attach_edit({"c1:00"}));
    CHECK(guest_slots(definition) == Strings{"02:00.0", "01:00.0"});
    apply_edit(definition, {.remove = {at("82:00"), at("c1:00")}});
    CHECK(definition.str() == domain_xml());
}

TEST_CASE("a port stays if the user has put another function into its slot") {
    Definition definition(domain_xml());
    apply_edit(definition, make_attach_edit({"81:00"}));
    definition.devices().add("rng").add("address", {{"type", "pci"}, {"slot", "16"}, {"function", "1"}});
    apply_edit(definition, {.remove = {at("81:00")}});
    CHECK(contains(definition.str(), "pcie-root-port"));
    CHECK_FALSE(contains(definition.str(), "gpuvm"));
}

TEST_CASE("a card is refused on an unknown machine type, and on a full root bus") {
    CHECK(thrown_by([] { return slots_after_adding_gpu("", "microvm"); }).code == codes::machine_unsupported);
    std::string full_bus;
    for (int slot = 1; slot < 32; ++slot) {
        full_bus += "<rng>" + address_xml(0, slot) + "</rng>";
    }
    CHECK(thrown_by([&] { return slots_after_adding_gpu(full_bus); }).code == codes::no_free_slot);
}

TEST_CASE("a device that the domain has as an NVMe disk is not adopted") {
    CHECK(thrown_by([] {
              return slots_after_adding_gpu(
                  "<disk type='nvme'><source><address bus='1' function='1'/></source></disk>");
          }).code == codes::wrong_device);
}

TEST_CASE("a hostdev that libvirt drops from the definition is noticed") {
    Definition definition(domain_xml());
    const Edit edit = make_attach_edit({"01:00"});
    apply_edit(definition, edit);
    CHECK_FALSE(find_unapplied_change(definition, edit));
    definition.hostdevs().back().element.remove();
    CHECK(find_unapplied_change(definition, edit) ==
          "0000:01:00.1 is missing from the definition, or differs from what gpuvm wrote");
}

} // namespace gpuvm::test
