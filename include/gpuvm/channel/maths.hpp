#pragma once

#include "gpuvm/channel/message.hpp"

#include <span>

/// How a call of cuBLAS, cuDNN or another maths library lies on the ring. api/maths.txt explains ways and kinds.
///
/// A message is a MessageHeader, the major version in the library's file name, a Word for each argument, and then the
/// input of each argument that has one. The Word of a pointer to the host is 0 for null, and otherwise 1, or 1 + the
/// length for a `list`. An answer is the output of each argument that has one, and then a Note. The inputs start at a
/// multiple of `alignment` after the header, and each input and output is padded to that.
namespace gpuvm::channel::maths {

inline constexpr std::size_t max_arguments = 32;
/// A library may load a complex double with one aligned instruction.
inline constexpr std::size_t alignment = 16;
/// The guest numbers its handles and descriptors itself, from 1 to below this limit, so that it need not wait for one.
inline constexpr std::size_t object_limit = std::size_t{1} << 18U;

[[nodiscard]] constexpr Word aligned(Word bytes) {
    return round_up(bytes, alignment);
}

enum class Way : std::uint8_t { guest, info, open, make, set, end, query, run, wait };
enum class Returns : std::uint8_t { status, number, text };

enum class Kind : std::uint8_t {
    // These kinds are values.
    int32,
    key,
    mode,
    int64,
    real,
    device,
    stream,
    made,
    scratch,
    // These are the numbers of objects that exist. A `pack` has the count of its host values in its upper 32 bits.
    object,
    filled,
    ended,
    pack,
    // These are addresses on the device or pointers to the host, as the pointer mode says.
    scalar,
    beta,
    result,
    // These are pointers to the host.
    in,
    list,
    matmul_value,
    elements,
    got_elements,
    out,
    got_stream,
};

[[nodiscard]] constexpr bool is_object(Kind kind) {
    return kind >= Kind::object && kind <= Kind::pack;
}

struct Argument {
    Kind kind;
    /// The type of an object, from 1.
    std::uint8_t type;
    /// The position of the argument that gives the number of items, or the type of a `result`.
    std::uint8_t other;
    /// The size of an item, or of an object's handle. It is 0 for a scalar whose type the signature does not tell.
    std::uint8_t item_bytes;
};

struct Library {
    /// The name of the library's file, up to the major version.
    const char* stem;
    unsigned oldest_major;
    unsigned newest_major;
    Result not_initialized;
    Result out_of_memory;
    Result invalid_value;
    Result not_supported;
    Result execution_failed;

    /// Returns the library's status that is nearest to an error of the driver.
    [[nodiscard]] Result status_for(Result error) const;
};

using Words = std::array<Word, max_arguments>;
/// A scalar of any type.
using Scalar = std::array<Word, 2>;
/// What a function returns that has no status. After a failure of cuDNN, it has the text of cuDNN's last error.
using Note = std::array<char, 512>;

/// How many bytes of an argument are in the message, and how many in the answer.
struct Extent {
    Word input;
    Word output;
};

struct Signature {
    const char* symbol;
    std::uint32_t number;
    const Library* library;
    Way way;
    Returns returns;
    /// The position of the object whose pointer mode the scalars follow.
    std::uint8_t mode_at;
    std::span<const Argument> arguments;

    /// Tells whether an argument is a pointer to the host, under that pointer mode.
    [[nodiscard]] bool is_on_host(std::size_t at, unsigned mode) const {
        constexpr unsigned first_mode_with_host_beta = 3;
        const Kind kind = arguments[at].kind;
        return kind >= Kind::in || (kind >= Kind::scalar && mode == 0) ||
               (kind == Kind::beta && mode >= first_mode_with_host_beta);
    }
    /// No result is above 2^48, so that no sum overflows. A type that this version does not know gives that much.
    [[nodiscard]] Extent extent(std::size_t at, const Words& words, unsigned mode) const;
};

[[nodiscard]] std::span<const Signature> signatures();
/// Returns null for a number that is no call of a maths library.
[[nodiscard]] const Signature* find_signature(std::uint32_t number);

/// The types of cuDNN's handle, of its backend descriptors, and of cuFFT's plans.
extern const std::uint8_t dnn_type;
extern const std::uint8_t backend_type;
extern const std::uint8_t plan_type;

/// The calls with `elements` have these arguments in common, and so have those with a `matmul_value`.
inline constexpr std::size_t attribute_at = 1;
inline constexpr std::size_t element_type_at = 2;

/// The values of cudnnBackendAttributeType_t that are not plain data.
enum ElementType : Word { handle_element = 0, pointer_element = 6, descriptor_element = 15 };
/// Returns 0 for a type that this version does not know.
[[nodiscard]] std::size_t element_bytes(Word type);
/// CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS. A tensor that is passed by value has a pointer to the host there. The guest
/// sends 1 for the first such pointer, 2 for the next, and so on.
inline constexpr Word pack_pointers_attribute = 1001;
inline constexpr Word max_host_values = 256;

/// What an attribute of a cuBLASLt matmul descriptor holds.
enum class MatmulValue { data, mode, address, unknown };
[[nodiscard]] MatmulValue matmul_value_of(Word attribute);

/// The variables that change what the libraries compute. The worker gets the guest's values.
inline constexpr std::array<const char*, 5> variables{"NVIDIA_TF32_OVERRIDE", "CUBLAS_WORKSPACE_CONFIG",
                                                      "CUBLAS_EMULATION_STRATEGY", "CUBLAS_EMULATE_SINGLE_PRECISION",
                                                      "CUBLAS_EMULATE_DOUBLE_PRECISION"};

} // namespace gpuvm::channel::maths
