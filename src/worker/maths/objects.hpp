#pragma once

#include "gpuvm/channel/maths.hpp"
#include "worker/driver.hpp"

#include <memory>
#include <mutex>
#include <vector>

namespace gpuvm::worker::maths {

struct alignas(channel::maths::alignment) HostValue {
    channel::maths::Scalar bytes;
};

/// A handle or a descriptor of a maths library.
struct Object {
    Word real = 0;
    /// It is 0 for a number that names nothing.
    std::uint8_t type = 0;
    unsigned major = 0;
    /// The pointer mode, which is 0 if scalars are on the host.
    unsigned mode = 0;
    /// The driver's handle of the stream that the object's work goes to.
    Word stream = 0;
    /// What the tensors of a variant pack point to that cuDNN takes by value.
    std::shared_ptr<std::vector<HostValue>> host_values = {};
};

/// The libraries' objects, by the numbers that the guest has chosen. A library gets only live objects of its own.
class Objects {
public:
    /// Throws Refusal unless the number names an object of that type and major version.
    [[nodiscard]] Object at(Word number, std::uint8_t type, unsigned major) const {
        const std::lock_guard lock(mutex_);
        if (number >= all_.size() || all_[number].type != type || all_[number].major != major) {
            throw Refusal{cuda::invalid_handle};
        }
        return all_[number];
    }

    /// Returns 0 if the guest does not have the object.
    [[nodiscard]] Word number_of(Word real, std::uint8_t type) const {
        const std::lock_guard lock(mutex_);
        const auto found =
            std::ranges::find_if(all_, [&](const Object& one) { return one.real == real && one.type == type; });
        return found != all_.end() ? static_cast<Word>(found - all_.begin()) : 0;
    }

    /// The number must be below channel::maths::object_limit.
    void store(Word number, Object object) {
        const std::lock_guard lock(mutex_);
        all_.resize(std::max<std::size_t>(all_.size(), number + 1));
        all_[number] = std::move(object);
    }

    /// Changes an object, unless another thread has ended it meanwhile.
    template <typename Change>
    void change(Word number, Word real, Change change) {
        const std::lock_guard lock(mutex_);
        if (all_.at(number).real == real) {
            change(all_[number]);
        }
    }

private:
    mutable std::mutex mutex_;
    std::vector<Object> all_;
};

} // namespace gpuvm::worker::maths
