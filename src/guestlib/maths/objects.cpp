#include "guestlib/maths/objects.hpp"

#include "guestlib/common/notice.hpp"
#include "guestlib/driver/forward.hpp"

namespace gpuvm::guestlib::maths {
namespace {

constexpr std::size_t block_objects = 256;
using Block = std::array<Object, block_objects>;

/// A block never moves or ends, so that a lookup needs no lock.
std::array<std::atomic<Block*>, channel::maths::object_limit / block_objects> blocks;

struct UnusedObjects {
    std::mutex mutex;
    std::vector<Object*> given_back;
    Word next_number = 1;
};

} // namespace

Object& Object::take() {
    auto& unused = driver::immortal<UnusedObjects>();
    const std::lock_guard lock(unused.mutex);
    if (!unused.given_back.empty()) {
        Object& object = *unused.given_back.back();
        unused.given_back.pop_back();
        return object;
    }
    const Word number = unused.next_number;
    if (number == channel::maths::object_limit) {
        notice("a process on a shared GPU can have at most " + std::to_string(number - 1) +
               " handles and descriptors of the maths libraries");
        throw driver::Failure{channel::cuda::out_of_memory};
    }
    std::atomic<Block*>& block = blocks.at(number / block_objects);
    if (block == nullptr) {
        unused.given_back.reserve(number + block_objects); // So give_back cannot fail.
        block = new Block();
    }
    ++unused.next_number;
    Object& object = (*block)[number % block_objects];
    object.number_ = number;
    return object;
}

Object& Object::at(Word handle, std::uint8_t type) {
    const Word number = handle - first_handle;
    Block* block = number < channel::maths::object_limit ? blocks[number / block_objects].load() : nullptr;
    if (block == nullptr || (*block)[number % block_objects].type_ != type) {
        throw driver::Failure{channel::cuda::invalid_handle};
    }
    return (*block)[number % block_objects];
}

void Object::begin(std::uint8_t type, Word origin) {
    start_from(origin);
    mode.store(0, std::memory_order_relaxed);
    host_values.clear();
    type_.store(type, std::memory_order_release);
}

void Object::give_back() {
    type_.store(0, std::memory_order_relaxed);
    auto& unused = driver::immortal<UnusedObjects>();
    const std::lock_guard lock(unused.mutex);
    unused.given_back.push_back(this);
}

void Object::set(Word key, Word value) {
    const std::lock_guard lock(mutex_);
    std::erase_if(settings_, [&](const Setting& setting) { return setting.key == key; });
    settings_.push_back({key, value});
    driver::Fingerprint all;
    all.add(origin_);
    for (const Setting& setting : settings_) {
        all.add(setting.value);
    }
    fingerprint_.store(all.value(), std::memory_order_relaxed);
}

void Object::make_unique() {
    static std::atomic<Word> count = 0;
    driver::Fingerprint unique;
    unique.add(++count);
    start_from(unique.value());
}

void Object::start_from(Word origin) {
    const std::lock_guard lock(mutex_);
    origin_ = origin;
    settings_.clear();
    fingerprint_.store(origin, std::memory_order_relaxed);
}

} // namespace gpuvm::guestlib::maths
