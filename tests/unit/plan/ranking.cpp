#include "support/seeded_random.hpp"
#include "support/servers.hpp"

namespace gpuvm::test {

TEST_CASE("the search finds what trying every set finds") {
    SeededRandom random;
    CAPTURE(random.seed());
    for (int round = 0; round < 300; ++round) {
        std::vector<Slot> slots = two_sockets(10);
        for (Slot& slot : slots) {
            slot =
                round % 3 == 0 ? slot : Slot{random.between(0, round % 3), random.between(0, 1), random.between(0, 2)};
        }
        const Host host = server_with(slots);
        Occupancy occupancy;
        Candidates candidates;
        for (const auto& [address, device] : host.devices) {
            if (candidates.empty() || !random.one_in(4)) {
                candidates[address] = round % 2 * random.between(0, 2);
                continue;
            }
            occupancy.taken.insert(address);
            if (random.one_in(4)) {
                occupancy.kept.push_back(address);
            } else if (random.one_in(2)) {
                occupancy.running.insert(address);
            }
        }
        const auto count = random.between<std::size_t>(1, candidates.size());
        const RankedSet found = best_gpu_set(host, occupancy, candidates, count);
        const RankedSet expected = best_of_every_set(host, occupancy, candidates, count);
        CAPTURE(round);
        REQUIRE(join(found.gpus) == join(expected.gpus));
        REQUIRE((found.score == expected.score));
    }
}

TEST_CASE("the search ends on a host with more sets than could ever be tried") {
    const Host host = server_with(two_sockets(48));
    Candidates candidates;
    for (const auto& [address, device] : host.devices) {
        candidates[address] = 0;
    }
    const RankedSet found = best_gpu_set(host, {}, candidates, 24);
    CHECK(found.gpus.back() == at("27:00"));
    CHECK(found.score.farthest == Distance::node);
}

} // namespace gpuvm::test
