#include "guestlib/driver/forward.hpp"

#include "guestlib/common/notice.hpp"
#include "guestlib/driver/contexts.hpp"
#include "guestlib/driver/known_calls.hpp"

#include <cstdio>
#include <cstring>
#include <set>
#include <vector>

namespace gpuvm::guestlib::driver {
namespace {

using channel::Kind;

struct Counts {
    std::atomic<Word> sent;
    std::atomic<Word> round_trips;
};
constinit Counts counts{};

const bool traces = [] {
    const char* value = std::getenv("GPUVM_SHARE_TRACE");
    return value != nullptr && std::string_view(value) == "1";
}();

/// Returns an argument's Word in the message, and sets `input` to where its bytes are.
Word encode(const channel::Argument& argument, Word value, const void*& input) {
    input = from_word<const void*>(value);
    switch (argument.kind) {
    case Kind::int32:
    case Kind::attribute:
        return static_cast<std::uint32_t>(value);
    case Kind::handle:
        return argument.handle == channel::HandleKind::stream ? resolve_stream(value) : value;
    case Kind::count: // With a null list, the program need not have set its count.
        return value != 0 ? std::min(*from_word<const Word*>(value), Word{1} << 40U) + 1 : 0;
    case Kind::text:
        return value != 0 ? std::strlen(from_word<const char*>(value)) + 2 : 0;
    default:
        break;
    }
    if (argument.kind > Kind::text) {
        input = from_word<const Bytes*>(value)->data;
        return from_word<const Bytes*>(value)->size + 1;
    }
    return argument.kind < Kind::in || value == 0 ? value : 1;
}

/// Prints what kernels have printed, through the program's own streams, so that it is in order with the program's text.
void print_worker_output() {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    std::vector<char> text(channel::output_piece_bytes);
    int descriptor = 0;
    for (std::uint32_t length = 0;
         remote(Call::gpuvmReadOutput, &descriptor, &length, text.data()) == cuda::success && length > 0;) {
        (void)std::fwrite(text.data(), 1, std::min<std::size_t>(length, text.size()),
                          descriptor == 1 ? stdout : stderr);
    }
}

channel::MessageHeader header_for(std::uint32_t function) {
    ThreadState& thread = this_thread;
    if (static std::atomic<std::uint32_t> threads = 0; thread.number == 0) {
        thread.number = ++threads;
    }
    return {0, function, thread.context, channel::no_mailbox, thread.number};
}

/// Answers a "query" from memory if it can.
Result ask_once(const channel::Signature& signature, std::span<const Bytes> pieces, std::span<const Target> targets) {
    Fingerprint question;
    question.add(signature.number);
    question.add(current_context());
    question.add(process.attribute_changes + process.state_changes);
    for (const Bytes& piece : pieces) {
        question.add(piece);
    }
    if (!process.has_faulted && !this_thread.runs_host_functions && recall_answer(question.value(), targets)) {
        return cuda::success;
    }
    const Result result = exchange(signature.symbol, signature.number, pieces, targets, signature.way);
    if (result == cuda::success) {
        note_answer(question.value(), targets);
    }
    return result;
}

/// Tells whether a call can change a kernel's occupancy, or the state of a primary context.
bool changes_answers(Call call) {
    constexpr std::array calls{Call::cuFuncSetCacheConfig,         Call::cuKernelSetCacheConfig,
                               Call::cuCtxSetCacheConfig,          Call::cuCtxSetFlags,
                               Call::cuDevicePrimaryCtxRetain,     Call::cuDevicePrimaryCtxRelease_v2,
                               Call::cuDevicePrimaryCtxReset_v2,   Call::cuDevicePrimaryCtxSetFlags,
                               Call::cuDevicePrimaryCtxSetFlags_v2};
    return std::ranges::find(calls, call) != calls.end();
}

} // namespace

Result forward(Call call, const channel::Words& arguments, Wait wait) {
    const channel::Signature& signature = signature_of(call);
    channel::Words words{};
    std::array<const void*, channel::max_arguments> inputs{};
    for (std::size_t at = 0; at < signature.count; ++at) {
        words[at] = encode(signature.arguments[at], arguments[at], inputs[at]);
    }
    // NOLINTBEGIN(cppcoreguidelines-pro-type-member-init): only the counted elements are read
    std::array<Bytes, channel::max_arguments + 1> pieces;
    std::array<Target, channel::max_arguments> targets;
    // NOLINTEND(cppcoreguidelines-pro-type-member-init)
    std::size_t piece_count = 0;
    std::size_t target_count = 0;
    pieces[piece_count++] = {words.data(), signature.count * sizeof(Word)};
    for (std::size_t at = 0; at < signature.count; ++at) {
        if (const Word bytes = signature.input_bytes(at, words); bytes != 0) {
            pieces[piece_count++] = {inputs[at], bytes};
        }
        if (const Word bytes = signature.output_bytes(at, words); bytes != 0) {
            targets[target_count++] = {from_word<void*>(arguments[at]), bytes,
                                       signature.arguments[at].kind == Kind::inout};
        }
    }

    const std::span<const Bytes> message(pieces.data(), piece_count);
    const std::span<const Target> answer(targets.data(), target_count);
    if (signature.way == channel::Way::send && wait == Wait::as_listed &&
        send_unless_it_must_wait(signature.number, message)) {
        return cuda::success;
    }
    if (signature.way == channel::Way::query && wait == Wait::as_listed) {
        return ask_once(signature, message, answer);
    }
    const Result result = exchange(signature.symbol, signature.number, message, answer, signature.way);
    if (cuda::is_kernel_fault(result)) {
        process.has_faulted = true;
    }
    if (changes_answers(call)) {
        ++process.state_changes;
    }
    return result;
}

bool send_unless_it_must_wait(std::uint32_t function, std::span<const Bytes> pieces) {
    const ThreadState& thread = this_thread;
    if (thread.context == 0 || thread.runs_host_functions || process.launches_block ||
        process.has_faulted.load(std::memory_order_relaxed) || process.captures.load(std::memory_order_relaxed) != 0) {
        return false;
    }
    process.connection.load(std::memory_order_acquire)->send(header_for(function), pieces);
    counts.sent.fetch_add(1, std::memory_order_relaxed);
    return true;
}

Result exchange(const char* symbol, std::uint32_t function, std::span<const Bytes> pieces,
                std::span<const Target> targets, channel::Way way) {
    if (this_thread.runs_host_functions) { // The call could wait for the stream, which is waiting for this thread.
        return cuda::not_permitted;
    }
    if (traces) {
        notice(std::string("round trip: ") + symbol);
    }
    counts.round_trips.fetch_add(1, std::memory_order_relaxed);
    const Connection::Reply reply =
        process.connection.load(std::memory_order_acquire)->exchange(header_for(function), pieces, targets, way);
    if (reply.has_output && function != signature_of(Call::gpuvmReadOutput).number) {
        print_worker_output();
    }
    return reply.result;
}

Result result_of_exception() noexcept {
    try {
        throw;
    } catch (const Failure& failure) {
        return failure.result;
    } catch (const std::bad_alloc&) {
        return cuda::out_of_memory;
    } catch (...) {
        return cuda::unknown;
    }
}

const char* lasting_text(std::string text) {
    struct Texts {
        std::mutex mutex;
        std::set<std::string> all;
    };
    auto& texts = immortal<Texts>();
    const std::lock_guard lock(texts.mutex);
    return texts.all.insert(std::move(text)).first->c_str();
}

void refuse(const char* what, const char* reason) {
    notice_unsupported(what, reason);
    throw Failure{cuda::not_supported};
}

} // namespace gpuvm::guestlib::driver

/// Gives the number of messages that this process has sent, and the number of those that it has waited for.
extern "C" [[gnu::visibility("default")]] void gpuvm_share_counts(std::uint64_t* messages_and_round_trips) noexcept {
    using gpuvm::guestlib::driver::counts;
    messages_and_round_trips[1] = counts.round_trips;
    messages_and_round_trips[0] = counts.sent + messages_and_round_trips[1];
}
