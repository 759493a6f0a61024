#include "probe/kernel_log_reader.hpp"

#include "gpuvm/base/limits.hpp"
#include "gpuvm/nvidia/kernel_log.hpp"

#include <fcntl.h>

#include <cstdio>
#include <memory>

namespace gpuvm::probe {
namespace {

/// Reads the kernel's messages from the journal. Most distributions let only root read /dev/kmsg, but let the first
/// user of a cloud image read the journal.
protocol::KernelMessages read_journal() {
    constexpr const char* command =
        "timeout 5 journalctl --dmesg --quiet --no-pager --output=cat --lines=20000 </dev/null 2>/dev/null";
    const std::unique_ptr<FILE, int (*)(FILE*)> output(popen(command, "re"), pclose); // NOLINT(cert-env33-c): constant
    const std::string text = output ? read_all(fileno(output.get()), limits::guest_output_bytes).value_or("") : "";
    return text.empty() ? std::nullopt : std::optional(nvidia::driver_messages(text));
}

} // namespace

KernelLogReader::KernelLogReader() : device_(Fd::open("/dev/kmsg", O_RDONLY | O_NONBLOCK)) {}

protocol::KernelMessages KernelLogReader::read_existing() {
    return device_ ? read_new() : read_journal();
}

protocol::KernelMessages KernelLogReader::read_new() {
    if (!device_) {
        return std::nullopt;
    }
    // Each read gives one record. EPIPE means that older ones have been overwritten.
    std::string records;
    for (long count = 1; count > 0 || (count < 0 && errno == EPIPE);) {
        count = read_some(device_.get(), records);
    }
    return nvidia::driver_messages(records);
}

} // namespace gpuvm::probe
