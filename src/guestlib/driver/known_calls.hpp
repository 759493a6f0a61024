#pragma once

#include "guestlib/driver/connection.hpp"

/// What this process remembers of its calls, so that a repeated call needs no round trip.
namespace gpuvm::guestlib::driver {

/// A hash of all that decides a call's outcome. A process has few enough different calls for 64 bits.
class Fingerprint {
public:
    void add(Word value) {
        __extension__ using Wide = unsigned __int128;
        const Wide product = Wide{hash_ ^ value} * 0x9e3779b97f4a7c15;
        hash_ = (static_cast<Word>(product) ^ static_cast<Word>(product >> 64U)) + 0x2545f4914f6cdd1d;
    }
    void add(Bytes bytes);
    [[nodiscard]] Word value() const { return hash_; }

private:
    Word hash_ = 0x243f6a8885a308d3;
};

/// These two remember the calls that have succeeded. They may forget one at any time.
[[nodiscard]] bool has_succeeded(Word fingerprint);
void note_success(Word fingerprint);

/// These two remember the outputs of calls that have succeeded. `recall_answer` returns false if it has none.
[[nodiscard]] bool recall_answer(Word fingerprint, std::span<const Target> targets);
void note_answer(Word fingerprint, std::span<const Target> targets);

} // namespace gpuvm::guestlib::driver
