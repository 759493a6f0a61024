// The calls that can take device memory.

#include "worker/devices.hpp"
#include "worker/special_calls.hpp"

namespace gpuvm::worker {
namespace {

Word saturated_product(Word one, Word other) {
    Word product = 0;
    return __builtin_mul_overflow(one, other, &product) ? UINT64_MAX : product;
}

/// For `unknown_device`, the call may have taken memory of any device.
Result keep_if_it_fits_on(Session& session, int device, Result result, const std::function<void()>& undo) {
    if (result != cuda::success) {
        return result;
    }
    session.budget.measure();
    if (!session.budget.is_exceeded(device)) {
        return result;
    }
    undo();
    session.budget.measure();
    return cuda::out_of_memory;
}

/// When the share is full, the pools give back what they only keep for later, as they do when a card is full.
Result spend(Session& session, int device, Word bytes, const Invocation& call) {
    const auto run = [&] { return call.run(); };
    const Result result = session.budget.spend(device, bytes, run);
    if (result != cuda::out_of_memory || bytes > session.budget.limit_bytes()) {
        return result;
    }
    for (const Word pool : session.handles.all_real(HandleKind::pool)) {
        if (device_of_pool(session, pool) == device) {
            session.driver(Call::cuMemPoolTrimTo, pool, 0);
        }
    }
    // A graph that has lost its memory would take it again at its next launch, past the limit.
    if (session.handles.all_real(HandleKind::exec).empty()) {
        session.driver(Call::cuDeviceGraphMemTrim, device);
    }
    return session.budget.spend(device, bytes, run);
}

/// Memory at any other place would be the host's own, or managed memory, which no share counts.
void require_device_memory(Session& session, cuda::MemoryProperties& properties) {
    constexpr std::uint32_t pinned_type = 1;
    constexpr std::uint32_t device_location = 1;
    if (properties.allocation_type > pinned_type || properties.location_type > device_location) {
        session.output.notice("a shared GPU does not support pools or virtual memory outside the device; use "
                              "cudaMallocHost, or pass a whole GPU through with 'gpuvm attach'");
        throw Refusal{cuda::not_supported};
    }
    properties.windows_only = 0;
}

Result total_memory(Session& session, Invocation& call) {
    const Result result = call.run();
    call.pointee<Word>(0) = session.budget.limit_bytes();
    return result;
}

Result memory_info(Session& session, Invocation& call) {
    Word free_on_card = 0;
    Word card_bytes = 0;
    const Result result = session.driver(Call::cuMemGetInfo_v2, &free_on_card, &card_bytes);
    if (result == cuda::success && call[0] != 0) {
        call.pointee<Word>(0) = std::min(free_on_card, session.budget.free_bytes(current_device(session)));
    }
    if (call[1] != 0) {
        call.pointee<Word>(1) = session.budget.limit_bytes();
    }
    return result;
}

Result allocate_plain(Session& session, Invocation& call) {
    return spend(session, current_device(session), call[1], call);
}

Result allocate_pitched(Session& session, Invocation& call) {
    constexpr Word widest_pitch_unit = 512;
    return spend(session, current_device(session),
                 saturated_product(std::max(call[2], channel::round_up(call[2], widest_pitch_unit)), call[3]), call);
}

Result create_allocation(Session& session, Invocation& call) {
    auto& properties = call.pointee<cuda::MemoryProperties>(2);
    require_device_memory(session, properties);
    return spend(session, properties.location_id, call[1], call);
}

Result create_pool(Session& session, Invocation& call) {
    auto& properties = call.pointee<cuda::MemoryProperties>(1);
    require_device_memory(session, properties);
    const Result result = call.run();
    if (result == cuda::success) {
        session.budget.add_own_pool(call.pointee<Word>(0), properties.location_id);
    }
    return result;
}

Result destroy_pool(Session& session, Invocation& call) {
    const Result result = call.run();
    if (result == cuda::success) {
        session.budget.remove_own_pool(call[0]);
    }
    return result;
}

Word pool_figure(const Session& session, Word pool, cuda::PoolAttribute attribute) {
    Word value = 0;
    session.driver(Call::cuMemPoolGetAttribute, pool, attribute, &value);
    return value;
}

/// A pool costs what it has reserved. It grows in steps, and also when its spare memory is in pieces.
Result allocate_in(Session& session, Invocation& call, Word pool, Word stream) {
    const int device = device_of_pool(session, pool);
    const Word& address = call.pointee<Word>(0);
    const Word reserved = pool_figure(session, pool, cuda::PoolAttribute::reserved_bytes);
    const Word spare = reserved - std::min(reserved, pool_figure(session, pool, cuda::PoolAttribute::used_bytes));
    const Word expected = call[1] - std::min(call[1], spare);
    if (const Result result = spend(session, device, expected, call); result != cuda::success) {
        return result;
    }
    const Word now = pool_figure(session, pool, cuda::PoolAttribute::reserved_bytes);
    if (now <= reserved + expected || session.budget.admit(device, now - reserved - expected)) {
        return cuda::success;
    }
    return keep_if_it_fits_on(session, device, cuda::success, [&] {
        session.driver(Call::cuMemFreeAsync, address, stream);
        session.driver(Call::cuStreamSynchronize, stream);
        session.driver(Call::cuMemPoolTrimTo, pool, 0);
    });
}

Result allocate_in_current_pool(Session& session, Invocation& call) {
    const int device = device_of_stream(session, call, call[2]);
    Word pool = 0;
    if (const Result result = session.driver(Call::cuDeviceGetMemPool, &pool, device); result != cuda::success) {
        return result;
    }
    (void)session.handles.find_or_add({HandleKind::pool, pool, {}});
    return allocate_in(session, call, pool, call[2]);
}

Result allocate_in_named_pool(Session& session, Invocation& call) {
    return call[2] != 0 ? allocate_in(session, call, call[2], call[3]) : cuda::invalid_value;
}

Result add_allocation_node(Session& session, Invocation& call) {
    auto& node = call.pointee<cuda::AllocationNode>(4);
    require_device_memory(session, node.properties);
    // The list is in the guest's memory. With one device, it can name only the node's own.
    if (node.access_count != 0 && session.budget.device_count() > 1) {
        session.output.notice("a shared GPU does not support a list of peers in a graph's allocation node; allocate "
                              "the memory outside the graph, or pass whole GPUs through with 'gpuvm attach'");
        return cuda::not_supported;
    }
    node.access_list = node.access_count = 0;
    return spend(session, node.properties.location_id, node.bytes, call);
}

bool has_allocation_node(const Driver& driver, Word graph) {
    std::size_t count = 0;
    driver(Call::cuGraphGetNodes, graph, nullptr, &count);
    std::vector<Word> nodes(count);
    if (count == 0 || driver(Call::cuGraphGetNodes, graph, nodes.data(), &count) != cuda::success) {
        return false;
    }
    return std::ranges::any_of(nodes, [&](Word node) {
        cuda::NodeType type{};
        return driver(Call::cuGraphNodeGetType, node, &type) == cuda::success && type == cuda::NodeType::allocation;
    });
}

/// A graph takes its memory at its first launch, when nobody waits for an error. An upload takes that memory now.
Result instantiate_graph(Session& session, Invocation& call) {
    constexpr Word device_launch_flag = 4;
    if ((call[2] & device_launch_flag) != 0) { // A kernel would get the guest's number, and not the driver's handle.
        session.output.notice("a shared GPU does not support graphs that a kernel launches; launch the graph from the "
                              "host, or pass a whole GPU through with 'gpuvm attach'");
        return cuda::not_supported;
    }
    const Result result = call.run();
    if (result != cuda::success) {
        return result;
    }
    const Word exec = call.pointee<Word>(0);
    constexpr unsigned non_blocking = 1;
    const bool allocates = has_allocation_node(session.driver, call[1]);
    if (Word stream = 0; allocates && session.driver(Call::cuStreamCreate, &stream, non_blocking) == cuda::success) {
        session.driver(Call::cuGraphUpload, exec, stream);
        session.driver(Call::cuStreamSynchronize, stream);
        session.driver(Call::cuStreamDestroy_v2, stream);
    }
    return keep_if_it_fits_on(session, allocates ? unknown_device : current_device(session), result, [&] {
        session.driver(Call::cuGraphExecDestroy, exec);
        for (int device = 0; device < session.budget.device_count(); ++device) {
            session.driver(Call::cuDeviceGraphMemTrim, device);
        }
    });
}

/// Returns what the driver adds if each thread that the card can hold needs a stack of that size.
Word stack_growth(const Driver& driver, int device, Word stack_bytes) {
    constexpr int stack_limit = 0;
    constexpr int multiprocessors_attribute = 16;
    constexpr int threads_attribute = 39;
    Word present = 0;
    unsigned multiprocessors = 0;
    unsigned threads_each = 0;
    if (stack_bytes == 0 || driver(Call::cuCtxGetLimit, &present, stack_limit) != cuda::success ||
        stack_bytes <= present) {
        return 0;
    }
    driver(Call::cuDeviceGetAttribute, &multiprocessors, multiprocessors_attribute, device);
    driver(Call::cuDeviceGetAttribute, &threads_each, threads_attribute, device);
    return saturated_product(stack_bytes - present, Word{multiprocessors} * threads_each);
}

Result set_limit(Session& session, Invocation& call) {
    enum Limit : Word { stack, printf_buffer, heap };
    const int device = current_device(session);
    Word before = 0;
    session.driver(Call::cuCtxGetLimit, &before, call[0]);
    const bool is_buffer = call[0] == printf_buffer || call[0] == heap;
    const Word bytes = call[0] == stack ? stack_growth(session.driver, device, call[1]) : is_buffer ? call[1] : 0;
    return keep_if_it_fits_on(session, device, spend(session, device, bytes, call),
                              [&] { session.driver(Call::cuCtxSetLimit, call[0], before); });
}

/// The guest waits for a kernel's first launch, at which the driver takes the local memory that the kernel needs.
template <std::size_t FunctionAt>
Result launch_kernel(Session& session, Invocation& call) {
    if (!call.is_waited_for()) {
        return call.run();
    }
    constexpr int local_bytes_attribute = 3;
    const int device = current_device(session);
    unsigned local_bytes = 0;
    if (session.handles.at(call.number(FunctionAt), HandleKind::function).kind == HandleKind::kernel) {
        session.driver(Call::cuKernelGetAttribute, &local_bytes, local_bytes_attribute, call[FunctionAt], device);
    } else {
        session.driver(Call::cuFuncGetAttribute, &local_bytes, local_bytes_attribute, call[FunctionAt]);
    }
    const Result result = spend(session, device, stack_growth(session.driver, device, local_bytes), call);
    session.budget.doubt();
    return result;
}

Result keep_new_context(Session& session, int device, Result result, const std::function<void()>& undo) {
    Session::note_context_change();
    if (result != cuda::success) {
        return result;
    }
    const bool is_listed = session.budget.is_measurable(device);
    if (is_listed && !session.budget.is_exceeded(device)) {
        return result;
    }
    undo();
    session.budget.measure();
    session.output.notice(is_listed ? "this guest's share of the GPU has no room for another CUDA context; end another "
                                      "process, or raise the share with 'gpuvm share --memory' on the host"
                                    : "the host cannot measure this process's GPU memory, and so cannot limit it; on "
                                      "the host, run: gpuvm doctor");
    return is_listed ? cuda::out_of_memory : cuda::device_unavailable;
}

Result retain_primary_context(Session& session, Invocation& call) {
    const auto device = static_cast<int>(call[1]);
    unsigned flags = 0;
    int was_active = 0;
    session.driver(Call::cuDevicePrimaryCtxGetState, call[1], &flags, &was_active);
    const Word& context = call.pointee<Word>(0);
    const Result result = call.run();
    if (result == cuda::success && call[1] < session.primary_contexts.size()) {
        session.primary_contexts.at(call[1]) = context;
    }
    return was_active != 0 ? result : keep_new_context(session, device, result, [&] {
        session.driver(Call::cuDevicePrimaryCtxRelease_v2, call[1]);
    });
}

/// The guest keeps each thread's stack of contexts, so the worker's thread does not keep the new one.
Result create_context(Session& session, Invocation& call) {
    const Result result = call.run();
    if (Word popped = 0; result == cuda::success) {
        session.driver(Call::cuCtxPopCurrent_v2, &popped);
    }
    return keep_new_context(session, static_cast<int>(call[2]), result,
                            [&] { session.driver(Call::cuCtxDestroy_v2, call.pointee<Word>(0)); });
}

} // namespace

Result keep_if_it_fits(Session& session, Result result, const std::function<void()>& undo) {
    return keep_if_it_fits_on(session, current_device(session), result, undo);
}

SpecialCalls limited_calls() {
    return {{Call::cuDeviceTotalMem_v2, total_memory},
            {Call::cuMemGetInfo_v2, memory_info},
            {Call::cuMemAlloc_v2, allocate_plain},
            {Call::cuMemAllocPitch_v2, allocate_pitched},
            {Call::cuMemCreate, create_allocation},
            {Call::cuMemPoolCreate, create_pool},
            {Call::cuMemPoolDestroy, destroy_pool},
            {Call::cuMemAllocAsync, allocate_in_current_pool},
            {Call::cuMemAllocFromPoolAsync, allocate_in_named_pool},
            {Call::cuGraphAddMemAllocNode, add_allocation_node},
            {Call::cuGraphInstantiateWithFlags, instantiate_graph},
            {Call::cuCtxSetLimit, set_limit},
            {Call::cuLaunchKernel, launch_kernel<0>},
            {Call::cuLaunchCooperativeKernel, launch_kernel<0>},
            {Call::cuLaunchKernelEx, launch_kernel<1>},
            {Call::cuDevicePrimaryCtxRetain, retain_primary_context},
            {Call::cuCtxCreate_v2, create_context}};
}

} // namespace gpuvm::worker
