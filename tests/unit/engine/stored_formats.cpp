// Every file in tests/stored must stay readable, because users may have such files. Never change one of them: a new
// format gets a new folder.

#include "cli/options/config.hpp"
#include "engine/store/state.hpp"
#include "gpuvm/base/json.hpp"
#include "gpuvm/domain/edit/share.hpp"
#include "gpuvm/engine/store/card_records.hpp"
#include "gpuvm/engine/store/leases.hpp"
#include "gpuvm/engine/uuids.hpp"
#include "gpuvm/guest/saved_login.hpp"
#include "gpuvm/verify/baseline.hpp"
#include "support/planning.hpp"

namespace gpuvm::test {
namespace {

constexpr const char* uuid = "11111111-2222-3333-4444-555555555555";

Path fixtures() {
    return GPUVM_SOURCE_FOLDER "/tests/stored";
}

Path first_version() {
    return fixtures() / "version-1";
}

} // namespace

TEST_CASE("a state file of version 1 is read and written") {
    const Bindings bindings = load_bindings(first_version());
    CHECK(bindings ==
          Bindings{{at("01:00"), {{at("01:00"), {0x10de, 0x2204}, {0x030000}}, {}, false, true, false}},
                   {at("81:00"), {{at("81:00"), {0x10de, 0x1bb3}, {0x030200}}, "nvidia", true, false, true}}});
    const TempFolder tree;
    store_bindings(tree.root() / "new/folder", bindings);
    CHECK(load_bindings(tree.root() / "new/folder") == bindings);
}

TEST_CASE("a lease of version 1 is read") {
    const Time since(std::chrono::seconds(1750000000));
    CHECK(load_leases(fixtures() / "jobs-1") == Leases{{JobId::parse("11111111-2222-4333-8444-555555555555").value(),
                                                        7,
                                                        "ubuntu-cuda",
                                                        "qemu:///system",
                                                        "ci",
                                                        4121,
                                                        since,
                                                        1,
                                                        {},
                                                        {at("01:00.0"), at("01:00.1")},
                                                        "default",
                                                        since + std::chrono::hours(1)}});
}

TEST_CASE("a lease of version 1 may list only its own job's volumes") {
    const Lease lease = load_leases(fixtures() / "jobs-1-volumes").at(0);
    CHECK(lease.volumes == std::vector<std::string>{"gpuvm-job-11111111-2222-vda.qcow2"});
    CHECK(lease.request == "count 1");

    const TempFolder tree;
    std::string text = read_file(fixtures() / "jobs-1-volumes" / ("lease-" + lease.id.uuid() + ".json")).value();
    tree.write("lease-forged.json", text.replace(text.find(lease.id.name()), lease.id.name().size(), "production"));
    CHECK_THROWS_AS(load_leases(tree.root()), Error);
}

TEST_CASE("a card's quarantine and its last verify are read and written in version 1") {
    const PciIdentity card{at("81:00"), {0x10de, 0x1bb3}, {0x030200}};
    const Time since(std::chrono::seconds(1750000000));
    const Quarantine quarantine{card, since, "bad memory", "memory-corrupt", "gpuvm-job-1", {{"check", "memory"}}};
    const Measurement measurement{card,
                                  since,
                                  {},
                                  protocol::CudaDevice{.address = card.address,
                                                       .name = "Tesla P4",
                                                       .capability = {6, 1},
                                                       .memory_bytes = 7975862272,
                                                       .concurrent_kernels = true,
                                                       .managed_memory = true,
                                                       .ecc = true},
                                  true,
                                  {{"vector-add.bandwidth_gb_s", 150.5}}};
    const TempFolder tree;
    store_quarantine(tree.root(), quarantine);
    store_measurement(tree.root(), measurement);
    for (const Path& folder : {fixtures() / "jobs-1", tree.root()}) {
        CHECK(load_quarantines(folder) == Quarantines{{card.address, quarantine}});
        CHECK(load_measurements(folder) == Measurements{{card.address, measurement}});
    }
}

TEST_CASE("a failed verify of version 1 is read, whether or not it names its checks") {
    const Measurements measurements = load_measurements(fixtures() / "jobs-1-failures");
    CHECK(measurements.at(at("81:00")).failures == std::vector<FailedCheck>{{}});
    const Measurement& named = measurements.at(at("82:00"));
    CHECK(named.failures == std::vector<FailedCheck>{{"p2p", at("81:00"), "p2p-corrupt", false}});
    CHECK(named.settings == protocol::Settings{{"ecc_mode", "on"}});
    CHECK(named.uuid == "GPU-a0");
    CHECK(named.lanes_under_load == 16);
    const TempFolder tree;
    for (const auto& [address, measurement] : measurements) {
        store_measurement(tree.root(), measurement);
    }
    CHECK(load_measurements(tree.root()) == measurements);
}

TEST_CASE("a saved login of version 1 is read and written") {
    const SavedLogin saved = load_saved_login(first_version(), uuid);
    CHECK(saved == SavedLogin{{"10.0.0.5", "ci", 2222, "/home/ci/key", "gate"}, "gpuvm-guest ssh-ed25519 AAAA\n"});
    const TempFolder tree;
    store_saved_login(tree.root(), uuid, saved);
    CHECK(load_saved_login(tree.root(), uuid) == saved);
}

TEST_CASE("domain metadata of version 1 is read") {
    const Ownership ownership = read_ownership(Definition(read_file(first_version() / "domain.xml").value()));
    CHECK(ownership == Ownership{{{at("c1:00"), {{at("c1:00"), {0x10de, 0x1eb8}, {0x030200}}, Role::card}},
                                  {at("c2:00"), {{at("c2:00"), {0x8086, 0x1533}, {0x020000}}, Role::companion}}},
                                 {{1, {{.slot = 16}}}, {2, {{.slot = 17}}}}});
}

TEST_CASE("a report without a list of devices is read as a baseline") {
    const std::vector<Baseline::Row> rows = read_baseline(first_version() / "report.json").rows;
    REQUIRE(rows.size() == 4);
    CHECK(rows[1].cards.at(0) ==
          Baseline::Card{"CPU stand-in (not a GPU)", "GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1"});
    CHECK(rows[1].rates == std::map<std::string, double>{{"bandwidth_gb_s", 9}});
    CHECK(rows[2].check == protocol::Check::p2p);
    CHECK(rows[2].cards.size() == 2);
}

TEST_CASE("a report with a list of devices is read as a baseline") {
    const std::vector<Baseline::Row> rows = read_baseline(fixtures() / "report-1-devices/report.json").rows;
    REQUIRE(rows.size() == 7);
    CHECK(rows[2].loopback);
    CHECK(rows[3].rates.size() == 3);
    CHECK(rows[5].route == "peer");
    CHECK(rows[5].cards.size() == 2);
}

TEST_CASE("a host dump of version 1 is read and written") {
    const Host host = read_host_dump(first_version() / "host.json");
    CHECK(host.at(at("81:00")) ==
          PciDevice{{at("81:00"), {0x10de, 0x1bb3}, {0x030200}},
                    true,
                    false,
                    "nvidia",
                    42,
                    "Tesla P4",
                    1,
                    Link{2.5, 8, 8, 16},
                    {{1, 268435456, true, true, true}},
                    Usage{{{{812, "Xorg", "gdm.service"}}}, {"a use"}, "primary", true, Persistence::on},
                    Condition{},
                    std::vector<PciAddress>()});
    CHECK(parse_host_dump(dump_host(host).dump(), "dump") == host);
}

TEST_CASE("a host dump of version 1 keeps the facts that doctor checks") {
    const Host host = read_host_dump(fixtures() / "host-1-checked/host.json");
    CHECK(host.at(at("81:00")).condition ==
          Condition{true, false, true, Strings{"0x1000-0x1fff"}, 2, {"a uuid"}, true});
    CHECK(host.platform == Platform{"GenuineIntel", false, true, Memory{1024, 2097152, {{2097152, {8}}}},
                                    Strings{"/etc/libvirt/hooks/qemu:3"}});
    CHECK(parse_host_dump(dump_host(host).dump(), "dump") == host);
}

TEST_CASE("domain metadata of version 2 is read") {
    Definition definition(read_file(fixtures() / "metadata-2/domain.xml").value());
    Ownership ownership = read_ownership(definition);
    CHECK(ownership.devices.at(at("c1:00")).guard == Guard{{"boot-display", "memory-short"}});
    ownership.devices.at(at("c1:00")).guard.reset();
    write_ownership(definition, ownership);
    CHECK(contains(definition.str(), "version=\"3\""));
}

TEST_CASE("domain metadata of version 3 is read") {
    const Ownership ownership = read_ownership(Definition(read_file(fixtures() / "metadata-3/domain.xml").value()));
    CHECK(ownership.devices.at(at("05:00")) ==
          OwnedDevice{{at("05:00"), {0x10de, 0x22a3}, {0x068000}}, Role::fabric, {}, true});
    CHECK(ownership.ports.at(1) == OwnedPort{at("00:10"), BusKind::expander});
    CHECK(ownership.ports.at(2) == OwnedPort{at("01:03.2"), BusKind::root_port, true});
    CHECK(ownership.layout_options == LayoutOptions{.numa = true, .hide_kvm = true});
    CHECK(ownership.domain_settings.settings ==
          std::vector<AppliedSetting>{
              {{"cpu/maxphysaddr", {{"bits", "42"}, {"limit", {}}}}, AttributeValues{{"bits", "41"}, {"limit", {}}}},
              {{"cpu/feature[name=pdpe1gb]", {{"policy", "require"}}}}});
    CHECK(
        ownership.domain_settings.arguments ==
        std::vector<Argument>{{"-fw_cfg", "opt/ovmf/X-PciMmio64Mb,string=524288", "opt/ovmf/X-PciMmio64Mb,string=1"}});
}

TEST_CASE("domain metadata of version 4 is read") {
    const Ownership ownership = read_ownership(Definition(read_file(fixtures() / "metadata-4/domain.xml").value()));
    CHECK(ownership.domain_settings.settings ==
          std::vector<AppliedSetting>{
              {{"devices/iommu/driver", {{"caching_mode", "on"}}}, AttributeValues{{"caching_mode", "off"}}},
              {{"devices/hostdev[source=0009:01:00.0]/acpi", {{"nodeset", "1-8"}}}}});
}

TEST_CASE("domain metadata of version 5 is read, and a share is written in that version") {
    Definition definition(read_file(fixtures() / "metadata-5/domain.xml").value());
    Ownership ownership = read_ownership(definition);
    CHECK(ownership.share == DomainShare{{at("81:00")}, 8589934592, 2147483648});
    CHECK(has_share_device(definition, ownership.share.value()));
    CHECK(ownership.share_settings.settings ==
          std::vector<AppliedSetting>{{{"maxMemory", {{"slots", "1"}, {"unit", "KiB"}, {"#text", "6291456"}}}}});
    ownership.share->memory_bytes /= 2;
    write_ownership(definition, ownership);
    CHECK(read_ownership(definition) == ownership);
    CHECK(contains(definition.str(), "version=\"5\""));
}

TEST_CASE("the journal of a share is read, and is written as version 3") {
    const Journal journal = load_journal(fixtures() / "journal-3").value();
    CHECK(journal.target.value().edit == Edit{.share = ShareEdit{DomainShare{{at("81:00")}, 8589934592, 2147483648}}});
    const TempFolder tree;
    store_journal(tree.root(), journal);
    CHECK(parse_json_object(read_file(tree.root() / "journal.json").value()) ==
          parse_json_object(read_file(fixtures() / "journal-3/journal.json").value()));
}

TEST_CASE("a share's record of version 1 is read") {
    CHECK(sharing::load_share(fixtures() / "share-1", uuid) ==
          sharing::ShareRecord{uuid, "dev1", {at("81:00")}, 8589934592, 2147483648});
}

TEST_CASE("a host dump of version 1 keeps the host's bridges and NUMA nodes") {
    const Host host = read_host_dump(fixtures() / "host-1-layout/host.json");
    const PciDevice& gpu = host.at(at("81:00"));
    CHECK(gpu.bridges == std::vector{at("80:01")});
    CHECK(gpu.iommu_bits == 39U);
    CHECK(gpu.condition->capabilities == std::vector{0x60, 0xc8});
    CHECK(host.platform ==
          Platform{.address_bits = 46, .gigabyte_pages = true, .nodes = {{1, {{{0, 2}, {1, 3}}, 1024}}}});
    CHECK(parse_host_dump(dump_host(host).dump(), "dump") == host);
}

TEST_CASE("a journal of version 1 is read and written") {
    const PciIdentity gpu{at("81:00"), {0x10de, 0x1bb3}, {0x030200}};
    const Journal journal = load_journal(fixtures() / "journal-1").value();
    CHECK(journal.target == Journal::Target{"qemu:///system", uuid, {.add = {{{gpu}, Role::card}}}});
    CHECK(journal.steps == std::vector<JournalStep>{{"bind", gpu.address, "move it"},
                                                    {"write-boot-rule", gpu.address, "keep it"},
                                                    {"define", {}, "add it"}});
    CHECK(journal.before.empty());
    CHECK(journal.after == Bindings{{gpu.address, {gpu, "nvidia"}}});
    const TempFolder tree;
    store_journal(tree.root(), journal);
    CHECK(parse_json_object(read_file(tree.root() / "journal.json").value()) ==
          parse_json_object(read_file(fixtures() / "journal-1/journal.json").value()));
}

TEST_CASE("the journal of a move is read, and is written as version 2") {
    const Journal journal = load_journal(fixtures() / "journal-2").value();
    CHECK(journal.source ==
          Journal::Target{"qemu:///system", "66666666-7777-8888-9999-000000000000", {.remove = {at("81:00")}}});
    const TempFolder tree;
    store_journal(tree.root(), journal);
    CHECK(parse_json_object(read_file(tree.root() / "journal.json").value()) ==
          parse_json_object(read_file(fixtures() / "journal-2/journal.json").value()));
}

TEST_CASE("the record of a card's UUID is read") {
    const PciIdentity gpu{at("81:00"), {0x10de, 0x1bb3}, {0x030200}};
    CHECK(load_uuid_records(fixtures() / "uuid-1") ==
          UuidRecords{{gpu.address, {gpu, "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6"}}});
}

TEST_CASE("a configuration of version 1 is read") {
    const cli::Config config = cli::load_config(first_version() / "config.json");
    CHECK(config.state_dir == "/srv/gpuvm");
    CHECK(config.boot_timeout == std::chrono::minutes(10));
    CHECK(config.check_timeout == std::chrono::seconds(45));
    CHECK(config.login == Login{{}, "ci", 2222, "~/key", "gate"});
}

TEST_CASE("a binding and a domain's metadata with a PCI path are read") {
    const PciIdentity disk{at("83:00"), {0x144d, 0xa808}, {0x010802}, PciPath::parse("0000:80:01.1/00.0/08.0/00.0")};
    const Definition definition(read_file(fixtures() / "paths-1/domain.xml").value());
    CHECK(load_bindings(fixtures() / "paths-1").at(disk.address).device == disk);
    CHECK(read_ownership(definition).devices.at(disk.address).identity == disk);
}

TEST_CASE("the sample configuration shows the defaults") {
    const cli::Config sample = cli::load_config(GPUVM_SOURCE_FOLDER "/configs/config.json");
    const cli::Config defaults;
    CHECK(std::tie(sample.state_dir, sample.boot_timeout, sample.check_timeout, sample.login) ==
          std::tie(defaults.state_dir, defaults.boot_timeout, defaults.check_timeout, defaults.login));
}

TEST_CASE("the error for a bad configuration names the key or the line") {
    const auto config_finding = [](const char* text) {
        return thrown_by([&] { return cli::parse_config(text, "file"); });
    };
    CHECK(config_finding(R"({"ssh": {"usr": "ci"}})").fix == "did you mean 'user'?");
    CHECK(contains(config_finding(R"({"boot_timeout": "soon"})").cause, "boot_timeout"));
    CHECK(contains(config_finding(R"({"state_dir": "here"})").cause, "absolute"));
    CHECK(contains(config_finding(R"({"ssh": {"port": 70000}})").cause, "port"));
    CHECK(contains(config_finding("{\n\"ssh\": }").cause, "line 2"));
}

TEST_CASE("a file of a newer version is refused with format-newer") {
    const TempFolder tree;
    tree.write("state.json", R"({"version": 2})");
    tree.write(std::string("guest-") + uuid + ".json", R"({"version": 2})");
    const Definition definition(
        "<domain><metadata><ownership xmlns='urn:gpuvm:domain' version='6'/></metadata></domain>");
    CHECK(codes_of({thrown_by([&] { return load_bindings(tree.root()); }),
                    thrown_by([&] { return load_saved_login(tree.root(), uuid); }),
                    thrown_by([&] { return read_ownership(definition); }),
                    thrown_by([] { return parse_host_dump(R"({"schema": 2})", "dump"); }), thrown_by([] {
                        return cli::parse_config(R"({"version": 2, "new": 1})", "file");
                    })}) == Strings(5, "format-newer"));
}

} // namespace gpuvm::test
