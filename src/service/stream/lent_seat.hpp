#pragma once

#include "service/stream/wire.hpp"
#include "service/system.hpp"

namespace gpuvm::service::stream {

/// Takes a seat in the lender's `file` as a guest process would, and copies between it and the connection until either
/// ends. The process gives up root first. Throws Ending, WireError or `system-error`.
void serve_lent_seat(Wire& wire, Fd file, const std::string& uuid, const channel::CardList& cards);

} // namespace gpuvm::service::stream
