#include "guestlib/common/notice.hpp"
#include "guestlib/common/share_device.hpp"
#include "guestlib/nvml/calls.hpp"

#include <memory>

// Starts and ends NVML. The state is two atomic words and no lock, so a child can go on after any fork.
namespace gpuvm::guestlib::nvml {
namespace {

std::atomic<const ShareDevice*> opened_share;
/// How many calls of nvmlInit have had no nvmlShutdown yet.
std::atomic<unsigned> start_count;

/// Opens the share unless it is open. The first failure prints its cause.
bool open_share() {
    static std::atomic<bool> has_complained;
    if (opened_share != nullptr) {
        return true;
    }
    std::string fault;
    const std::optional<ShareDevice> share = ShareDevice::open(fault);
    if (!share) {
        if (!has_complained.exchange(true)) {
            notice(fault);
        }
        return false;
    }
    auto kept = std::make_unique<ShareDevice>(*share);
    if (const ShareDevice* none = nullptr; opened_share.compare_exchange_strong(none, kept.get())) {
        (void)kept.release(); // NOLINT(bugprone-unused-return-value): the share stays open until the process ends
    }
    return true;
}

bool is_share_served() {
    return open_share() && opened_share.load()->is_served();
}

} // namespace

Result readiness() {
    if (start_count == 0) {
        return Result::uninitialized;
    }
    return opened_share.load()->is_served() ? Result::success : Result::gpu_is_lost;
}

const channel::Header& the_share() {
    return opened_share.load()->header();
}

Result give_text(std::string_view text, char& buffer, unsigned room) {
    if (text.size() >= room) {
        return Result::insufficient_size;
    }
    (&buffer)[text.copy(&buffer, text.size())] = '\0';
    return Result::success;
}

Result init_v2() {
    if (!is_share_served()) {
        return Result::driver_not_loaded;
    }
    ++start_count;
    return Result::success;
}

Result init_with_flags(unsigned /*flags*/) {
    return init_v2();
}

Result shutdown() {
    for (unsigned count = start_count; count != 0;) {
        if (start_count.compare_exchange_weak(count, count - 1)) {
            return Result::success;
        }
    }
    return Result::uninitialized;
}

const char* error_string(int result) {
    switch (static_cast<Result>(result)) {
    case Result::success:
        return "no error";
    case Result::uninitialized:
        return "nvmlInit has not been called";
    case Result::invalid_argument:
        return "an argument is invalid";
    case Result::not_supported:
        return "a shared GPU does not support this";
    case Result::no_permission:
        return "permission is denied";
    case Result::not_found:
        return "there is no such GPU or process";
    case Result::insufficient_size:
        return "the buffer is too small";
    case Result::driver_not_loaded:
        return "this guest cannot reach a shared GPU";
    case Result::gpu_is_lost:
        return "the host no longer serves this guest's share";
    case Result::argument_version_mismatch:
        return "a struct has the wrong version";
    case Result::unknown:
        break;
    }
    return "an unknown error";
}

Result system_get_cuda_driver_version_v2(int& version) {
    if (!is_share_served()) {
        return Result::driver_not_loaded;
    }
    version = the_share().cards.front().cuda_version;
    return Result::success;
}

Result system_get_driver_version(char& buffer, unsigned room) {
    return give_text(text_in(the_share().cards.front().driver_version), buffer, room);
}

/// NVML's version is the major version of CUDA, and then the driver's version.
Result system_get_nvml_version(char& buffer, unsigned room) {
    const channel::Card& card = the_share().cards.front();
    return give_text((std::to_string(card.cuda_version / 1000) + ".").append(text_in(card.driver_version)), buffer,
                     room);
}

} // namespace gpuvm::guestlib::nvml
