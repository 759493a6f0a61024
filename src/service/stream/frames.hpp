#pragma once

#include "gpuvm/channel/relay.hpp"

/// What two hosts send each other over the SSH connections of a share whose cards are on one of them, the *lender*.
///
/// The guest's host keeps one connection that watches the share, and one for each guest process. Each side first
/// sends a line with its version, and then frames. A frame is a FrameHeader, the struct of its kind, and more bytes.
namespace gpuvm::service::stream {

/// The version of these frames. The two hosts must also have the same channel::layout_version.
inline constexpr unsigned frames_version = 1;

enum class FrameKind : std::uint32_t {
    /// Says only that the sender is alive.
    ping,
    /// The first frame to the lender is one of these two. `join` has a channel::CardList.
    watch,
    join,
    /// To the lender: the next bytes of the ring.
    calls,
    /// From the lender: a std::uint64_t, which counts the bytes of `calls` that it has put on its ring.
    calls_taken,
    /// From the lender: an AnswerPart, and the mailbox's data.
    answer,
    /// From the lender: a PostedCallback, and its text. It waits for `callback_done`.
    callback,
    callback_done,
    /// In both directions: a std::uint64_t with an offset in the window, and the pinned memory from there on.
    pinned_data,
    /// To the lender: a channel::TwinRequest. `twin_answer` has the std::uint32_t that answers it.
    twin_request,
    twin_answer,
    /// From the lender: the UsedBytes of the process.
    used_bytes,
    /// From the lender: a FarewellResult, and its text. It is the last frame.
    farewell,
    /// From the lender to a watcher: a ShareView, and the share's status as JSON.
    description,
};

struct FrameHeader {
    FrameKind kind;
    /// The length of what follows this header.
    std::uint32_t bytes;
};

struct AnswerPart {
    std::uint32_t mailbox;
    std::int32_t result;
    std::uint32_t bytes_left;
    std::uint32_t has_output;
};

struct PostedCallback {
    std::uint64_t number;
    std::int32_t status;
    std::int32_t text_descriptor;
};

using UsedBytes = std::array<std::uint64_t, channel::max_cards>;

/// What the header of the lender's file says about the share.
struct ShareView {
    /// It is 0 if the lender does not serve the share.
    std::uint64_t card_count;
    std::uint64_t limit_bytes;
    UsedBytes used_bytes;
    std::array<channel::Card, channel::max_cards> cards;
};

/// The most bytes of the ring or of pinned memory in one frame.
inline constexpr std::size_t max_piece_bytes = std::size_t{1} << 17U;
/// How many bytes of calls may be on their way to the lender's ring. The lender always has room for them. So it can
/// read on while its ring is full, which it must, since the worker may be waiting for a later frame.
inline constexpr std::size_t call_window_bytes = std::size_t{4} << 20U;

} // namespace gpuvm::service::stream
