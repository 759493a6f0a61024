#pragma once

#include "gpuvm/channel/layout.hpp"
#include "gpuvm/channel/share_state.hpp"

#include <optional>
#include <string>

namespace gpuvm::guestlib {

/// The device behind which a guest process finds its share. It stays open and mapped until the process ends.
class ShareDevice {
public:
    /// Opens the device and maps its header. Returns nothing, and sets `fault` to a line with the cause and the fix,
    /// if there is no share or if no service serves it.
    [[nodiscard]] static std::optional<ShareDevice> open(std::string& fault);
    /// Returns whether `open` would succeed now, and why not. It keeps nothing open.
    [[nodiscard]] static channel::ShareState state() noexcept;

    [[nodiscard]] channel::Header& header() const { return *header_; }
    [[nodiscard]] bool is_served() const;

    /// Chooses the window's address, which depends on where the cards are now. The functions below need that.
    void place_window();
    /// Returns whether the share's cards are on another host.
    [[nodiscard]] bool is_streamed() const { return window_ != channel::window_address; }
    /// Returns the fixed address of the window in this process.
    [[nodiscard]] std::uintptr_t window() const { return window_; }
    [[nodiscard]] std::byte* in_window(std::size_t offset) const {
        return reinterpret_cast<std::byte*>(window_ + offset); // NOLINT(performance-no-int-to-ptr)
    }

    /// Maps whole chunks of the window at their fixed address, which the caller has reserved.
    [[nodiscard]] bool map(std::size_t offset, std::size_t bytes) const;

private:
    ShareDevice() = default;

    /// Opens the device and maps its header, as far as that is possible. If it cannot be opened, errno says why.
    [[nodiscard]] channel::ShareState attach(const char* path);
    void detach() const;

    int fd_ = -1;
    /// Where the window starts in the device.
    std::size_t start_ = 0;
    channel::Header* header_ = nullptr;
    std::uintptr_t window_ = channel::window_address;
};

} // namespace gpuvm::guestlib
