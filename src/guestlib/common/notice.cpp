#include "guestlib/common/notice.hpp"

#include <array>
#include <atomic>
#include <cstdio>

namespace gpuvm::guestlib {

void notice(std::string_view text) noexcept {
    (void)std::fprintf(stderr, "gpuvm: %.*s\n", static_cast<int>(text.size()), text.data());
}

void notice_unsupported(const char* what, const char* reason) noexcept {
    static std::array<std::atomic<const char*>, 4096> printed;
    for (std::atomic<const char*>& entry : printed) {
        const char* earlier = nullptr;
        if (entry.compare_exchange_strong(earlier, what)) {
            (void)std::fprintf(stderr, "gpuvm: a shared GPU does not support %s: %s\n", what, reason);
            return;
        }
        if (earlier == what) {
            return;
        }
    }
}

} // namespace gpuvm::guestlib
