#pragma once

#include "worker/session.hpp"

namespace gpuvm::fuzz {

using channel::Call;
using channel::HandleKind;
using channel::Result;
using channel::Word;
using channel::Words;

inline constexpr Word first_driver_handle = 0x7000'0000;

/// A CUDA driver that does no work, and aborts if a worker gives it anything that could harm a real one.
///
/// It follows the table's signatures. It reads and writes each buffer at its full length, and requires that the buffer
/// is the guest's. It hands out handles, ends them with their owners as CUDA does, and takes only live ones.
class DriverDouble {
public:
    /// The double looks at the message that is being executed, and at its answer. Only one can exist at a time.
    DriverDouble(const worker::Message& message, worker::Answer& answer);
    DriverDouble(const DriverDouble&) = delete;
    DriverDouble& operator=(const DriverDouble&) = delete;
    ~DriverDouble();

    [[nodiscard]] static worker::Driver::Function find(const char* symbol);
    [[nodiscard]] Result run(Call call, const Words& words);

    /// How many calls succeed before one fails. A negative number lets all succeed.
    int calls_before_failure = -1;
    /// The first byte of each plain output.
    std::uint8_t output_byte = 0;

private:
    /// A device's primary context.
    struct Primary {
        Word handle = 0;
        int retained = 0;
        bool is_active = false;
    };

    [[nodiscard]] Primary& primary_of(Word device);
    struct Object {
        HandleKind kind;
        Word context;
        Word parent;
    };

    [[nodiscard]] std::optional<Result> run_untabled(Call call, const Words& words);
    void check_argument(const channel::Signature& signature, std::size_t at, const Words& words);
    void write_outputs(const channel::Signature& signature, const Words& words);
    void finish(Call call, const Words& words);

    void check_buffer(Word address, Word bytes) const;
    void check_host_memory(Word address, Word bytes) const;
    void check_copy(const channel::cuda::Copy3d& copy) const;
    void check_config(const channel::cuda::LaunchConfig& config) const;
    void check_parameters(Word function, void* const* parameters) const;
    void check_image(Word image, Word options, Word values, Word count) const;
    /// Aborts unless the handle is live or null. Throws Refusal for a null that the driver refuses.
    void check_handle(Word handle, HandleKind kind) const;

    [[nodiscard]] bool is_live(Word handle) const { return objects_.contains(handle); }
    [[nodiscard]] Word any_of(HandleKind kind, Word parent = 0) const;
    [[nodiscard]] Word ancestor(Word handle, HandleKind kind) const;
    [[nodiscard]] Word active_context() const;
    Word create(HandleKind kind, Word from);
    Word look_up(HandleKind kind, Word from);
    void end(Word handle);
    void end_children(Word owner);

    const worker::Message& message_;
    worker::Answer& answer_;
    std::map<Word, Object> objects_;
    std::map<Word, Word> registered_;
    Word last_handle_ = first_driver_handle;
    Word current_ = 0;
    Word pushed_over_ = 0;
    /// The double has two devices.
    std::array<Primary, 2> primaries_;
    Word default_pool_;
    /// Whether the function that runs is the one that the message names.
    bool is_guests_call_ = false;
    std::vector<Word> lent_nodes_;
    std::vector<void*> lent_parameters_;
};

/// The sizes of the parameters of each kernel of the double. Each starts at a multiple of 8.
inline constexpr std::array<Word, 3> parameter_sizes{8, 4, 24};
inline constexpr Word all_parameter_bytes = 40;

} // namespace gpuvm::fuzz
