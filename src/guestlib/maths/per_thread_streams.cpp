#include "guestlib/maths/per_thread_streams.hpp"

#include "guestlib/driver/contexts.hpp"

#include <map>

namespace gpuvm::guestlib::maths {
namespace {

/// A handle whose stream is cudaStreamPerThread.
struct Follower {
    struct Setting {
        const Signature* signature;
        channel::maths::Words arguments;
    };

    std::mutex mutex;
    /// The stream that the handle has in the worker.
    Word stream = 0;
    /// The call that has set the stream, and a later one that has set a workspace. cuBLAS forgets its workspace with
    /// each new stream.
    std::vector<Setting> settings;
};

struct Followers {
    std::mutex mutex;
    std::map<Word, std::shared_ptr<Follower>> by_handle;
};

std::atomic<bool> has_had_followers = false;

/// Replaces what is known about a handle. Null forgets it.
void store_follower(Word handle, std::shared_ptr<Follower> follower) {
    auto& followers = driver::immortal<Followers>();
    const std::lock_guard lock(followers.mutex);
    if (follower) {
        has_had_followers = true;
        followers.by_handle[handle] = std::move(follower);
    } else {
        followers.by_handle.erase(handle);
    }
}

std::shared_ptr<Follower> find_follower(Word handle) {
    auto& followers = driver::immortal<Followers>();
    const std::lock_guard lock(followers.mutex);
    const auto found = followers.by_handle.find(handle);
    return found != followers.by_handle.end() ? found->second : nullptr;
}

void note_setting(Follower& follower, const Signature& signature, const Word* arguments) {
    std::erase_if(follower.settings, [&](const Follower::Setting& setting) { return setting.signature == &signature; });
    auto& setting = follower.settings.emplace_back(Follower::Setting{&signature, {}});
    std::copy_n(arguments, signature.arguments.size(), setting.arguments.begin());
}

Result run_on_follower(Follower& follower, const Signature& signature, unsigned major, const Word* arguments) {
    using channel::maths::Way;
    const std::lock_guard lock(follower.mutex);
    if (signature.arguments.back().kind == channel::maths::Kind::got_stream) {
        driver::required(channel::from_word<Word*>(arguments[1])) = channel::cuda::per_thread_stream;
        return channel::cuda::success;
    }
    if (signature.way != Way::info && follower.stream != driver::own_default_stream()) {
        for (const Follower::Setting& setting : follower.settings) {
            if (const Result status = Request(*setting.signature, major, setting.arguments.data()).run()) {
                return status;
            }
        }
        follower.stream = driver::own_default_stream();
    }
    const Result status = Request(signature, major, arguments).run();
    if (status == channel::cuda::success && signature.way == Way::set &&
        signature.arguments[1].kind == channel::maths::Kind::device) {
        note_setting(follower, signature, arguments);
    }
    return status;
}

} // namespace

Result run_on_callers_stream(const Signature& signature, unsigned major, const Word* arguments) {
    using channel::maths::Kind;
    using channel::maths::Way;
    const bool sets_stream = signature.way == Way::set && signature.arguments.back().kind == Kind::stream;
    const bool follows = sets_stream && arguments[1] == channel::cuda::per_thread_stream;
    if ((!follows && !has_had_followers.load(std::memory_order_relaxed)) || signature.arguments.empty() ||
        !channel::maths::is_object(signature.arguments.front().kind)) [[likely]] {
        return Request(signature, major, arguments).run();
    }
    const Word handle = static_cast<std::uint32_t>(arguments[0]);
    if (!sets_stream && signature.way != Way::end) {
        const auto follower = find_follower(handle);
        return follower ? run_on_follower(*follower, signature, major, arguments)
                        : Request(signature, major, arguments).run();
    }
    if (!sets_stream) { // Another thread may get the handle's number as soon as the call has ended it.
        store_follower(handle, nullptr);
    }
    const Result status = Request(signature, major, arguments).run();
    if (status == channel::cuda::success && sets_stream) {
        const auto follower = follows ? std::make_shared<Follower>() : nullptr;
        if (follower) {
            follower->stream = driver::own_default_stream();
            note_setting(*follower, signature, arguments);
        }
        store_follower(handle, follower);
    }
    return status;
}

} // namespace gpuvm::guestlib::maths
