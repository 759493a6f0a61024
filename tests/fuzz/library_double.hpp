#pragma once

#include "worker/session.hpp"

#include <deque>

namespace gpuvm::fuzz {

using channel::Word;
using channel::maths::Signature;

inline constexpr Word driver_stream = 0x7000'0000;
/// A handle of cuFFT must fit an int.
inline constexpr Word first_library_handle = 0x7100'0000;

/// Maths libraries that do no work, and abort if a worker gives them anything that could harm the real ones.
///
/// They read and write each buffer on the host at the length that the call's other arguments give, and require that it
/// lies in the message or in the answer. They take only their own live handles, and keep their own pointer modes.
class LibraryDouble {
public:
    /// The double looks at the message that is being executed, and at its answer. Only one can exist at a time.
    LibraryDouble(const worker::Message& message, worker::Answer& answer);
    LibraryDouble(const LibraryDouble&) = delete;
    LibraryDouble& operator=(const LibraryDouble&) = delete;
    ~LibraryDouble();

    [[nodiscard]] static void* find(const std::string& file, const char* symbol);
    /// Call this before the worker gets the message, since the worker changes it.
    void note_message();
    /// Runs the function that the message names.
    [[nodiscard]] Word run(const channel::maths::Words& integers);
    /// Ends an object. The worker also does that by itself, for a handle that does not fit the share.
    [[nodiscard]] Word end(Word handle);

    [[nodiscard]] std::size_t live_objects() const;

    /// Whether the message's function fails.
    bool fails = false;

private:
    struct Object {
        /// It is 0 once the object has ended.
        std::uint8_t type;
        Word major;
        unsigned mode = 0;
        Word stream = 0;
        /// The pointers of a variant pack that the worker has put in.
        std::vector<Word> host_values = {};
    };

    /// Returns null for a null handle.
    Object* check_object(Word handle, std::uint8_t type);
    void take_argument(const Signature& signature, std::size_t at, const channel::maths::Words& arguments);
    void take_buffer(const Signature& signature, std::size_t at, const channel::maths::Words& arguments);
    void take_elements(std::span<Word> elements, Word attribute, Word type, bool is_output);
    std::span<std::byte> check_buffer(Word address, Word bytes, bool is_output) const;

    const worker::Message& message_;
    worker::Answer& answer_;
    std::vector<Word> sent_;
    std::deque<Object> objects_;
    /// What the call that runs has made of its first object. A "set" call that succeeds stores it.
    Object changed_ = {};
    unsigned mode_ = 0;
};

} // namespace gpuvm::fuzz
