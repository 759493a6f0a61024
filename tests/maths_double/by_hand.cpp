// The functions of cuDNN whose arguments the tables do not describe fully, and one that the guest needs for them.

#include "call.hpp"
#include "object.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace maths_double {
namespace {

/// The second size of the tensor is the size of the batch.
Call& add_labels(Call& call, Object* tensor, const int* labels, const int* lengths, const int* input_lengths) {
    const long batch = tensor->items<int>(Object::first_input).at(1);
    return call.in(labels, 4 * std::accumulate(lengths, lengths + batch, 0L))
        .in(lengths, 4 * batch)
        .in(input_lengths, 4 * batch);
}

} // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): cuDNN's names
extern "C" {

int cudnnGetTensorNdDescriptor(Object* tensor, int room, int* type, int* rank, int* sizes, int* strides) {
    Call call(__func__, "wait");
    call.object(tensor, "tensor").integer(room).out(type, 4).out(rank, 4).out(sizes, 4L * room).out(strides, 4L * room);
    const int status = call.status();
    if (tensor != nullptr && sizes != nullptr) {
        tensor->values[Object::first_input].copy(reinterpret_cast<char*>(sizes), 4 * static_cast<std::size_t>(room));
    }
    return status;
}

int cudnnGetCTCLossWorkspaceSize(void* handle, Object* probabilities, void* gradients, const int* labels,
                                 const int* lengths, const int* input_lengths, int algorithm, void* loss, void* bytes) {
    Call call(__func__, "wait");
    call.object(handle, "dnn").object(probabilities, "tensor").object(gradients, "tensor");
    add_labels(call, probabilities, labels, lengths, input_lengths);
    return call.integer(algorithm).object(loss, "ctc").out(bytes, 8).status();
}

int cudnnCTCLoss(void* handle, Object* probabilities, void* input, const int* labels, const int* lengths,
                 const int* input_lengths, void* costs, void* gradients, void* output, int algorithm, void* loss,
                 void* workspace, long bytes) {
    Call call(__func__, "wait");
    call.object(handle, "dnn").object(probabilities, "tensor").device(input);
    add_labels(call, probabilities, labels, lengths, input_lengths);
    call.device(costs).object(gradients, "tensor").device(output).integer(algorithm).object(loss, "ctc");
    return call.device(workspace).integer(bytes).status();
}

/// Gives what has been set. For descriptors, cuDNN copies the settings into those that the caller has made.
int cudnnBackendGetAttribute(Object* descriptor, int attribute, int type, long room, long* count, char* elements) {
    Call call(__func__, "wait");
    if (const int status = call.object(descriptor, "backend").integer(attribute).integer(type).integer(room).status()) {
        return status;
    }
    const std::string& value = descriptor->values[attribute];
    const long stored = std::ssize(value) / bytes_of_element(type);
    if (count != nullptr) {
        *count = stored;
    }
    const auto given = static_cast<std::size_t>(elements != nullptr ? std::min(stored, room) : 0);
    if (type != descriptor_element) {
        value.copy(elements, given * static_cast<std::size_t>(bytes_of_element(type)));
        return 0;
    }
    for (std::size_t at = 0; at < given; ++at) {
        const Object& source = *static_cast<Object*>(descriptor->items<void*>(attribute).at(at));
        Object& target = *reinterpret_cast<Object**>(elements)[at];
        target.settings = source.settings;
        target.values = source.values;
    }
    return 0;
}

void cudnnGetLastErrorString(char* text, std::size_t room) {
    text[std::exchange(last_error(), "").copy(text, room - 1)] = '\0';
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

} // namespace maths_double
