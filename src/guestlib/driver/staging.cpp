// The GPU cannot reach a guest's pageable memory. A small copy travels in a message. A larger one goes through a few
// pinned buffers, so that the CPU fills or empties one while the GPU copies another.

#include "guestlib/driver/staging.hpp"

#include "guestlib/driver/addresses.hpp"
#include "guestlib/driver/contexts.hpp"
#include "guestlib/driver/pinned_memory.hpp"
#include "guestlib/driver/twins.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <cstring>
#include <map>

namespace gpuvm::guestlib::driver {
namespace {

constexpr Word max_message_copy = Word{64} << 10U;
constexpr Word buffer_bytes = Word{1} << 20U;
constexpr std::size_t buffer_count = 4;
/// From this size on, the target of a download would not stay in a core's caches anyway.
constexpr Word least_uncached_bytes = Word{8} << 20U;

/// Copies without first reading the target into the cache, which nearly doubles the speed. memcpy does so too, but only
/// for more bytes than a buffer has.
void copy_past_cache(std::byte* target, const std::byte* source, std::size_t bytes) {
    std::size_t done = 0;
#ifdef __SSE2__
    constexpr std::size_t line = 64;
    done = std::min(bytes, channel::round_up(to_word(target), line) - to_word(target));
    std::memcpy(target, source, done);
    for (; done + line <= bytes; done += line) {
        for (std::size_t at = done; at < done + line; at += sizeof(__m128i)) {
            _mm_stream_si128(reinterpret_cast<__m128i*>(target + at),
                             _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + at)));
        }
    }
    _mm_sfence();
#endif
    std::memcpy(target + done, source + done, bytes - done);
}

struct Buffers {
    Word start;
    /// Each event follows the last copy of its buffer.
    std::array<Word, buffer_count> events;
};

struct SpareBuffers {
    std::mutex mutex;
    std::multimap<Word, Buffers> by_context;
};

/// Some whole rows, or a part of one row.
struct Piece {
    Word row = 0;
    Word column = 0;
    Word width = 0;
    Word count = 0;
};

/// Cuts rows into pieces that fit a buffer.
class Pieces {
public:
    Pieces(const Rows& rows, Word most_bytes) : rows_(rows), most_bytes_(most_bytes) {}

    [[nodiscard]] bool has_next() const { return row_ < rows_.count; }

    Piece next() {
        const Word width = std::min(rows_.width - column_, most_bytes_);
        const Word count = width == rows_.width ? std::min(most_bytes_ / width, rows_.count - row_) : 1;
        const Piece piece{row_, column_, width, count};
        column_ = (column_ + width) % rows_.width;
        row_ += column_ == 0 ? count : 0;
        return piece;
    }

private:
    Rows rows_;
    Word most_bytes_;
    Word row_ = 0;
    Word column_ = 0;
};

/// The buffers of one copy. They are spare again afterwards, also after a failure.
class Staging {
public:
    Staging(const Rows& rows, Word stream) : rows_(rows), stream_(stream), buffers_(take_buffers()) {}
    Staging(const Staging&) = delete;
    Staging& operator=(const Staging&) = delete;

    /// False if the share has no pinned memory left.
    explicit operator bool() const { return buffers_.has_value(); }

    /// A short copy is cut finer, so that it too overlaps the CPU's work with the GPU's. Between two hosts, each piece
    /// would cost more time than that saves.
    [[nodiscard]] Pieces pieces() const {
        const Word least_bytes = is_streamed() ? buffer_bytes : 2 * max_message_copy;
        return {rows_, std::clamp(channel::round_up(rows_.width * rows_.count / 4, 4096), least_bytes, buffer_bytes)};
    }

    void upload() {
        std::size_t index = 0;
        for (Pieces all = pieces(); all.has_next(); ++index) {
            const Piece piece = all.next();
            for (Word row = 0; row < piece.count; ++row) {
                std::memcpy(buffer(index) + row * piece.width, on_host(piece, row), piece.width);
            }
            // This wait comes before the next copy is sent, so the worker is free to answer it at once.
            if (index + 1 >= buffer_count && all.has_next()) {
                wait_for(index + 1);
            }
            queue_copy(piece, index, true);
        }
        wait_for(index - 1);
    }

    void download() {
        Pieces all = pieces();
        std::array<Piece, buffer_count> queued{};
        std::size_t sent = 0;
        for (std::size_t index = 0; index < sent || all.has_next(); ++index) {
            if (index > 0) {
                wait_for(index);
            }
            for (; sent < index + buffer_count && all.has_next(); ++sent) {
                queue_copy(queued.at(sent % buffer_count) = all.next(), sent, false);
            }
            if (index == 0) {
                wait_for(index);
            }
            const Piece piece = queued.at(index % buffer_count);
            if (piece.count == 1 && rows_.width >= least_uncached_bytes) {
                copy_past_cache(on_host(piece, 0), buffer(index), piece.width);
                continue;
            }
            for (Word row = 0; row < piece.count; ++row) {
                std::memcpy(on_host(piece, row), buffer(index) + row * piece.width, piece.width);
            }
        }
    }

    ~Staging() {
        if (!buffers_) {
            return;
        }
        try {
            if (std::uncaught_exceptions() > 0) {
                remote(Call::cuStreamSynchronize, stream_); // A copy may still be using a buffer.
            }
            auto& spare = immortal<SpareBuffers>();
            const std::lock_guard lock(spare.mutex);
            spare.by_context.emplace(current_context(), *buffers_);
        } catch (...) { // The worker has gone, so nobody needs the buffers.
        }
    }

private:
    static std::optional<Buffers> take_buffers() {
        auto& spare = immortal<SpareBuffers>();
        std::unique_lock lock(spare.mutex);
        if (const auto taken = spare.by_context.extract(current_context())) {
            return taken.mapped();
        }
        lock.unlock();
        Buffers buffers{allocate_pinned(buffer_count * buffer_bytes, 0), {}};
        if (buffers.start == 0) {
            return std::nullopt;
        }
        for (Word& event : buffers.events) {
            check(remote(Call::cuEventCreate, &event, cuda::event_without_timing));
        }
        return buffers;
    }

    [[nodiscard]] std::byte* buffer(std::size_t index) const {
        return from_word<std::byte*>(buffers_.value().start + index % buffer_count * buffer_bytes);
    }

    [[nodiscard]] std::byte* on_host(const Piece& piece, Word row) const {
        return rows_.host + (piece.row + row) * rows_.host_pitch + piece.column;
    }

    void wait_for(std::size_t index) const {
        check(remote(Call::cuEventSynchronize, buffers_.value().events.at(index % buffer_count)));
    }

    void queue_copy(const Piece& piece, std::size_t index, bool is_upload) const {
        const Word device = rows_.device + piece.row * rows_.device_pitch + piece.column;
        const Word pinned = to_word(buffer(index));
        const auto direction = is_upload ? channel::Direction::to_gpu : channel::Direction::from_gpu;
        if (piece.count == 1) {
            check(queue_pinned_copy(direction, pinned, device, piece.width, stream_));
        } else {
            const cuda::CopySide host{0, 0, 0,           0,          cuda::MemoryType::host, for_worker(pinned), 0,
                                      0, 0, piece.width, piece.count};
            const cuda::CopySide gpu{0,          0, 0, 0, cuda::MemoryType::device, 0, device, 0, 0, rows_.device_pitch,
                                     piece.count};
            const cuda::Copy3d copy{is_upload ? host : gpu, is_upload ? gpu : host, piece.width, piece.count, 1};
            if (is_upload) {
                queue_transfer(direction, pinned, piece.width * piece.count, stream_);
            }
            check(remote(Call::cuMemcpy3DAsync_v2, &copy, stream_));
            if (!is_upload) {
                queue_transfer(direction, pinned, piece.width * piece.count, stream_);
            }
        }
        check(remote(Call::cuEventRecord, buffers_.value().events.at(index % buffer_count), stream_));
    }

    Rows rows_;
    Word stream_;
    std::optional<Buffers> buffers_;
};

bool fits_message(const Rows& rows) {
    return rows.count == 1 && rows.width <= max_message_copy;
}

/// Calls `copy` with the host's and the device's address of each part of a row that fits a message.
template <typename Copy>
void copy_in_messages(const Rows& rows, Copy copy) {
    for (Word row = 0; row < rows.count; ++row) {
        for (Word column = 0; column < rows.width; column += max_message_copy) {
            check(copy(rows.host + row * rows.host_pitch + column, rows.device + row * rows.device_pitch + column,
                       std::min(rows.width - column, max_message_copy)));
        }
    }
}

} // namespace

void upload_pageable(const Rows& rows, Word stream, Timing timing) {
    if (!fits_message(rows)) {
        if (Staging staging(rows, stream); staging) {
            return staging.upload();
        }
    }
    copy_in_messages(rows, [&](const std::byte* host, Word device, Word bytes) {
        return remote(Call::gpuvmUpload, device, host, bytes, stream, timing == Timing::sync);
    });
}

void download_pageable(const Rows& rows, Word stream) {
    if (!fits_message(rows)) {
        if (Staging staging(rows, stream); staging) {
            return staging.download();
        }
    }
    copy_in_messages(rows, [&](std::byte* host, Word device, Word bytes) {
        return remote(Call::gpuvmDownload, host, device, bytes, stream);
    });
}

void forget_staging(Word context) {
    auto& spare = immortal<SpareBuffers>();
    const std::lock_guard lock(spare.mutex);
    spare.by_context.erase(context);
}

} // namespace gpuvm::guestlib::driver
