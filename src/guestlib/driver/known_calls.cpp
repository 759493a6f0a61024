#include "guestlib/driver/known_calls.hpp"

#include "guestlib/driver/forward.hpp"

#include <cstring>
#include <unordered_map>
#include <vector>

namespace gpuvm::guestlib::driver {
namespace {

/// The fingerprints of one bucket share a cache line. 0 marks a free place.
struct alignas(64) Bucket {
    std::array<std::atomic<Word>, 8> places;
};
std::array<Bucket, 8192> successes;

struct Answers {
    static constexpr std::size_t most_bytes = std::size_t{16} << 20U;
    /// About what the map takes for an entry.
    static constexpr std::size_t entry_bytes = 80;

    std::mutex mutex;
    std::unordered_map<Word, std::vector<std::byte>> by_call;
    std::size_t bytes = 0;
};

} // namespace

void Fingerprint::add(Bytes bytes) {
    for (std::size_t done = 0; done < bytes.size; done += sizeof(Word)) {
        Word word = 0;
        std::memcpy(&word, static_cast<const std::byte*>(bytes.data) + done, std::min(sizeof word, bytes.size - done));
        add(word);
    }
    add(bytes.size);
}

bool has_succeeded(Word fingerprint) {
    return std::ranges::any_of(successes[fingerprint % successes.size()].places, [&](const std::atomic<Word>& place) {
        return place.load(std::memory_order_relaxed) == (fingerprint | 1U);
    });
}

void note_success(Word fingerprint) {
    auto& places = successes[fingerprint % successes.size()].places;
    auto* place = std::ranges::find_if(places, [&](Word taken) { return taken == 0 || taken == (fingerprint | 1U); });
    static std::atomic<std::size_t> evictions = 0;
    (place != places.end() ? *place : places[evictions++ % places.size()]) = fingerprint | 1U;
}

bool recall_answer(Word fingerprint, std::span<const Target> targets) {
    auto& answers = immortal<Answers>();
    const std::lock_guard lock(answers.mutex);
    const auto found = answers.by_call.find(fingerprint);
    if (found == answers.by_call.end()) {
        return false;
    }
    const std::byte* next = found->second.data();
    for (const Target& target : targets) {
        std::copy_n(next, target.size, static_cast<std::byte*>(target.data));
        next += target.size;
    }
    return true;
}

void note_answer(Word fingerprint, std::span<const Target> targets) {
    std::vector<std::byte> outputs;
    for (const Target& target : targets) {
        const auto* start = static_cast<const std::byte*>(target.data);
        outputs.insert(outputs.end(), start, start + target.size);
    }
    auto& answers = immortal<Answers>();
    const std::lock_guard lock(answers.mutex);
    if (answers.bytes > Answers::most_bytes) {
        answers.by_call.clear();
        answers.bytes = 0;
    }
    answers.bytes += outputs.size() + Answers::entry_bytes;
    answers.by_call[fingerprint] = std::move(outputs);
}

} // namespace gpuvm::guestlib::driver
