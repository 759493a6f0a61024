#include "gpuvm/plan/select/share_choice.hpp"

#include "support/sharing_host.hpp"
#include "support/test.hpp"

#include <algorithm>

namespace gpuvm::test {
namespace {

using SharingCards = std::vector<ShareCandidate>;

const ShareNeeds compute_share{4 * one_gib};
constexpr const char* fp32_rate = "compute.fp32_gflops";

/// Returns an idle card of which 24 GiB can be shared. Its estimates are 19,200 GFLOP/s and 460 GB/s.
ShareCandidate idle_card(const char* address, const char* name = "NVIDIA A10") {
    return {.card = {.address = at(address),
                     .name = name,
                     .capability_major = 8,
                     .capability_minor = 6,
                     .usable_bytes = 25 * one_gib,
                     .free_bytes = 25 * one_gib,
                     .compute_load = 0,
                     .memory_load = 0,
                     .cores = 10000,
                     .highest_sm_mhz = 1000,
                     .highest_memory_mhz = 5000,
                     .memory_bus_bits = 400}};
}

SharingCards idle_twins() {
    return {idle_card("01:00.0"), idle_card("02:00.0")};
}

SharingCards two_models() {
    return {idle_card("01:00.0"), idle_card("02:00.0", "NVIDIA A40")};
}

/// Returns the bus of the chosen card, or else the code of the refusal. It checks that the order does not matter.
std::string share_goes_to(SharingCards cards, const ShareNeeds& needs = compute_share) {
    const ShareChoice choice = choose_for_share(cards, needs);
    std::reverse(cards.begin(), cards.end());
    const ShareChoice again = choose_for_share(cards, needs);
    CHECK(again.reasons() == choice.reasons());
    CHECK(again.refusal == choice.refusal);
    CHECK(choice.ratings.size() == cards.size());
    REQUIRE(choice.gpus.empty() == choice.refusal.has_value());
    return choice.refusal ? std::string(choice.refusal->code.name) : choice.gpus.front().str().substr(5, 2);
}

} // namespace

TEST_CASE("a share of several cards takes the best ones, and waits only if that can give it enough") {
    SharingCards cards{idle_card("01:00.0"), idle_card("02:00.0"), idle_card("03:00.0")};
    cards[0].card.compute_load = 0.5;
    ShareNeeds needs = compute_share;
    needs.count = 2;
    CHECK(choose_for_share(cards, needs).gpus == std::vector{at("02:00"), at("03:00")});
    cards[1].shared_bytes = 24 * one_gib;
    cards[2].obstacle = "in quarantine";
    CHECK(choose_for_share(cards, needs).refusal.value().code == codes::gpu_full);
    needs.count = 3;
    CHECK(choose_for_share(cards, needs).refusal.value().code == codes::not_shareable);
}

TEST_CASE("each factor alone moves a share from the first of two twins to the second") {
    SharingCards cards = idle_twins();
    ShareNeeds needs = compute_share;
    REQUIRE(share_goes_to(cards) == "01");
    SECTION("load") {
        cards[0].card.compute_load = 0.3;
    }
    SECTION("an idle share") {
        cards[0].shares = 1;
    }
    SECTION("less room, because of a host's program") {
        cards[0].card.free_bytes -= 2 * one_gib;
    }
    SECTION("a lower measured rate") {
        cards[0].measurement = Measurement{.device = {}, .rates = {{fp32_rate, 15000}}};
        cards[1].measurement = Measurement{.device = {}, .rates = {{fp32_rate, 19000}}};
    }
    SECTION("fewer cores") {
        cards[0].card.cores = 8000;
    }
    SECTION("a lower clock") {
        cards[0].card.highest_sm_mhz = 800;
    }
    SECTION("a failed verify") {
        cards[0].measurement = Measurement{.device = {}, .failures = {{"memory"}}};
        cards[1].card.compute_load = 1;
        CHECK(share_goes_to({cards[0]}) == "01");
    }
    SECTION("an obstacle") {
        cards[0].obstacle = "in quarantine";
    }
    SECTION("a missing feature") {
        cards[0].card.capability_major = 7;
        REQUIRE(share_goes_to(cards) == "01");
        needs.features = {protocol::Feature::tensor_bf16};
    }
    SECTION("ECC, which only a verify shows") {
        cards[1].measurement =
            Measurement{.device = {}, .cuda = protocol::CudaDevice{.address = {}, .name = "", .ecc = true}};
        needs.features = {protocol::Feature::ecc};
    }
    SECTION("the load on memory, for a task that is bound by it") {
        cards[0].card.memory_load = 0.5;
        REQUIRE(share_goes_to(cards) == "01");
        needs.task = ShareTask::memory;
    }
    SECTION("kernels that take turns with a task that is bound by memory") {
        cards[0].card.compute_load = 0.5;
        needs.task = ShareTask::memory;
    }
    CHECK(share_goes_to(cards, needs) == "02");
}

TEST_CASE("the task of a share decides between fast arithmetic and fast memory") {
    SharingCards cards = two_models();
    SECTION("by estimates") {
        cards[0].card.cores = 20000;
        cards[1].card.memory_bus_bits = 800;
    }
    SECTION("by measurements") {
        cards[0].measurement =
            Measurement{.device = {}, .rates = {{fp32_rate, 30000}, {"vector-add.bandwidth_gb_s", 500}}};
        cards[1].measurement = Measurement{.device = {}, .rates = {{fp32_rate, 20000}, {"memory.bandwidth_gb_s", 900}}};
    }
    CHECK(share_goes_to(cards, {one_gib, ShareTask::compute}) == "01");
    CHECK(share_goes_to(cards, {one_gib, ShareTask::memory}) == "02");
}

TEST_CASE("a card's load is weighed against its capacity") {
    SharingCards cards = two_models();
    cards[1].card.cores = 40000;
    cards[1].card.compute_load = 0.5;
    CHECK(share_goes_to(cards) == "02");
    cards[1].card.compute_load = 0.8;
    CHECK(share_goes_to(cards) == "01");
    cards[0].card.compute_load = cards[1].card.compute_load = 1;
    CHECK(share_goes_to(cards) == "02");
}

TEST_CASE("shares in a row spread over idle cards in proportion to their capacity") {
    const auto place = [](SharingCards cards, int count) {
        Strings buses;
        for (int index = 0; index < count; ++index) {
            buses.push_back(share_goes_to(cards));
            ShareCandidate& card = cards[buses.back() == "01" ? 0 : 1];
            ++card.shares;
            card.shared_bytes += compute_share.memory_bytes;
        }
        return join(buses, " ");
    };
    CHECK(place(idle_twins(), 13) == "01 02 01 02 01 02 01 02 01 02 01 02 gpu-full");
    SharingCards unequal = two_models();
    unequal[1].card.cores = 20000;
    CHECK(place(unequal, 6) == "02 01 02 02 01 02");
}

TEST_CASE("noise in the readings does not decide between twins") {
    SharingCards cards = idle_twins();
    cards[0].card.compute_load = 0.01;
    cards[0].measurement = Measurement{.device = {}, .rates = {{fp32_rate, 19000}}};
    cards[1].measurement = Measurement{.device = {}, .rates = {{fp32_rate, 19300}}};
    cards[0].card.free_bytes -= 5 << 20;
    cards[1].card.free_bytes -= 2 << 20;
    CHECK(share_goes_to(cards) == "01");
}

TEST_CASE("an estimate of a card's capacity is close to what verify measures") {
    // These are an H200's figures, and the rates of docs/reference/figures.md.
    ShareCandidate h200 = idle_card("01:00.0");
    h200.card.cores = 16896;
    h200.card.highest_sm_mhz = 1980;
    h200.card.highest_memory_mhz = 3201;
    h200.card.memory_bus_bits = 6016;
    for (const auto& [task, measured] : {std::pair(ShareTask::compute, 64400), std::pair(ShareTask::memory, 4384)}) {
        const CardCapacity capacity = choose_for_share({h200}, {one_gib, task}).ratings.front().capacity.value();
        CHECK(capacity.source == CardCapacity::Source::estimated);
        CHECK(std::abs(capacity.rate / measured - 1) < 0.02);
    }
}

TEST_CASE("a card that was never measured does not outrank its measured twin") {
    SharingCards cards = idle_twins();
    cards[0].measurement = Measurement{.device = {}, .rates = {{fp32_rate, 12000}}};
    CHECK(share_goes_to(cards) == "01");
    CHECK(choose_for_share(cards, compute_share).ratings[1].capacity->source == CardCapacity::Source::same_model);
    cards[1].card.name = "NVIDIA A40";
    CHECK(share_goes_to(cards) == "02");
}

TEST_CASE("the rates of a MIG instance are not those of its card") {
    ShareCandidate card = idle_card("01:00.0");
    card.measurement = Measurement{.device = {},
                                   .cuda = protocol::CudaDevice{.address = {}, .name = "", .uuid = "MIG-1"},
                                   .rates = {{fp32_rate, 2000}}};
    CHECK(choose_for_share({card}, compute_share).ratings[0].capacity->source == CardCapacity::Source::estimated);
}

TEST_CASE("a card of unknown capacity counts as the slowest card") {
    SharingCards cards = idle_twins();
    cards[0].card.cores.reset();
    cards[0].card.compute_load.reset();
    cards[1].card.cores = 40000;
    cards.push_back(idle_card("03:00.0"));
    CHECK(share_goes_to(cards) == "02");
    cards[1].shares = 7;
    cards[2].shares = 1;
    CHECK(share_goes_to(cards) == "01");
    CHECK(contains(choose_for_share(cards, compute_share).reasons()[0], "capacity unknown, load unknown"));
}

TEST_CASE("a card's room counts each share's limit, and the memory of the host's programs") {
    ShareCandidate card = idle_card("01:00.0");
    card.shared_bytes = 10 * one_gib;
    card.used_by_shares = 3 * one_gib;
    card.card.free_bytes = 17 * one_gib;
    CHECK(card.host_bytes() == 5 * one_gib);
    CHECK(share_goes_to({card}, {9 * one_gib}) == "01");
    CHECK(share_goes_to({card}, {9 * one_gib + 1}) == "gpu-full");
    const Finding refusal = choose_for_share({card}, {12 * one_gib}).refusal.value();
    CHECK(refusal.message == "0000:01:00.0 has no room for a share of 12 GiB");
    CHECK(refusal.cause == "only 9 GiB of 24 GiB is left, since shares have 10 GiB and the host's programs hold 5 GiB");
    CHECK(refusal.fix.starts_with("--memory 9216MiB fits on 0000:01:00.0; "));
    card.shared_bytes = 30 * one_gib;
    CHECK(card.room_bytes() == 0);
    CHECK(!contains(choose_for_share({card}, compute_share).refusal->fix, "--memory"));
}

TEST_CASE("the refusal of a share is that of the card which comes nearest") {
    SharingCards cards = idle_twins();
    CHECK(share_goes_to({}) == "not-shareable");
    CHECK(share_goes_to(cards, {one_gib, ShareTask::compute, {protocol::Feature::unified_memory}}) == "too-few-gpus");
    cards[0].obstacle = "the card has MIG on";
    CHECK(share_goes_to({cards[0]}) == "not-shareable");
    CHECK(share_goes_to(cards, {25 * one_gib}) == "share-too-large");
    CHECK(choose_for_share(cards, {25 * one_gib}).refusal->fix.starts_with("--memory 24576MiB fits on 0000:02:00.0"));
    cards[0].is_taken = true;
    CHECK(share_goes_to(cards, {25 * one_gib}) == "share-too-large");
    cards[0].card = {.address = at("01:00.0")};
    CHECK(share_goes_to(cards, {25 * one_gib}) == "none-free");
    cards[1].shared_bytes = 22 * one_gib;
    CHECK(share_goes_to(cards) == "gpu-full");
}

TEST_CASE("the choice for a share explains each candidate") {
    SharingCards cards{idle_card("01:00.0"), idle_card("02:00.0"), idle_card("03:00.0"), idle_card("04:00.0")};
    cards[0].obstacle = "in quarantine";
    cards[1].card.compute_load = 0.5;
    cards[1].shares = 1;
    cards[1].shared_bytes = 8 * one_gib;
    cards[2].measurement = Measurement{.device = {}, .rates = {{fp32_rate, 20000}}};
    CHECK(choose_for_share(cards, compute_share).reasons() ==
          Strings{"0000:03:00.0 is chosen for a compute-bound task: expect 20000 GFLOP/s of 20000 GFLOP/s (measured), "
                  "load 0%, 0 shares, 24 GiB left",
                  "0000:04:00.0 is outranked: it is as good, but has a higher address; expect 20000 GFLOP/s of 20000 "
                  "GFLOP/s (measured on a card of its model), load 0%, 0 shares, 24 GiB left",
                  "0000:02:00.0 is outranked: a share would be slower there; expect 5000 GFLOP/s of 20000 GFLOP/s "
                  "(measured on a card of its model), load 50%, 1 share, 16 GiB left",
                  "0000:01:00.0 is excluded: in quarantine"});
}

} // namespace gpuvm::test
