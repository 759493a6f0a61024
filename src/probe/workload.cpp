#include "probe/workload.hpp"

#include "gpuvm/base/text.hpp"
#include "probe/measure.hpp"
#include "probe/streams.hpp"

#include <fmt/ranges.h>

namespace gpuvm::probe {
namespace {

using kernels::Index;
using kernels::Word;

std::set<unsigned> flagged_sms(std::span<const Word> marks) {
    std::set<unsigned> sms;
    for (unsigned sm = 0; sm < marks.size(); ++sm) {
        if (marks[sm] != 0) {
            sms.insert(sm);
        }
    }
    return sms;
}

std::string sm_list(const std::set<unsigned>& sms) {
    constexpr std::size_t max_named = 8;
    if (sms.size() > max_named) {
        return fmt::format("{} SMs", sms.size());
    }
    return fmt::format("SM {}", fmt::join(sms, ", "));
}

} // namespace

Workload::Workload(Gpu& gpu, const Arithmetic& arithmetic, unsigned blocks, double seconds, CuStream stream)
    : gpu_(gpu), arithmetic_(arithmetic), grid_{blocks, kernels::compute_threads, stream},
      test_vector_(arithmetic.make_test_vector(fresh_seed())),
      expected_(test_vector_.expected_results(steps_)), slots_{0, static_cast<Word>(expected_.size())},
      inputs_(gpu, test_vector_.inputs.size() * sizeof(Word)), answers_(gpu, expected_.size() * sizeof(Word)),
      results_(gpu, answers_.bytes() * kernels::compute_warps * blocks), sm_of_slot_(gpu, blocks * sizeof(Word)),
      tally_(gpu) {
    inputs_.upload(test_vector_.inputs.data());
    answers_.upload(expected_.data());
    queue();

    // The shorter of two timings is used, since a stall of the CPU between an event and its launch would count too.
    const Event start(gpu);
    const Event end(gpu);
    const auto duration = [&] {
        start.record(stream);
        launch();
        end.record(stream);
        return end.seconds_since(start);
    };
    while (steps_ < max_steps && std::min(duration(), duration()) < seconds) {
        steps_ *= 2;
    }
    expected_ = test_vector_.expected_results(steps_);
    answers_.upload(expected_.data());
}

double Workload::operations() const {
    return arithmetic_.operations * static_cast<double>(steps_) * kernels::compute_warps * grid_.blocks;
}

void Workload::launch() {
    ++slots_.rotation;
    gpu_.launch(arithmetic_.module(), arithmetic_.kernel, grid_, inputs_.pointer(), results_.pointer(),
                sm_of_slot_.pointer(), slots_, steps_);
}

void Workload::check() {
    const Index count = results_.bytes() / sizeof(Word);
    gpu_.launch(modules::compute(), "check_slots", gpu_.filling_grid().on(grid_.stream), results_.pointer(),
                sm_of_slot_.pointer(), answers_.pointer(), slots_, count, tally_.pointer());
    words_checked_ += count;
}

void Workload::queue() {
    results_.fill(poison, grid_.stream);
    launch();
    check();
}

double Workload::run_timed() {
    const Event start(gpu_);
    const Event end(gpu_);
    results_.fill(poison, grid_.stream);
    start.record(grid_.stream);
    launch();
    end.record(grid_.stream);
    check();
    return end.seconds_since(start);
}

/// Repeats the launch, and returns the SMs at fault, if any. Each launch gives an SM different slots, so if the same
/// few SMs keep giving wrong results, they are faulty and the memory is not.
std::set<unsigned> Workload::find_faulty_sms(std::set<unsigned> suspects) {
    constexpr int retrials = 8;
    std::set<unsigned> repeated;
    for (int trial = 0; trial < retrials; ++trial) {
        tally_.reset();
        queue();
        const kernels::SmTally again = tally_.read();
        for (const unsigned sm : flagged_sms(again.failed)) {
            if (!suspects.insert(sm).second) {
                repeated.insert(sm);
            }
        }
    }
    const bool is_limited_to_few_sms = repeated == suspects && 2 * repeated.size() <= gpu_.facts().multiprocessors;
    return is_limited_to_few_sms ? repeated : std::set<unsigned>();
}

std::set<unsigned> Workload::require_exact(protocol::Metrics& metrics) {
    const std::string what = fmt::format("{} results", arithmetic_.name);
    const kernels::SmTally sms = tally_.read();
    require_covered(sms.tally.checked, words_checked_, what);
    if (sms.tally.wrong != 0) {
        const std::set<unsigned> failed = flagged_sms(sms.failed);
        const std::string count = fmt::format("wrong {}: {} of {}", what, sms.tally.wrong, words_checked_);
        const std::set<unsigned> faulty = find_faulty_sms(failed);
        if (faulty.empty()) {
            throw Failure(info_of(protocol::Check::compute).wrong_result,
                          fmt::format("{}, from {}", count, sm_list(failed)));
        }
        put(metrics, metric::faulty_sms, protocol::Numbers(faulty.begin(), faulty.end()));
        throw Failure(protocol::FaultKind::sm_faulty,
                      fmt::format("{}, repeatedly from {}, and from no other", count, sm_list(faulty)));
    }
    // The checking kernel ran on the GPU that is being tested, so the CPU checks one warp's results as well.
    Words seen(expected_.size());
    results_.download(seen.data(), results_.bytes() - answers_.bytes(), answers_.bytes());
    kernels::Tally sample;
    tally_range(sample, 0, seen.size(), [&](Index index) { return seen[index] == expected_[index]; });
    require_no_errors(sample, seen.size(), info_of(protocol::Check::compute).wrong_result, what + " copied to the CPU");
    return flagged_sms(sms.ran);
}

} // namespace gpuvm::probe
