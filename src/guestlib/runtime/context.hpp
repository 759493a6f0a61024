#pragma once

#include "guestlib/runtime/types.hpp"

/// Which device and context a thread's calls use. As with NVIDIA's runtime, that is the driver's current context, also
/// one that the program has made itself. A thread without one gets the primary context of its device.
namespace gpuvm::guestlib::runtime {

inline constexpr int max_devices = 64;

/// Loads and initialises the driver. After one success it does nothing.
void start_driver();

void check_device(int device);

/// The thread's device. Asking for it makes no context.
int current_device();

/// Returns the device's primary context, which the runtime then keeps until a reset.
Context retain_primary(int device);

/// Gives the thread a current context, if it has none.
void use_context();

/// The context that the thread's last use_context found or made.
Context current_context();

/// Makes the thread's primary context again if the program has reset it through the driver, and tells whether it did.
bool revive_context();

} // namespace gpuvm::guestlib::runtime
