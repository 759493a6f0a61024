// The state of a card, as `list`, `show` and `topology` print it.

#include "cli/output/card_state_text.hpp"
#include "engine/observe/model_names.hpp"
#include "support/test.hpp"

namespace gpuvm::test {
namespace {

/// A host with one GPU, at 0000:01:00.0, which nobody has.
struct OneCardHost {
    Card card{at("01:00"), {at("01:00")}};
    Inventory inventory{.world = World::with_no_records({}), .owners_known = true};

    explicit OneCardHost(std::uint16_t device_id = 0x2335) {
        inventory.world.host.devices[card.gpu] = PciDevice{{card.gpu, {0x10de, device_id}, PciClass{0x030200}}};
    }

    PciDevice& gpu() { return inventory.world.host.devices.at(card.gpu); }
    void add_claim(const std::string& domain, bool live) {
        inventory.world.claims->add({PciFunction{card.gpu}, domain, domain + "-uuid", live});
    }
    [[nodiscard]] std::string owner() const { return cli::owner_text(inventory, card); }
    [[nodiscard]] std::string health() const { return cli::health_text(inventory, card); }
    [[nodiscard]] std::string memory() const { return cli::memory_text(inventory, card); }
};

} // namespace

TEST_CASE("the owner column tells a card in the guest from one that waits for a restart") {
    OneCardHost host;
    CHECK(host.owner() == "-");
    SECTION("the card is added") {
        host.add_claim("vm", false);
        CHECK(host.owner() == "vm (shut off)");
        host.inventory.running_domains = {"vm-uuid"};
        CHECK(host.owner() == "vm (gets it at its next start)");
        host.add_claim("vm", true);
        CHECK(host.owner() == "vm (running)");
    }
    SECTION("the card is moved to another domain") {
        host.add_claim("new", false);
        host.add_claim("old", true);
        CHECK(host.owner() == "old (running, keeps it until shutdown), new (shut off)");
    }
}

TEST_CASE("a card that is reserved for a queued job is not free") {
    OneCardHost host;
    Lease& lease = host.inventory.world.leases->emplace_back(Lease{.id = JobId::random(), .awaited = {host.card.gpu}});
    CHECK(host.inventory.is_free(host.card)); // The job has been killed.
    lease.alive = true;
    CHECK_FALSE(host.inventory.is_free(host.card));
    CHECK(host.owner() == "reserved for " + lease.id.name());

    lease.functions = std::exchange(lease.awaited, {});
    host.inventory.world.update_lease_claims();
    CHECK(host.inventory.reserved_for(host.card) == nullptr);
    CHECK(host.owner() == lease.id.name() + " (running job)");
}

TEST_CASE("an idle card's link is shown at the highest speed that the card and its slot share") {
    OneCardHost host;
    CHECK(cli::link_text(host.gpu()) == "-");
    Link& link = host.gpu().link.emplace(Link{2.5, 16, 16, 16});
    CHECK(cli::link_text(host.gpu()) == "Gen4 x16");
    link.slot_speed_gt_s = 8;
    link.width = 4;
    CHECK(cli::link_text(host.gpu()) == "Gen3 x4");
}

TEST_CASE("a card's health is its quarantine, or else its last verdict") {
    OneCardHost host;
    CHECK(host.health() == "untested");
    Measurement& last = (*host.inventory.world.measurements)[host.card.gpu] = {host.gpu().identity()};
    CHECK(host.health() == "passed");
    last.failures.push_back({"memory"});
    CHECK(host.health() == "failed");
    (*host.inventory.world.quarantines)[host.card.gpu] = {host.gpu().identity()};
    CHECK(host.health() == "quarantined");
}

TEST_CASE("a card's memory is that of its label, or else what verify found") {
    CHECK(OneCardHost().memory() == "141 GB");
    OneCardHost unknown(0x3f00);
    CHECK(unknown.memory() == "-");
    Measurement& last = (*unknown.inventory.world.measurements)[unknown.card.gpu] = {unknown.gpu().identity()};
    last.cuda = {.address = unknown.card.gpu, .name = "new", .memory_bytes = std::int64_t{48} << 30U};
    CHECK(unknown.memory() == "48 GiB");
}

TEST_CASE("gpuvm's table names only a card that pci.ids lacks") {
    OneCardHost host;
    name_unknown_models(host.inventory.world.host);
    CHECK(host.gpu().model == "H200");
    host.gpu().model = "H200 SXM 141GB";
    name_unknown_models(host.inventory.world.host);
    CHECK(host.gpu().model == "H200 SXM 141GB");
}

} // namespace gpuvm::test
