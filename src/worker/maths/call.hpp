#pragma once

#include "worker/session.hpp"

namespace gpuvm::worker::maths {

/// The decoder: one message for a maths library, checked and turned into the arguments that the library takes.
///
/// It checks each handle, and the length of each buffer on the host that the signature gives. It does not check what
/// the library is told about device memory, or the lengths of a `list`, so the sandbox must hold against those.
class LibraryCall {
public:
    /// Throws Refusal if the message does not fit the signature, or names anything that is not the guest's.
    LibraryCall(Session& session, const Signature& signature, Message& message, Answer& answer);

    /// Makes the call, and returns the library's status. Throws Refusal, or std::runtime_error as Libraries does.
    [[nodiscard]] Result run();
    /// Returns the driver's handle of the stream that the call's work goes to.
    [[nodiscard]] Word stream() const { return stream_; }

private:
    using Bytes = std::span<std::byte>;

    [[nodiscard]] Word decode_value(std::size_t at);
    [[nodiscard]] Word decode_pointer(std::size_t at, Bytes input, Bytes output);
    void decode_elements(std::span<Word> elements, bool is_output);
    void decode_matmul_value(Bytes value);
    void encode_output(std::size_t at) const;
    void update_objects();
    [[nodiscard]] const Signature& relative(channel::maths::Way way) const;
    [[nodiscard]] Result keep_new_handle();
    [[nodiscard]] Result keep_plan();
    void write_note(Word returned);

    Session& session_;
    const Signature& signature_;
    unsigned major_ = 0;
    channel::maths::Words words_;
    /// Each argument as the library gets it.
    channel::maths::Words arguments_;
    unsigned mode_ = 0;
    Word stream_ = 0;
    /// The handle that the call makes.
    Word made_ = 0;
    std::shared_ptr<std::vector<HostValue>> host_values_;
    std::unique_ptr<std::byte[]> scratch_; // NOLINT(modernize-avoid-c-arrays)
    /// It is null if the guest does not wait.
    channel::maths::Note* note_ = nullptr;
};

} // namespace gpuvm::worker::maths
