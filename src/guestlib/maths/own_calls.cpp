#include "guestlib/maths/own_calls.hpp"

#include "guestlib/driver/own_calls.hpp"
#include "guestlib/maths/per_thread_streams.hpp"

#include <cstring>
#include <numeric>

namespace gpuvm::guestlib::maths::own {
namespace {

namespace cuda = channel::cuda;
namespace wire = channel::maths;
using channel::from_word;
using channel::to_word;

int int_at(const Made& call, std::size_t at) {
    return static_cast<int>(call.arguments[at]);
}

wire::Words arguments_of(const Made& call) {
    wire::Words words{};
    std::copy_n(call.arguments, call.signature.arguments.size(), words.begin());
    return words;
}

/// Copies columns of items. The arguments from `first` on are the size of an item, the source, its step, the target,
/// its step, and perhaps a stream.
Result copy_columns(const Made& call, int rows, int columns, std::size_t first) {
    const int item_bytes = int_at(call, first);
    const int source_step = int_at(call, first + 2);
    const int target_step = int_at(call, first + 4);
    if (rows < 0 || columns < 0 || item_bytes <= 0 || source_step <= 0 || target_step <= 0) {
        return call.signature.library->invalid_value;
    }
    if (rows == 0 || columns == 0) {
        return cuda::success;
    }
    const bool is_dense = columns == 1 || (source_step == rows && target_step == rows);
    const auto bytes = [&](int items) { return static_cast<Word>(items) * static_cast<Word>(item_bytes); };
    const Word width = bytes(rows) * (is_dense ? static_cast<Word>(columns) : 1);
    const auto side = [&](std::size_t at, int step) {
        return driver::own::Copy2d::Side{
            0, 0, cuda::MemoryType::unified, 0, call.arguments[at], 0, is_dense ? width : bytes(step)};
    };
    const driver::own::Copy2d copy{side(first + 1, source_step), side(first + 3, target_step), width,
                                   is_dense ? 1 : static_cast<Word>(columns)};
    const bool has_stream = call.signature.arguments.size() > first + 5;
    driver::check(has_stream ? driver::own::cuMemcpy2DAsync_v2(&copy, call.arguments[first + 5])
                             : driver::own::cuMemcpy2D_v2(&copy));
    return cuda::success;
}

Result copy_vector(const Made& call) {
    return copy_columns(call, 1, int_at(call, 0), 1);
}

Result copy_matrix(const Made& call) {
    return copy_columns(call, int_at(call, 0), int_at(call, 1), 2);
}

/// Forwards a call whose second argument describes the probabilities of a batch. The arguments from 3 on are the
/// batch's labels, their lengths, and the lengths of its inputs.
Result forward_with_labels(const Made& call) {
    static const Signature& describe =
        *std::ranges::find(wire::signatures(), std::string_view("cudnnGetTensorNdDescriptor"), &Signature::symbol);
    std::array<int, 3> sizes{};
    std::array<int, 3> strides{};
    int type = 0;
    int rank = 0;
    const std::array<Word, 6> question{call.arguments[1], sizes.size(),          to_word(&type),
                                       to_word(&rank),    to_word(sizes.data()), to_word(strides.data())};
    if (const Result status = Request(describe, call.major, question.data()).run(); status != cuda::success) {
        return status;
    }
    wire::Words words = arguments_of(call);
    const std::span lengths(from_word<const int*>(words[4]), static_cast<unsigned>(sizes[1]));
    if (words[3] == 0 || words[4] == 0 || words[5] == 0 || std::ranges::any_of(lengths, [](int n) { return n < 0; })) {
        return call.signature.library->invalid_value;
    }
    const std::array<driver::Bytes, 3> lists{
        {{from_word<void*>(words[3]), std::accumulate(lengths.begin(), lengths.end(), Word{0}) * sizeof(int)},
         {lengths.data(), lengths.size_bytes()},
         {from_word<void*>(words[5]), lengths.size_bytes()}}};
    std::ranges::transform(lists, &words[3], [](const driver::Bytes& list) { return to_word(&list); });
    return run_on_callers_stream(call.signature, call.major, words.data());
}

} // namespace

Result cublasSetVector(const Made& call) {
    return copy_vector(call);
}
Result cublasGetVector(const Made& call) {
    return copy_vector(call);
}
Result cublasSetVectorAsync(const Made& call) {
    return copy_vector(call);
}
Result cublasGetVectorAsync(const Made& call) {
    return copy_vector(call);
}
Result cublasSetMatrix(const Made& call) {
    return copy_matrix(call);
}
Result cublasGetMatrix(const Made& call) {
    return copy_matrix(call);
}
Result cublasSetMatrixAsync(const Made& call) {
    return copy_matrix(call);
}
Result cublasGetMatrixAsync(const Made& call) {
    return copy_matrix(call);
}

/// cuDNN writes only the elements that the attribute has, and callers ask for more than they have room for.
Result cudnnBackendGetAttribute(const Made& call) {
    enum At : std::size_t { room_at = 3, count_at, elements_at };
    wire::Words words = arguments_of(call);
    const Word type = static_cast<std::uint32_t>(words[wire::element_type_at]);
    auto* wanted = from_word<std::byte*>(words[elements_at]);
    const Word room = wanted != nullptr ? words[room_at] : 0;
    const std::size_t each = wire::element_bytes(type);
    driver::check(each != 0 && room < channel::max_answer_bytes / each ? cuda::success : cuda::invalid_value);
    std::vector<Word> elements(room * each / sizeof(Word) + 1);
    if (type == wire::descriptor_element) { // cuDNN fills in the program's own descriptors.
        std::copy_n(wanted, room * each, reinterpret_cast<std::byte*>(elements.data()));
    }
    Word count = UINT64_MAX;
    words[count_at] = to_word(&count);
    words[elements_at] = wanted != nullptr ? to_word(elements.data()) : 0;
    const Result status = Request(call.signature, call.major, words.data()).run();
    if (count != UINT64_MAX) {
        driver::store_if_wanted(from_word<Word*>(call.arguments[count_at]), count);
    }
    if (status == cuda::success) {
        if (type == wire::descriptor_element || type == wire::handle_element) {
            std::ranges::transform(elements, elements.begin(), Object::handle_of);
        }
        std::copy_n(reinterpret_cast<const std::byte*>(elements.data()), std::min(count, room) * each, wanted);
    }
    return status;
}

Result cudnnCTCLoss(const Made& call) {
    return forward_with_labels(call);
}

Result cudnnGetCTCLossWorkspaceSize(const Made& call) {
    return forward_with_labels(call);
}

/// As natively, reading the error clears it.
Result cudnnGetLastErrorString(const Made& call) {
    if (auto* text = from_word<char*>(call.arguments[0]); text != nullptr && call.arguments[1] > 0) {
        const std::size_t length =
            strnlen(last_dnn_error.data(), std::min(last_dnn_error.size(), call.arguments[1] - 1));
        *std::copy_n(last_dnn_error.data(), length, text) = '\0';
        last_dnn_error.front() = '\0';
    }
    return cuda::success;
}

} // namespace gpuvm::guestlib::maths::own
