#include "guestlib/common/share_device.hpp"

#include "gpuvm/channel/life_mark.hpp"
#include "gpuvm/channel/relay.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace gpuvm::guestlib {
namespace {

using channel::ShareState;

const char* device_path() {
    const char* named = secure_getenv(channel::device_variable);
    return named != nullptr && *named != '\0' ? named : channel::default_device;
}

/// Returns the cause and the fix. `error` is the errno of a device that could not be opened.
std::string why_not_usable(ShareState state, int error) {
    const std::string path = device_path();
    const std::string not_opened = "could not open " + path + ": " + std::strerror(error);
    switch (state) {
    case ShareState::no_device:
        return not_opened +
               "; this guest has no share of a GPU, or has not been restarted since 'gpuvm share' gave it one";
    case ShareState::no_permission:
        return not_opened + "; add this user to the group that owns that device, and log in again";
    case ShareState::wrong_device:
        return path + " is not the device of a shared GPU";
    case ShareState::service_down:
        return "the host does not serve this guest's share; on the host, run: gpuvm doctor";
    case ShareState::other_version:
        return "this guest's CUDA libraries are from another version of gpuvm than the host's; on the host, run "
               "'gpuvm prepare' for this guest";
    case ShareState::served:
        break;
    }
    return "";
}

} // namespace

ShareState ShareDevice::attach(const char* path) {
    fd_ = ::open(path, O_RDWR | O_CLOEXEC);
    if (fd_ < 0) {
        return errno == EACCES || errno == EPERM ? ShareState::no_permission : ShareState::no_device;
    }
    // A DAX device has no length, and starts at the window. The host's own file starts one chunk earlier.
    const off_t length = lseek(fd_, 0, SEEK_END);
    start_ = length > 0 ? channel::window_offset : 0;
    struct stat status {};
    if (fstat(fd_, &status) != 0 ||
        (S_ISREG(status.st_mode) && static_cast<std::size_t>(length) < start_ + channel::chunk_bytes)) {
        return ShareState::wrong_device;
    }
    void* mapped =
        mmap(nullptr, channel::chunk_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd_, static_cast<off_t>(start_));
    if (mapped == MAP_FAILED) { // NOLINT(performance-no-int-to-ptr)
        return ShareState::wrong_device;
    }
    header_ = static_cast<channel::Header*>(mapped);
    if (std::string_view(header_->magic.data(), header_->magic.size()) != channel::magic) {
        return ShareState::service_down;
    }
    if (header_->version != channel::layout_version) {
        return ShareState::other_version;
    }
    return is_served() ? ShareState::served : ShareState::service_down;
}

void ShareDevice::detach() const {
    if (header_ != nullptr) {
        munmap(header_, channel::chunk_bytes);
    }
    if (fd_ >= 0) {
        close(fd_);
    }
}

std::optional<ShareDevice> ShareDevice::open(std::string& fault) {
    ShareDevice device;
    const ShareState state = device.attach(device_path());
    fault = why_not_usable(state, errno);
    if (state == ShareState::served) {
        return device;
    }
    device.detach();
    return std::nullopt;
}

ShareState ShareDevice::state() noexcept {
    ShareDevice device;
    const ShareState state = device.attach(device_path());
    device.detach();
    return state;
}

bool ShareDevice::is_served() const {
    return channel::LifeMark::state_of(header_->service_mark) == channel::LifeMark::State::alive;
}

void ShareDevice::place_window() {
    window_ = header_->is_streamed != 0 ? channel::streamed_window_address : channel::window_address;
}

bool ShareDevice::map(std::size_t offset, std::size_t bytes) const {
    std::byte* address = in_window(offset);
    return mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd_,
                static_cast<off_t>(start_ + offset)) == address;
}

} // namespace gpuvm::guestlib
