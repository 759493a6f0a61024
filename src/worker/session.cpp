#include "worker/session.hpp"

#include "worker/maths/call.hpp"
#include "worker/special_calls.hpp"

namespace gpuvm::worker {
namespace {

std::atomic<Word> context_changes = 0;

/// A call that waits, and has neither device memory nor a factor, only reads or changes a descriptor.
bool may_launch(const maths::Signature& signature) {
    using channel::maths::Kind;
    const auto is_operand = [](const auto& argument) {
        return argument.kind == Kind::device || argument.kind == Kind::scalar;
    };
    return signature.way == channel::maths::Way::run ||
           (signature.way == channel::maths::Way::wait && std::ranges::any_of(signature.arguments, is_operand));
}

} // namespace

std::optional<Call> find_call(std::uint32_t number) {
    static const auto calls = [] {
        std::unordered_map<std::uint32_t, Call> all;
        for (std::size_t index = 0; index < channel::signatures.size(); ++index) {
            if (channel::signatures[index].way != channel::Way::guest) {
                all[channel::signatures[index].number] = static_cast<Call>(index);
            }
        }
        return all;
    }();
    const auto found = calls.find(number);
    return found != calls.end() ? std::optional(found->second) : std::nullopt;
}

Session::Session(const Driver::Lookup& lookup, maths::Libraries::Lookup maths_lookup, std::size_t window_bytes,
                 channel::Ledger& ledger, std::size_t slot, Budget::Meter meter)
    : driver(lookup), maths_libraries(std::move(maths_lookup)), budget(ledger, slot, std::move(meter)),
      pinned(window_bytes, ledger, slot) {
    note_context_change();
}

void Session::note_context_change() {
    ++context_changes;
}

void Session::execute(Message& message, Answer& answer) {
    answer.reset_outputs(0);
    const std::optional<Call> call = find_call(message.header.function);
    if (call) {
        answer.result = run(*call, message, answer);
    } else if (const maths::Signature* signature = channel::maths::find_signature(message.header.function);
               signature != nullptr && signature->way != channel::maths::Way::guest) {
        execute_maths(*signature, message, answer);
        return;
    } else {
        output.notice("this guest's CUDA libraries make a call that the host's gpuvm does not know; on the host, run "
                      "'gpuvm prepare' for this guest");
        answer.result = cuda::not_supported;
    }
    const bool has_failed = answer.result != cuda::success && answer.result != cuda::not_ready;
    if (message.header.mailbox == channel::no_mailbox) {
        if (has_failed && late_failures.add(message.header.thread, answer.result) && call &&
            !cuda::is_kernel_fault(answer.result)) {
            output.notice(std::string(signature_of(*call).symbol) + " failed with error " +
                          std::to_string(answer.result) + " after it had returned; the next wait returns that error");
        }
    } else if (call && signature_of(*call).way == channel::Way::sync &&
               (!has_failed || cuda::is_kernel_fault(answer.result))) {
        const Result earlier = late_failures.take(message.header.thread);
        answer.result = has_failed || earlier == cuda::success ? answer.result : earlier;
    }
}

Result Session::run(Call call, Message& message, Answer& answer) {
    try {
        select_context(message.header.context);
        Invocation invocation(*this, call, message, answer);
        const Pacer::Pass pass = pacer.enter(call, &invocation[0]);
        const SpecialCall special = special_call(call);
        const Result result = special != nullptr ? special(*this, invocation) : invocation.run();
        if (result == cuda::success) {
            invocation.update_handles();
        }
        return result;
    } catch (const Refusal& refusal) {
        return refusal.result;
    } catch (const std::bad_alloc&) {
        return cuda::out_of_memory;
    }
}

void Session::execute_maths(const maths::Signature& signature, Message& message, Answer& answer) {
    answer.result = run_maths(signature, message, answer);
    const std::uint32_t thread = message.header.thread;
    if (message.header.mailbox == channel::no_mailbox) {
        if (answer.result != cuda::success && late_failures.add(thread, cuda::unknown)) {
            output.notice(std::string(signature.symbol) + " failed with status " + std::to_string(answer.result) +
                          " after it had returned; the next wait returns an error");
        }
        return;
    }
    // Such a call can give the program a result that an earlier call should have computed.
    const bool reads_results =
        (signature.way == channel::maths::Way::run || signature.way == channel::maths::Way::wait) &&
        answer.outputs().size() > sizeof(channel::maths::Note);
    if (const Result earlier = reads_results && answer.result == cuda::success ? late_failures.take(thread) : 0;
        earlier != cuda::success) {
        late_failures.add(thread, earlier); // A program may ignore this status, so its next wait fails too.
        answer.result = signature.library->execution_failed;
    }
}

Result Session::run_maths(const maths::Signature& signature, Message& message, Answer& answer) {
    Result refusal = cuda::success;
    try {
        select_context(message.header.context);
        maths::LibraryCall call(*this, signature, message, answer);
        if (!may_launch(signature)) {
            return call.run();
        }
        const Pacer::Pass pass = pacer.enter_launch(call.stream());
        return call.run();
    } catch (const Refusal& thrown) {
        refusal = thrown.result;
    } catch (const std::bad_alloc&) {
        refusal = cuda::out_of_memory;
    } catch (const std::runtime_error& error) {
        output.notice(error.what());
        refusal = cuda::not_initialized;
    }
    answer.reset_outputs(0);
    return signature.library->status_for(refusal);
}

/// A context that has ended leaves the thread with none, and the driver then refuses each call that needs one.
void Session::select_context(Word number) const {
    thread_local std::pair<Word, Word> selected;
    thread_local bool has_had_context = false;
    const std::pair<Word, Word> wanted{number, context_changes.load(std::memory_order_acquire)};
    if (selected == wanted) {
        return;
    }
    const Word real = handles.real_context_or_null(number);
    has_had_context = has_had_context || real != 0;
    if (const Result result = has_had_context ? driver(Call::cuCtxSetCurrent, real) : cuda::success;
        result != cuda::success && real != 0) {
        throw Refusal{result};
    }
    selected = wanted;
}

} // namespace gpuvm::worker
