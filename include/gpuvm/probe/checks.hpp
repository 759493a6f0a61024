#pragma once

#include "gpuvm/probe/gpu.hpp"

/// A file for each check. A check throws Failure, and adds its figures to `outcome` as it goes.
namespace gpuvm::probe {

void device_query(const Gpu& gpu, protocol::Outcome& outcome);
void vector_add(Gpu& gpu, protocol::Outcome& outcome);
void p2p(Gpu& sender, Gpu& receiver, protocol::Outcome& outcome);

} // namespace gpuvm::probe
