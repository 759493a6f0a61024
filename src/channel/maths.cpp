#include "gpuvm/channel/maths.hpp"

namespace gpuvm::channel::maths {
namespace {

constexpr Word too_large = Word{1} << 48U;

/// Returns the size of a cudaDataType that cuBLAS takes for a result.
Word data_type_bytes(Word type) {
    // Real and complex numbers of 32, 64 and 16 bits, integers, and at 14 and 15 bfloat16.
    constexpr std::array<std::uint8_t, 16> bytes{4, 8, 2, 1, 8, 16, 4, 2, 1, 2, 4, 8, 4, 8, 2, 4};
    return type < bytes.size() ? bytes.at(type) : too_large;
}

} // namespace

#include "generated/maths_calls.inc"

std::span<const Signature> signatures() {
    return all_signatures;
}

const Signature* find_signature(std::uint32_t number) {
    constexpr std::size_t places = 4096;
    static_assert(2 * std::size(all_signatures) < places);
    // Each place has 1 + the index of a signature, or 0.
    static const auto table = [] {
        std::array<std::uint16_t, places> all{};
        for (std::uint16_t index = 0; const Signature& signature : all_signatures) {
            std::size_t place = signature.number;
            while (all[place % places] != 0) {
                ++place;
            }
            all[place % places] = ++index;
        }
        return all;
    }();
    for (std::size_t place = number; table[place % places] != 0; ++place) {
        if (const Signature& signature = all_signatures[table[place % places] - 1]; signature.number == number) {
            return &signature;
        }
    }
    return nullptr;
}

Result Library::status_for(Result error) const {
    switch (error) {
    case cuda::invalid_value:
    case cuda::invalid_handle:
        return invalid_value;
    case cuda::out_of_memory:
        return out_of_memory;
    case cuda::not_initialized:
    case cuda::no_device:
        return not_initialized;
    case cuda::not_supported:
        return not_supported;
    default:
        return execution_failed;
    }
}

Extent Signature::extent(std::size_t at, const Words& words, unsigned mode) const {
    const Argument& argument = arguments[at];
    if (argument.kind == Kind::pack) {
        return {(words[at] >> 32U) * sizeof(Scalar), 0};
    }
    if (words[at] == 0 || !is_on_host(at, mode)) {
        return {0, 0};
    }
    Word items = 1;
    if (argument.other != no_argument) {
        const Word given = words[argument.other];
        items = std::min(arguments[argument.other].kind == Kind::int32 ? static_cast<std::uint32_t>(given) : given,
                         Word{1} << 40U);
    }
    switch (argument.kind) {
    case Kind::scalar:
    case Kind::beta:
        return {argument.item_bytes != 0 ? argument.item_bytes : sizeof(Scalar), 0};
    case Kind::result: {
        const Word bytes = argument.other != no_argument ? data_type_bytes(items) : argument.item_bytes;
        return {bytes, bytes};
    }
    case Kind::list:
        return {std::min(words[at] - 1, too_large), 0};
    case Kind::elements:
    case Kind::got_elements: {
        const Word each = element_bytes(static_cast<std::uint32_t>(words[element_type_at]));
        const Word bytes = each != 0 ? items * each : too_large;
        return {bytes, argument.kind == Kind::got_elements ? bytes : 0};
    }
    case Kind::out:
        return {way == Way::run || way == Way::wait ? items * argument.item_bytes : 0, items * argument.item_bytes};
    case Kind::got_stream:
        return {0, sizeof(Word)};
    default:
        return {items * argument.item_bytes, 0};
    }
}

std::size_t element_bytes(Word type) {
    enum : Word { boolean = 2, int64 = 3, float64 = 5, character = 24, fraction = 26, last = 30 };
    switch (type) {
    case boolean:
    case character:
        return 1;
    case handle_element:
    case int64:
    case float64:
    case pointer_element:
    case descriptor_element:
        return 8;
    case fraction:
        return 16;
    default: // The others are enums, floats and 32-bit integers.
        return type <= last ? 4 : 0;
    }
}

MatmulValue matmul_value_of(Word attribute) {
    constexpr Word pointer_mode = 2;
    constexpr Word last_known = 37;
    // The bias, the auxiliary output, the scales, the maxima, and CUDA 12's counters.
    constexpr std::array<Word, 12> addresses{8, 11, 17, 18, 19, 20, 21, 23, 24, 29, 30, 36};
    if (std::ranges::find(addresses, attribute) != addresses.end()) {
        return MatmulValue::address;
    }
    return attribute == pointer_mode ? MatmulValue::mode
           : attribute <= last_known ? MatmulValue::data
                                     : MatmulValue::unknown;
}

} // namespace gpuvm::channel::maths
