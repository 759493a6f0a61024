#include "guestlib/maths/entry.hpp"

#include "guestlib/common/notice.hpp"
#include "guestlib/driver/contexts.hpp"
#include "guestlib/driver/own_calls.hpp"
#include "guestlib/maths/own_calls.hpp"
#include "guestlib/maths/per_thread_streams.hpp"

#include <cstring>

namespace gpuvm::guestlib::maths {
namespace {

struct OwnCall {
    std::uint32_t number;
    Result (*function)(const own::Made&);
};

constexpr OwnCall all_own_calls[] = {
// NOLINT(modernize-avoid-c-arrays)
#include "generated/maths_own.inc"
};

/// Does what the runtime inside each of NVIDIA's libraries does: it starts the driver, and gives a thread without a
/// context the primary context of the first device.
void start_for(const Signature& signature) {
    using channel::maths::Way;
    if (driver::process.connection.load(std::memory_order_acquire) == nullptr) [[unlikely]] {
        driver::check(driver::own::cuInit(0));
    }
    if (driver::current_context() == 0 && signature.way != Way::info) [[unlikely]] {
        Word context = 0;
        driver::check(driver::own::cuDevicePrimaryCtxRetain(&context, 0));
        driver::check(driver::own::cuCtxSetCurrent(context));
    }
    // A library reads them as it loads, or as it makes a handle.
    if (static std::atomic<bool> are_sent = false; signature.way == Way::open || !are_sent) {
        for (std::size_t index = 0; index < channel::maths::variables.size(); ++index) {
            if (const char* value = std::getenv(channel::maths::variables.at(index))) {
                driver::check(driver::remote(driver::Call::gpuvmSetMathsVariable, index, value));
            }
        }
        are_sent = true;
    }
}

Result run_call(const Signature& signature, unsigned major, const Word* arguments) noexcept {
    try {
        const auto* found = std::ranges::find(all_own_calls, signature.number, &OwnCall::number);
        const auto function = found != std::end(all_own_calls) ? found->function : nullptr;
        if (function != own::cudnnGetLastErrorString) { // That call needs no GPU.
            start_for(signature);
        }
        return function != nullptr ? function({signature, major, arguments})
                                   : run_on_callers_stream(signature, major, arguments);
    } catch (...) {
        return signature.library->status_for(driver::result_of_exception());
    }
}

const char* keep_text(const Note& note) noexcept try {
    return driver::lasting_text({note.data(), strnlen(note.data(), note.size())});
} catch (const std::bad_alloc&) {
    return "out of memory";
}

} // namespace
} // namespace gpuvm::guestlib::maths

std::uint64_t gpuvm_maths_call(std::uint32_t number, unsigned major, const std::uint64_t* arguments) noexcept {
    using namespace gpuvm::guestlib::maths;
    using gpuvm::channel::maths::Returns;
    const Signature* signature = gpuvm::channel::maths::find_signature(number);
    if (signature == nullptr) {
        gpuvm::guestlib::notice("gpuvm's libraries were replaced while this program ran; start it again");
        std::abort(); // Without its signature, not even the call's way to fail is known.
    }
    const Result status = run_call(*signature, major, arguments);
    if (signature->returns == Returns::text) {
        return gpuvm::channel::to_word(status == 0 ? keep_text(returned_note) : "the shared GPU is not available");
    }
    Word returned = 0;
    if (signature->returns == Returns::number && status == 0) {
        std::memcpy(&returned, returned_note.data(), sizeof returned);
    }
    return signature->returns == Returns::status ? static_cast<Word>(status) : returned;
}

std::uint64_t gpuvm_maths_refuse(const char* symbol, int status) noexcept {
    gpuvm::guestlib::notice_unsupported(symbol, "gpuvm does not forward this call; pass a whole GPU through with "
                                                "'gpuvm attach'");
    return static_cast<std::uint64_t>(status);
}
