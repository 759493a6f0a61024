#pragma once

#include "gpuvm/channel/cuda.hpp"

#include <algorithm>
#include <type_traits>

/// How a call lies on the ring, and its answer in a mailbox. api/driver.txt explains the kinds of argument.
///
/// A message is a MessageHeader, a Word for each argument, and then the input of each argument that has one. The Word
/// of a pointer is 0 for null. Otherwise it is 1, or 1 + the length for a kind whose length varies, or 1 + the room
/// for a `count`. An answer is the output of each argument that has one. Every input and output is padded to 8 bytes.
namespace gpuvm::channel {

inline constexpr std::size_t max_message_bytes = std::size_t{256} << 20U;
inline constexpr std::size_t max_answer_bytes = std::size_t{16} << 20U;
inline constexpr std::size_t max_arguments = 12;
/// A message takes whole cache lines, so that the writer of one never disturbs the reader of another.
inline constexpr std::size_t message_alignment = 64;
inline constexpr std::uint32_t no_mailbox = UINT32_MAX;

struct MessageHeader {
    /// The length of the whole message, with this header and the padding.
    std::uint32_t bytes = 0;
    /// The Signature's number.
    std::uint32_t function = 0;
    /// The calling thread's current context.
    Word context = 0;
    std::uint32_t mailbox = 0;
    /// A number for the calling thread.
    std::uint32_t thread = 0;
};

enum class Way : std::uint8_t { guest, send, ask, query, block, sync };

enum class HandleKind : std::uint8_t {
    context,
    stream,
    event,
    module,
    library,
    function,
    kernel,
    graph,
    node,
    exec,
    pool,
    allocation,
};

enum class Kind : std::uint8_t {
    // These kinds are values.
    int32,
    int64,
    null,
    pinned,
    handle,
    ended_handle,
    attribute,
    callback,
    stream_callback,
    // These are pointers whose length follows from the signature.
    in,
    out,
    inout,
    handles,
    new_handle,
    known_handle,
    handle_list,
    /// A cuda::HostNode, whose data is the guest's number for the host function.
    host_node,
    /// A cuda::Copy3d, each side of which is device memory or pinned memory.
    copy,
    count,
    // These are pointers whose length varies.
    text,
    image,
    /// Each of a kernel's parameters at its offset.
    params,
    /// A cuda::LaunchConfig, and then its attributes.
    config,
    /// A cuda::KernelNode, and then its parameters as in `params`.
    kernel_node,
};

inline constexpr std::uint8_t no_argument = 0xff;

struct Argument {
    Kind kind;
    HandleKind handle;
    /// The position of the argument that gives the number of items, or the kernel of `params`.
    std::uint8_t other;
    std::uint32_t item_bytes;
};

using Words = std::array<Word, max_arguments>;

struct Signature {
    const char* symbol;
    std::uint32_t number;
    Way way;
    std::uint8_t count;
    std::array<Argument, max_arguments> arguments;

    /// Returns how many items an argument points to. It is at most 2^40, so that no product overflows.
    [[nodiscard]] constexpr Word items(std::size_t at, const Words& words) const {
        const std::uint8_t other = arguments[at].other;
        if (words[at] == 0 || other == no_argument) {
            return words[at] != 0 ? 1 : 0;
        }
        const Kind kind = arguments[other].kind;
        const Word given = kind == Kind::int32 ? static_cast<std::uint32_t>(words[other]) : words[other];
        return std::min(kind == Kind::count ? std::max<Word>(given, 1) - 1 : given, Word{1} << 40U);
    }

    [[nodiscard]] constexpr Word input_bytes(std::size_t at, const Words& words) const {
        const Kind kind = arguments[at].kind;
        if (kind < Kind::in || words[at] == 0) {
            return 0;
        }
        if (kind >= Kind::text) {
            return std::min(words[at] - 1, Word{1} << 40U);
        }
        if (kind == Kind::host_node || kind == Kind::copy) {
            return kind == Kind::copy ? sizeof(cuda::Copy3d) : sizeof(cuda::HostNode);
        }
        const bool is_input = kind == Kind::in || kind == Kind::inout || kind == Kind::handles;
        return is_input ? items(at, words) * arguments[at].item_bytes : 0;
    }

    [[nodiscard]] constexpr Word output_bytes(std::size_t at, const Words& words) const {
        switch (arguments[at].kind) {
        case Kind::out:
        case Kind::inout:
        case Kind::new_handle:
        case Kind::known_handle:
        case Kind::handle_list:
            return items(at, words) * arguments[at].item_bytes;
        case Kind::count:
            return words[at] != 0 ? sizeof(Word) : 0;
        default:
            return 0;
        }
    }
};

[[nodiscard]] constexpr Word round_up(Word bytes, Word unit) {
    return (bytes + unit - 1) / unit * unit;
}

[[nodiscard]] constexpr Word padded(Word bytes) {
    return round_up(bytes, sizeof(Word));
}

template <typename T>
[[nodiscard]] Word to_word(T value) {
    if constexpr (std::is_null_pointer_v<T>) {
        return 0;
    } else if constexpr (std::is_pointer_v<T>) {
        return reinterpret_cast<Word>(value);
    } else {
        return static_cast<Word>(value);
    }
}

template <typename T>
[[nodiscard]] T from_word(Word word) {
    if constexpr (std::is_pointer_v<T>) {
        return reinterpret_cast<T>(word); // NOLINT(performance-no-int-to-ptr)
    } else {
        return static_cast<T>(word);
    }
}

/// The first word of the struct in which a compiler keeps a fat binary's address. See the toolkit's
/// fatbinary_section.h.
inline constexpr std::uint32_t fat_binary_wrapper_magic = 0x466243b1;

/// One JIT option of gpuvmLoadModule and gpuvmLoadLibrary.
struct JitSetting {
    Word option;
    Word value;
};

/// The logs of those two calls. Each ends with a NUL byte.
struct JitLogs {
    std::array<char, 16384> info;
    std::array<char, 16384> error;
};

/// The most text that one gpuvmReadOutput gives.
inline constexpr std::size_t output_piece_bytes = 16384;
/// The room for a kernel's parameters. CUDA allows 32,764 bytes.
inline constexpr std::size_t max_parameter_bytes = 32768;

} // namespace gpuvm::channel
