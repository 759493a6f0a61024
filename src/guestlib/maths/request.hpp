#pragma once

#include "guestlib/maths/objects.hpp"

namespace gpuvm::guestlib::maths {

using channel::Result;
using channel::maths::Note;
using channel::maths::Signature;

/// The encoder: one call of a maths library, from the program's arguments to its outputs.
class Request {
public:
    /// The argument of a `list` is a pointer to Bytes. Throws Failure for an argument that the worker cannot take.
    Request(const Signature& signature, unsigned major, const Word* arguments);
    Request(const Request&) = delete;
    Request& operator=(const Request&) = delete;
    ~Request();

    /// Returns the library's status. Throws Failure if the worker has gone.
    [[nodiscard]] Result run();

private:
    /// Room that is on the stack unless it is unusually large.
    class Buffer { // NOLINT(cppcoreguidelines-pro-type-member-init): only what has been written is read
    public:
        void reserve(std::size_t bytes);
        [[nodiscard]] std::byte* data() { return large_.empty() ? small_.data() : large_.data(); }

    private:
        alignas(Word) std::array<std::byte, 1024> small_;
        std::vector<std::byte> large_;
    };

    [[nodiscard]] Word encode_object(std::size_t at);
    [[nodiscard]] Word encode_word(std::size_t at);
    void encode_input(std::size_t at, std::span<std::byte> input);
    void encode_elements(std::size_t at, std::span<Word> elements);
    void encode_matmul_value(std::span<const std::byte> value);
    void add_address(Word address);
    [[nodiscard]] Result transmit(Word fingerprint);
    void store_outputs();
    void update_objects();

    const Signature& signature_;
    const Word* arguments_;
    channel::maths::Words words_;
    std::array<Object*, channel::maths::max_arguments> objects_;
    std::array<channel::maths::Extent, channel::maths::max_arguments> extents_;
    unsigned mode_ = 0;
    /// The object that the call makes, until the program has it.
    Object* made_ = nullptr;
    /// All that the call's success depends on, other than its context and the object that it sets.
    driver::Fingerprint fingerprint_;
    std::vector<const void*> host_values_;
    Buffer message_;
    Buffer answer_;
    std::size_t message_bytes_ = 0;
    std::size_t output_bytes_ = 0;
};

/// What the calling thread's last call has returned that has no status, and cuDNN's last error in this thread.
inline constinit thread_local Note returned_note{};
inline constinit thread_local Note last_dnn_error{};

} // namespace gpuvm::guestlib::maths
