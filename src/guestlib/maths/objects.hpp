#pragma once

#include "gpuvm/channel/maths.hpp"
#include "guestlib/driver/known_calls.hpp"

#include <vector>

namespace gpuvm::guestlib::maths {

using channel::Word;

/// What the guest knows of a handle or a descriptor. Its fingerprint stands for its whole state: how it was made, and
/// the last value of each setting, in the order in which they were set. So two descriptors that a program has set up
/// in the same way have the same fingerprint, and the answers about one hold for the other.
class Object {
public:
    /// Returns an unused object, which `begin` must follow. Throws Failure if the process has too many.
    [[nodiscard]] static Object& take();
    /// Throws Failure unless the program's handle names a live object of that type.
    [[nodiscard]] static Object& at(Word handle, std::uint8_t type);
    /// Returns the program's handle for an object's number.
    [[nodiscard]] static Word handle_of(Word number) { return number != 0 ? first_handle + number : 0; }

    void begin(std::uint8_t type, Word origin);
    void give_back();

    void set(Word key, Word value);
    /// Gives the object a state that no other has, after a change that the guest cannot follow.
    void make_unique();

    [[nodiscard]] Word number() const { return number_; }
    [[nodiscard]] Word fingerprint() const { return fingerprint_.load(std::memory_order_relaxed); }

    /// cuBLAS's, cuBLASLt's or cuSPARSE's pointer mode. It is 0 if scalars are on the host.
    std::atomic<unsigned> mode = 0;
    /// Where the tensors of a variant pack are that cuDNN takes by value.
    std::vector<const void*> host_values;

private:
    /// A handle is far from the small numbers, and fits cuFFT's int.
    static constexpr Word first_handle = 0x1000'0000;

    struct Setting {
        Word key;
        Word value;
    };

    void start_from(Word origin);

    Word number_ = 0;
    /// It is 0 while the object is unused.
    std::atomic<std::uint8_t> type_ = 0;
    std::atomic<Word> fingerprint_ = 0;
    std::mutex mutex_;
    Word origin_ = 0;
    std::vector<Setting> settings_;
};

} // namespace gpuvm::guestlib::maths
