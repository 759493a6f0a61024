#include "gpuvm/plan/select/choice.hpp"

#include "gpuvm/plan/select/queue.hpp"
#include "support/servers.hpp"
#include "support/test.hpp"

namespace gpuvm::test {
namespace {

constexpr std::uint16_t p4 = 0x1bb3;
constexpr std::uint16_t a10 = 0x2236;
constexpr std::uint16_t a100 = 0x20b2;
constexpr std::uint16_t h100 = 0x2330;
constexpr std::uint16_t rtx_4090 = 0x2684;

/// Returns the buses of the chosen cards, such as "10 11", or else the code of the refusal.
std::string chosen(const World& world, const ChoiceRequest& request) {
    const Choice choice = choose(world, request);
    Strings buses;
    for (const PciAddress gpu : choice.gpus) {
        buses.push_back(gpu.str().substr(5, 2));
    }
    return choice.refusal ? std::string(choice.refusal->code.name) : join(buses, " ");
}

std::string chosen(const World& world, std::size_t count) {
    return chosen(world, {{count}});
}

World taken(World world, const Strings& buses, bool is_running = false) {
    for (const std::string& bus : buses) {
        world.claims->add({PciFunction{at(bus + ":00")}, "other", "other", is_running});
    }
    return world;
}

World with_models(std::vector<Slot> slots, const std::vector<std::uint16_t>& ids) {
    for (std::size_t place = 0; place < slots.size(); ++place) {
        slots[place].device_id = ids[place % ids.size()];
    }
    return World::with_no_records(server_with(slots));
}

World board(std::uint16_t gpu, std::uint16_t nvswitch, int gpus = 8) {
    World world = with_models(two_sockets(gpus), {gpu});
    for (std::uint8_t number = 0; number < 4; ++number) {
        const PciAddress address{0, 0x05, number};
        world.host.devices[address] = {{address, {0x10de, nvswitch}, {0x068000}}};
    }
    return world;
}

Lease waiter(std::uint64_t ticket, std::size_t count, const std::vector<PciAddress>& awaited) {
    return {.id = JobId::random(),
            .ticket = ticket,
            .count = count,
            .awaited = awaited,
            .request = request_text({{.count = count}}, "base", true),
            .alive = true};
}

} // namespace

TEST_CASE("each rule of the ranking counts only after those before it") {
    const World eight = World::with_no_records(server_with(two_sockets(8)));
    CHECK(chosen(eight, 2) == "10 11");
    SECTION("closest together, before least capable") {
        CHECK(chosen(taken(with_models(two_sockets(4), {p4, p4, a100, a100}), {"10"}), 2) == "12 13");
        CHECK(chosen(taken(eight, {"11"}), 4) == "14 15 16 17");
    }
    SECTION("least capable, before keeping PCIe switches free") {
        CHECK(chosen(taken(with_models(two_sockets(4), {a100, a100, p4, p4}), {"10"}), 1) == "12");
    }
    SECTION("keeping PCIe switches free, then keeping NUMA nodes free, before load") {
        CHECK(chosen(taken(eight, {"16"}, true), 1) == "17");
        CHECK(chosen(taken(eight, {"16", "17"}, true), 1) == "14");
    }
    SECTION("least load, before the address") {
        CHECK(chosen(taken(taken(eight, {"10"}, true), {"14"}), 1) == "15");
        CHECK(chosen(taken(eight, {"10", "14"}), 1) == "11");
    }
}

TEST_CASE("the cards that a domain has count, and new ones are near them") {
    const World world = taken(World::with_no_records(server_with(two_sockets(8))), {"15"});
    CHECK(chosen(world, {{2}, {at("15:00")}}) == "15 14");
    CHECK(chosen(world, {{1}, {at("15:00")}}) == "15");
}

TEST_CASE("cards are chosen by model, memory and features") {
    World world = with_models(two_sockets(4), {p4, a10, a100, rtx_4090});
    using protocol::Feature;
    CHECK(chosen(world, {{.model = "a10"}}) == "11");
    CHECK(chosen(world, {{.model = "NVIDIA A100"}}) == "12");
    CHECK(chosen(world, {{.model = "10DE:2684"}}) == "13");
    CHECK(chosen(world, {{.model = "A1"}}) == "too-few-gpus");
    CHECK(chosen(world, {{.memory = 24'000'000'000}}) == "11");
    CHECK(chosen(world, {{.memory = 81'000'000'000}}) == "too-few-gpus");
    CHECK(chosen(world, {{.features = {Feature::int8}}}) == "10");
    CHECK(chosen(world, {{.count = 4, .features = {Feature::tensor}}}) == "too-few-gpus");

    SECTION("a card's last verify overrides the table, unless the card was replaced") {
        const ChoiceRequest with_ecc{{.features = {Feature::ecc}}};
        CHECK(chosen(world, with_ecc) == "too-few-gpus");
        const protocol::CudaDevice measured{.address = {}, .name = "NVIDIA A10", .capability = {8, 6}, .ecc = true};
        (*world.measurements)[at("11:00")] = {.device = world.host.at(at("11:00")).identity(), .cuda = measured};
        CHECK(chosen(world, with_ecc) == "11");
        world.host.devices.at(at("11:00")).id.device = p4;
        CHECK(chosen(world, with_ecc) == "too-few-gpus");
    }
    SECTION("another vendor's card is chosen only from a pool") {
        world.host.devices.at(at("10:00")).id = {0x1002, 0x740f};
        CHECK(chosen(world, 4) == "too-few-gpus");
        CHECK(chosen(world, {{.count = 2, .pool = Pool{"ci", {at("10:00"), at("13:00"), at("77:00")}}}}) == "10 13");
    }
}

TEST_CASE("a failed choice says what was asked for, what the host has, and what helps") {
    World world = with_models(two_sockets(2), {a10});
    for (auto& [address, device] : world.host.devices) {
        device.model = "A10";
    }
    const auto refusal = [&](const ChoiceRequest& request) { return choose(world, request).refusal.value(); };
    CHECK(refusal({{.model = "A100"}}).summary() == "no A100 found; this host has 2 × A10");
    CHECK(refusal({{3}}).summary() == "found only 2 of the 3 suitable GPUs that are needed; this host has 2 × A10");
    CHECK(refusal({{3}}).fix.starts_with("pass --count 2 or less"));

    world = taken(world, {"10"});
    CHECK(refusal({{2}}).cause == "0000:10:00.0 (attached to domain 'other')");
    CHECK(contains(refusal({{2}}).fix, "add --wait"));
    CHECK(contains(refusal({.gpus = {2}, .waits = true}).fix, "a longer --wait"));
}

TEST_CASE("cards for p2p have one model and one NUMA node, and are not GeForce cards") {
    const ChoiceRequest pair{{.count = 2, .p2p = true}};
    CHECK(chosen(with_models(two_sockets(8), {a10, a100}), pair) == "10 12");
    CHECK(chosen(with_models(two_sockets(8), {rtx_4090}), pair) == "too-few-gpus");
    CHECK(chosen(taken(with_models(two_sockets(4), {a10}), {"10", "12"}), pair) == "none-free");
    CHECK(chosen(with_models(two_sockets(4), {a10}), {{.count = 3, .p2p = true}}) == "too-few-gpus");
}

TEST_CASE("a board gives only the sets that NVIDIA passes through") {
    const World hopper = board(h100, 0x22a3);
    CHECK(chosen(hopper, 1) == "10");
    CHECK(chosen(hopper, {{.count = 8, .p2p = true}}) == "10 11 12 13 14 15 16 17");
    CHECK(chosen(taken(hopper, {"13"}), 8) == "none-free");
    CHECK(chosen(hopper, 9) == "too-few-gpus");
    CHECK(choose(hopper, {{2}}).refusal.value().cause.ends_with(": 1, 8"));

    const World ampere = board(a100, 0x1af1, 16);
    CHECK(chosen(ampere, 4) == "10 11 12 13");
    CHECK(choose(ampere, {{3}}).refusal.value().cause.ends_with(": 1, 2, 4, 8, 16"));
    CHECK(choose(ampere, {{16}}).gpus.size() == 16);
    CHECK(chosen(taken(ampere, {"10", "1f"}), 8) == "none-free");
}

TEST_CASE("waiting helps against a holder, and not against a fault") {
    World world = World::with_no_records(server_with(two_sockets(2)));
    PciDevice& first = world.host.devices.at(at("10:00"));
    SECTION("a process") {
        first.usage->holders = {{4121, "qemu"}};
        CHECK(chosen(world, 2) == "none-free");
    }
    SECTION("a dead card") {
        first.condition->answers = false;
        CHECK(chosen(world, 2) == "too-few-gpus");
    }
    SECTION("quarantine") {
        (*world.quarantines)[first.address] = {first.identity()};
        CHECK(chosen(world, 2) == "too-few-gpus");
    }
    SECTION("a host driver, without root") {
        first.driver = "nvidia";
        world.is_root = false;
        CHECK(contains(choose(world, {{2}}).refusal.value().cause, "needs-root"));
    }
    CHECK(chosen(world, 1) == "11");
}

TEST_CASE("a card that failed its last verify is the last resort") {
    World world = World::with_no_records(server_with(two_sockets(4)));
    (*world.measurements)[at("10:00")] = {.device = world.host.at(at("10:00")).identity(),
                                          .failures = {{"memory", {}, "memory-corrupt"}}};
    CHECK(chosen(world, 1) == "11");
    CHECK(chosen(world, 2) == "12 13");
    CHECK(chosen(world, 4) == "10 11 12 13");
}

TEST_CASE("a waiting command has priority for the cards that it could use") {
    World world = with_models(two_sockets(4), {a100, a100, p4, p4});
    world.leases = Leases{{.id = JobId::random(), .ticket = 1, .functions = {at("10:00")}, .alive = true}};
    world.update_lease_claims();
    const ChoiceRequest large{{.count = 2, .model = "A100"}};
    const Choice refused = choose(world, large);
    REQUIRE(join(refused.awaited) == "0000:10:00.0, 0000:11:00.0");
    world.leases->push_back(waiter(2, 2, refused.awaited));

    CHECK(position_in_queue(world.leases->back(), *world.leases).blockers == Leases{world.leases->front()});
    CHECK(chosen(world, {{.model = "A100"}}) == "none-free");
    CHECK(chosen(world, {.gpus = {.model = "A100"}, .ticket = 1}) == "11");
    CHECK(chosen(world, 2) == "12 13");

    SECTION("it loses that priority when its process ends") {
        world.leases->back().alive = false;
        CHECK(chosen(world, {{.model = "A100"}}) == "11");
    }
    SECTION("it holds back no card while a domain has a card that it needs") {
        CHECK(choose(taken(world, {"11"}), large).awaited.empty());
    }
    SECTION("its turn comes when the job ends") {
        world.leases->erase(world.leases->begin());
        world.leases->push_back(waiter(3, 1, refused.awaited));
        CHECK(position_in_queue(world.leases->front(), *world.leases).blockers.empty());
        CHECK(position_in_queue(world.leases->back(), *world.leases).blockers == Leases{world.leases->front()});
    }
}

TEST_CASE("a waiter watches only the leases that keep it from its cards") {
    const std::vector<PciAddress> both{at("10:00"), at("11:00")};
    Leases leases{{.id = JobId::random(), .ticket = 1, .functions = {at("10:00")}, .alive = true},
                  waiter(2, 2, both),
                  waiter(3, 1, both),
                  waiter(4, 2, both),
                  waiter(5, 2, both)};
    const auto place_of = [&](std::size_t index) { return position_in_queue(leases.at(index), leases); };
    CHECK((place_of(1).blockers == Leases{leases[0]} && !place_of(1).follows));
    CHECK((place_of(2).blockers == Leases{leases[1]} && !place_of(2).follows));
    CHECK((place_of(3).blockers == Leases{leases[1]} && place_of(3).follows));
    CHECK((place_of(4).blockers == Leases{leases[3]} && place_of(4).follows));
    CHECK((place_of(4).ahead.size() == 4 && place_of(4).earlier_requests == 2));

    SECTION("it does not watch an earlier waiter whose process has ended") {
        leases[1].alive = false;
        CHECK((place_of(3).blockers == Leases{leases[2]} && !place_of(3).follows));
    }
    SECTION("it checks the host itself once the waiter before it awaits other cards") {
        leases[3].awaited.push_back(at("12:00"));
        CHECK_FALSE(place_of(4).follows);
    }
    SECTION("only the first waiter asks again for cards that a domain has") {
        leases = {waiter(1, 2, {}), waiter(2, 2, {})};
        CHECK((place_of(0).blockers.empty() && place_of(1).follows));
    }
}

TEST_CASE("requests that could get different answers have different texts") {
    const std::set<std::string> texts{request_text({}, "a", true),
                                      request_text({}, "b", true),
                                      request_text({}, "a", false),
                                      request_text({{.count = 2}}, "a", true),
                                      request_text({{.model = "A100"}}, "a", true),
                                      request_text({{.memory = 1}}, "a", true),
                                      request_text({{.features = {protocol::Feature::tensor}}}, "a", true),
                                      request_text({{.p2p = true}}, "a", true),
                                      request_text({{.pool = Pool{"ci", {at("10:00")}}}}, "a", true),
                                      request_text({{}, {at("10:00")}}, "a", true),
                                      request_text({{}, {}, {codes::quarantined}}, "a", true)};
    CHECK(texts.size() == 11);
}

} // namespace gpuvm::test
