#include "guestlib/driver/kernels.hpp"

#include "guestlib/driver/own_calls.hpp"

#include <cstring>
#include <map>
#include <unordered_map>

namespace gpuvm::guestlib::driver {
namespace {

struct KnownKernels {
    std::mutex mutex;
    /// Keeps `attributes` in the order in which the driver gets them. Launches do not wait for it.
    std::mutex setting_mutex;
    std::unordered_map<Word, std::shared_ptr<Kernel>> by_handle;
    /// The attributes that have been set, by handle, device and attribute. A function has the device -1.
    std::map<std::tuple<Word, int, int>, int> attributes;
};

/// Returns the buffer that a launch's `extra` names.
Bytes parameter_buffer(void** extra) {
    enum Key : Word { end, buffer, size };
    Bytes found{nullptr, 0};
    for (; to_word(extra[0]) != end; extra += 2) {
        check(to_word(extra[0]) <= size ? cuda::success : cuda::invalid_value);
        if (to_word(extra[0]) == buffer) {
            found.data = extra[1];
        } else {
            found.size = required(static_cast<const std::size_t*>(extra[1]));
        }
    }
    return found;
}

/// A new value of an attribute can make a configuration fail that has worked. Many programs set the same value before
/// each launch, and that costs no round trip.
template <typename Set>
Result set_attribute(Word function, int device, int attribute, int value, Set set) {
    auto& known = immortal<KnownKernels>();
    std::unique_lock lock(known.mutex);
    const auto earlier = known.attributes.find({function, device, attribute});
    if (earlier != known.attributes.end() && earlier->second == value) {
        return cuda::success;
    }
    lock.unlock();
    const std::lock_guard setting(known.setting_mutex);
    check(set());
    // A kernel and its function share their attributes, so every configuration has to prove itself again.
    ++process.attribute_changes;
    lock.lock();
    known.attributes[{function, device, attribute}] = value;
    return cuda::success;
}

} // namespace

std::shared_ptr<Kernel> Kernel::find(Word function) {
    auto& known = immortal<KnownKernels>();
    std::unique_lock lock(known.mutex);
    if (const auto found = known.by_handle.find(function); found != known.by_handle.end()) {
        return found->second;
    }
    lock.unlock();
    auto kernel = std::make_shared<Kernel>();
    for (;;) {
        Parameter parameter{};
        const Result result =
            remote(Call::cuFuncGetParamInfo, function, kernel->parameters_.size(), &parameter.offset, &parameter.bytes);
        if (result == cuda::invalid_value) {
            break;
        }
        check(result);
        kernel->parameters_.push_back(parameter);
        kernel->parameter_bytes_ = std::max(kernel->parameter_bytes_, parameter.offset + parameter.bytes);
    }
    lock.lock();
    return known.by_handle[function] = kernel;
}

void Kernel::pack(void** parameters, void** extra, std::byte* packed) const {
    check(parameters == nullptr || extra == nullptr ? cuda::success : cuda::invalid_value);
    if (parameters != nullptr) {
        for (const Parameter& parameter : parameters_) {
            std::memcpy(packed + parameter.offset, &required(static_cast<const std::byte*>(*parameters++)),
                        parameter.bytes);
        }
    } else if (parameter_bytes_ > 0) {
        const Bytes buffer = parameter_buffer(&required(extra));
        check(buffer.size >= parameter_bytes_ ? cuda::success : cuda::invalid_value);
        std::memcpy(packed, &required(static_cast<const std::byte*>(buffer.data)), parameter_bytes_);
    }
}

void forget_kernels() {
    auto& known = immortal<KnownKernels>();
    const std::lock_guard lock(known.mutex);
    known.by_handle.clear();
    known.attributes.clear();
    ++process.attribute_changes;
}

Result own::cuFuncSetAttribute(Word function, int attribute, int value) {
    return set_attribute(function, -1, attribute, value,
                         [&] { return remote(Call::cuFuncSetAttribute, function, attribute, value); });
}

Result own::cuKernelSetAttribute(int attribute, int value, Word kernel, int device) {
    return set_attribute(kernel, device, attribute, value,
                         [&] { return remote(Call::cuKernelSetAttribute, attribute, value, kernel, device); });
}

} // namespace gpuvm::guestlib::driver
