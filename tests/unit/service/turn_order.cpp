#include "service/turn_order.hpp"

#include "support/test.hpp"

namespace gpuvm::test {
namespace {

using service::TurnOrder;

/// A guest's program. Its times are in steps of the TurnOrder, which are half a millisecond.
struct Load {
    std::optional<unsigned> percent;
    int kernel_steps = 1;
    /// How many kernels it keeps unfinished.
    int queue = 2;
    /// How long it does nothing after its queue has become empty.
    int rest_steps = 0;
    /// Its kernels are too short to be seen.
    bool is_tiny = false;

    int queued_steps = 0;
    int resting_steps = 0;
    int run_steps = 0;
    int held_steps = 0;
};

constexpr int second = 2000;

/// A card whose driver gives each busy guest a slice of 2 ms in turn.
struct SlicedCard {
    std::vector<Load> loads;
    TurnOrder order = {};
    Clock::time_point now = Clock::time_point() + std::chrono::hours(1);
    std::set<TurnOrder::GuestId> held = {};
    std::size_t running = 0;
    int slice_steps = 0;

    void step() {
        TurnOrder::Demands demands;
        for (std::size_t id = 0; id < loads.size(); ++id) {
            Load& load = loads[id];
            const bool asks = --load.resting_steps < 0 && load.queued_steps <= (load.queue - 1) * load.kernel_steps;
            load.held_steps += asks && held.contains(id) ? 1 : 0;
            if (asks && !held.contains(id)) {
                load.queued_steps += load.is_tiny ? 0 : load.kernel_steps;
                load.resting_steps = load.is_tiny ? load.rest_steps : 0;
            }
            demands[id] = {load.percent, load.queued_steps > 0, asks};
        }
        held = order.step(demands, now += TurnOrder::step_interval);
        for (std::size_t tries = 0; tries < loads.size() && (loads[running].queued_steps == 0 || slice_steps == 0);
             ++tries) {
            running = (running + 1) % loads.size();
            slice_steps = 4;
        }
        if (Load& load = loads[running]; load.queued_steps > 0) {
            --slice_steps;
            ++load.run_steps;
            load.resting_steps = --load.queued_steps == 0 ? load.rest_steps : 0;
        }
    }

    void run(int steps) {
        for (Load& load : loads) {
            load.run_steps = load.held_steps = 0;
        }
        for (int done = 0; done < steps; ++done) {
            step();
        }
    }

    /// Checks the percent of the card's time that each guest gets, once the order has settled.
    void gives(const std::vector<int>& percents, int tolerance = 3) {
        run(second / 2);
        run(2 * second);
        for (std::size_t id = 0; id < loads.size(); ++id) {
            const int percent = 100 * loads[id].run_steps / (2 * second);
            CAPTURE(id, percent);
            CHECK(std::abs(percent - percents.at(id)) <= tolerance);
        }
    }
};

TEST_CASE("busy guests get their percents, whatever the length of their kernels") {
    SlicedCard{{{25}, {75}}}.gives({25, 75});
    SlicedCard{{{25, 40}, {75, 1, 1}}}.gives({25, 75});
    SlicedCard{{{25, 1, 1}, {75, 40}}}.gives({25, 75});
}

TEST_CASE("percents that do not add up to 100 give the card in their ratio") {
    SlicedCard{{{10}, {30}}}.gives({25, 75});
    SlicedCard{{{100}, {100}}}.gives({50, 50});
}

TEST_CASE("guests without a percent divide what is left, and get a little if nothing is") {
    SlicedCard{{{60}, {}, {}}}.gives({60, 20, 20});
    SlicedCard card{{{100}, {}}};
    card.gives({98, 1});
    CHECK(card.loads[1].run_steps > 0);
}

TEST_CASE("an idle guest's part is anyone's, and it saves up little meanwhile") {
    SlicedCard card{{{25}, {75}}};
    card.loads[1].resting_steps = 3 * second;
    card.run(3 * second);
    CHECK(card.loads[0].run_steps == 3 * second);
    card.run(second / 2);
    CHECK(card.loads[0].run_steps > second / 12);
}

TEST_CASE("guests that do not fill the card are never held, even above their percents") {
    SlicedCard card{{{5, 4, 1, 8}, {95, 4, 1, 11}}};
    card.run(2 * second);
    CHECK(card.loads[0].run_steps > second / 2);
    CHECK(card.loads[0].held_steps + card.loads[1].held_steps == 0);
}

TEST_CASE("guests that only seem to fill the card are held for a small part of the time") {
    TurnOrder order;
    std::set<TurnOrder::GuestId> held;
    int held_steps = 0;
    for (int step = 0; step < 4 * second; ++step) {
        // Together, each waits for the driver's switches. Alone, each has the card for a third of the time.
        const auto is_busy = [&](TurnOrder::GuestId id) {
            return !held.contains(id) && (held.empty() || step % 3 == 0);
        };
        held = order.step({{0, {25, is_busy(0), true}}, {1, {75, is_busy(1), true}}},
                          Clock::time_point() + step * TurnOrder::step_interval);
        held_steps += static_cast<int>(held.size());
    }
    CHECK(held_steps > 0);
    CHECK(held_steps < 4 * second / 25);
}

TEST_CASE("a light guest beside a busy one is not held, and leaves it the rest") {
    SlicedCard card{{{25, 1, 1, 30}, {75, 2, 4}}};
    card.gives({3, 97});
    CHECK(card.loads[0].held_steps == 0);
}

TEST_CASE("a guest that keeps launching tiny kernels gets its turns beside a heavy one, and no more") {
    SlicedCard{{{.percent = 60, .is_tiny = true}, {40, 4, 4}}}.gives({0, 40});
}

TEST_CASE("a guest that launches a tiny kernel now and then leaves the card to a heavy one") {
    SlicedCard{{{.percent = 90, .rest_steps = 6, .is_tiny = true}, {10, 4, 4}}}.gives({0, 100});
}

TEST_CASE("a kernel that never ends gets only the driver's slices, and its guest still gets turns") {
    SlicedCard card{{{1, 20 * second, second}, {99}}};
    card.run(second);
    REQUIRE(card.held.contains(0));
    int steps = 0;
    for (card.run(0); card.held.contains(0) && steps < 10 * second; ++steps) {
        card.step();
    }
    CHECK(steps * TurnOrder::step_interval <= TurnOrder::longest_hold);
    CHECK(card.loads[1].run_steps > steps / 5);
}

} // namespace
} // namespace gpuvm::test
