#pragma once

#include "gpuvm/channel/relay.hpp"
#include "guestlib/driver/forward.hpp"

/// Pinned memory whose GPU is on another host. channel/relay.hpp explains the twins.
namespace gpuvm::guestlib::driver {

/// Copies between device memory and pinned memory, in the order of the stream, and does not wait for the GPU. If the
/// GPU is on another host, the data goes through the twin, and the range must lie in one allocation.
[[nodiscard]] Result queue_pinned_copy(channel::Direction direction, Word pinned, Word device, Word bytes, Word stream,
                                       Wait wait = Wait::as_listed);

/// Queues the transfer of a range of pinned memory to or from its twin. It does nothing if the GPU is on this host.
void queue_transfer(channel::Direction direction, Word pinned, Word bytes, Word stream);

/// Says that a GPU on another host does not support `what`, which must be a literal, and throws Failure.
[[noreturn]] void refuse_across_hosts(const char* what);

} // namespace gpuvm::guestlib::driver
