// gpuvm's own calls, and the calls whose handles the table cannot describe. api/driver.txt has each call's arguments.

#include "worker/special_calls.hpp"

#include <cstring>

namespace gpuvm::worker {
namespace {

Result read_output(Session& session, Invocation& call) {
    auto& piece = call.pointee<std::array<char, channel::output_piece_bytes>>(2);
    call.pointee<std::uint32_t>(1) = static_cast<std::uint32_t>(session.output.take(call.pointee<int>(0), piece));
    return cuda::success;
}

Result pin_chunks(Session& session, Invocation& call) {
    return session.pinned.pin(call[0], call[1], session.driver);
}

Result unpin_chunks(Session& session, Invocation& call) {
    const Result result = session.pinned.unpin(call[0], session.driver, session.handles.all_real(HandleKind::context));
    Session::note_context_change();
    return result;
}

/// A graph would keep the address of a message, which is soon freed.
void require_no_capture(const Session& session, Word stream) {
    int status = 0;
    if (stream > cuda::legacy_stream && session.driver(Call::cuStreamIsCapturing, stream, &status) == cuda::success &&
        status != 0) {
        throw Refusal{cuda::stream_capture_unsupported};
    }
}

/// The message is pageable memory to the driver, which has therefore staged it when the copy returns.
Result upload(Session& session, Invocation& call) {
    require_no_capture(session, call[3]);
    const auto* source = &call.pointee<std::byte>(1);
    const bool is_synchronous = call[4] != 0;
    if (is_synchronous && call[3] <= cuda::legacy_stream) {
        return session.driver(Call::cuMemcpyHtoD_v2, call[0], source, call[2]);
    }
    const Result result = session.driver(Call::cuMemcpyHtoDAsync_v2, call[0], source, call[2], call[3]);
    return result == cuda::success && is_synchronous ? session.driver(Call::cuStreamSynchronize, call[3]) : result;
}

Result download(Session& session, Invocation& call) {
    require_no_capture(session, call[3]);
    auto* target = &call.pointee<std::byte>(0);
    if (call[3] <= cuda::legacy_stream) {
        return session.driver(Call::cuMemcpyDtoH_v2, target, call[1], call[2]);
    }
    const Result result = session.driver(Call::cuMemcpyDtoHAsync_v2, target, call[1], call[2], call[3]);
    return result == cuda::success ? session.driver(Call::cuStreamSynchronize, call[3]) : result;
}

/// Unlike the guest's cuStreamQuery, this call leaves the failure of an earlier call for the program's next wait.
Result query_quietly(Session& session, Invocation& call) {
    return session.driver(Call::cuStreamQuery, call[0]);
}

/// The two lists in which the driver takes the JIT options of a load.
struct JitOptions {
    std::vector<std::uint32_t> options;
    std::vector<Word> values;

    explicit JitOptions(Invocation& call) {
        for (const channel::JitSetting& setting : std::span(from_word<channel::JitSetting*>(call[2]), call.items(2))) {
            if (!cuda::is_plain_jit_option(setting.option)) {
                throw Refusal{cuda::invalid_value};
            }
            add(from_word<cuda::JitOption>(setting.option), setting.value);
        }
        if (auto* logs = from_word<channel::JitLogs*>(call[4])) {
            *logs = {};
            add(cuda::JitOption::info_log, to_word(logs->info.data()));
            add(cuda::JitOption::info_log_bytes, logs->info.size() - 1);
            add(cuda::JitOption::error_log, to_word(logs->error.data()));
            add(cuda::JitOption::error_log_bytes, logs->error.size() - 1);
        }
    }

    void add(cuda::JitOption option, Word value) {
        options.push_back(static_cast<std::uint32_t>(option));
        values.push_back(value);
    }
};

Result load_module(Session& session, Invocation& call) {
    JitOptions jit(call);
    const Result result = session.driver(Call::cuModuleLoadDataEx, call[0], call[1], jit.options.size(),
                                         jit.options.data(), jit.values.data());
    return keep_if_it_fits(session, result, [&] { session.driver(Call::cuModuleUnload, call.pointee<Word>(0)); });
}

/// The driver may compile a library long after this call, so it gets no log to write to.
Result load_library(Session& session, Invocation& call) {
    call[4] = 0;
    JitOptions jit(call);
    return session.driver(Call::cuLibraryLoadData, call[0], call[1], jit.options.data(), jit.values.data(),
                          jit.options.size(), nullptr, nullptr, 0);
}

Result function_name(Session& session, Invocation& call) {
    const Handles::Entry entry = session.handles.at(call.number(0), HandleKind::function);
    const char* name = "";
    const Result result = session.driver(entry.kind == HandleKind::kernel ? Call::cuKernelGetName : Call::cuFuncGetName,
                                         &name, entry.real);
    const std::string_view text = result == cuda::success && name != nullptr ? name : "";
    call.pointee<std::uint32_t>(1) = static_cast<std::uint32_t>(text.size());
    text.copy(&call.pointee<char>(2), call.items(2));
    return result;
}

Result parameter_info(Session& session, Invocation& call) {
    const auto layout = session.handles.layout(call.number(0), session.driver);
    if (call[1] >= layout->parameters.size()) {
        return cuda::invalid_value;
    }
    call.pointee<Word>(2) = layout->parameters[call[1]].offset;
    if (call[3] != 0) {
        call.pointee<Word>(3) = layout->parameters[call[1]].bytes;
    }
    return cuda::success;
}

Result kernel_node_parameters(Session& session, Invocation& call) {
    cuda::KernelNode node{};
    const Result result = session.driver(Call::cuGraphKernelNodeGetParams_v2, call[0], &node);
    if (result != cuda::success || node.function == 0) {
        return result != cuda::success ? result : cuda::not_supported;
    }
    call.pointee<Word>(1) = node.function;
    call.pointee<cuda::LaunchShape>(2) = node.shape;
    const Word function =
        session.handles.find_or_add({HandleKind::function, node.function, {call.context(), Handles::unknown_parent}});
    const auto layout = session.handles.layout(function, session.driver);
    for (std::size_t index = 0; index < layout->parameters.size() && node.parameters != nullptr; ++index) {
        const KernelLayout::Parameter& parameter = layout->parameters[index];
        std::memcpy(&call.pointee<std::byte>(3) + parameter.offset, node.parameters[index], parameter.bytes);
    }
    return result;
}

/// The worker's threads take turns, so a capture cannot belong to one of them.
template <std::size_t ModeAt>
Result begin_capture(Session& /*session*/, Invocation& call) {
    constexpr Word relaxed_mode = 2;
    call[ModeAt] = std::max(call[ModeAt], relaxed_mode);
    return call.run();
}

Result capture_info(Session& session, Invocation& call) {
    const Word* nodes = nullptr;
    const Word* edges = nullptr;
    Word& count = call.pointee<Word>(6);
    count = 0;
    const Result result =
        session.driver(Call::cuStreamGetCaptureInfo_v3, call[0], call[1], call[2], call[3], &nodes, &edges, &count);
    if (result == cuda::success && nodes != nullptr) {
        std::copy_n(nodes, std::min(count, call.items(4)), from_word<Word*>(call[4]));
    }
    if (result == cuda::success && edges != nullptr) {
        std::copy_n(edges, std::min(count, call.items(5)), from_word<Word*>(call[5]));
    }
    return result;
}

Result update_exec(Session& session, Invocation& call) {
    auto& outcome = call.pointee<cuda::UpdateResult>(2);
    outcome = {};
    const Result result = call.run();
    for (Word* node : {&outcome.node, &outcome.from_node}) {
        *node = *node != 0 ? session.handles.find_or_add({HandleKind::node, *node, {0, call.number(1)}}) : 0;
    }
    return result;
}

Result pointer_attribute(Session& session, Invocation& call) {
    const auto attribute = from_word<cuda::PointerAttribute>(call[1]);
    if (attribute == cuda::PointerAttribute::p2p_tokens || attribute > cuda::PointerAttribute::last) {
        return cuda::invalid_value;
    }
    Word& value = call.pointee<Word>(0);
    const bool is_handle = attribute == cuda::PointerAttribute::context || attribute == cuda::PointerAttribute::pool;
    value = is_handle ? 0 : value;
    const Result result = call.run();
    if (result == cuda::success && is_handle && value != 0) {
        const HandleKind kind = attribute == cuda::PointerAttribute::pool ? HandleKind::pool : HandleKind::context;
        value = session.handles.find_or_add({kind, value, {}});
    }
    return result;
}

Result destroy_context(Session& /*session*/, Invocation& call) {
    const Result result = call.run();
    Session::note_context_change();
    return result;
}

bool has_primary_context(const Session& session, int device) {
    unsigned flags = 0;
    int is_active = 0;
    session.driver(Call::cuDevicePrimaryCtxGetState, device, &flags, &is_active);
    return is_active != 0;
}

/// The primary context keeps its handle when it ends, and loses all that it owns.
Result release_primary_context(Session& session, Invocation& call) {
    const Result result = call.run();
    const Word context = call[0] < session.primary_contexts.size() ? session.primary_contexts.at(call[0]).load() : 0;
    if (result != cuda::success || context == 0 || has_primary_context(session, static_cast<int>(call[0]))) {
        return result;
    }
    session.handles.empty_context(session.handles.find_or_add({HandleKind::context, context, {}}));
    Session::note_context_change();
    // A failure may be that of another device, whose work goes on.
    for (int device = 0; device < session.budget.device_count(); ++device) {
        if (has_primary_context(session, device)) {
            return result;
        }
    }
    session.late_failures.clear();
    return result;
}

} // namespace

SpecialCalls adapted_calls() {
    return {{Call::gpuvmReadOutput, read_output},
            {Call::gpuvmPin, pin_chunks},
            {Call::gpuvmUnpin, unpin_chunks},
            {Call::gpuvmUpload, upload},
            {Call::gpuvmDownload, download},
            {Call::gpuvmQueryQuietly, query_quietly},
            {Call::gpuvmLoadModule, load_module},
            {Call::gpuvmLoadLibrary, load_library},
            {Call::gpuvmFunctionName, function_name},
            {Call::gpuvmKernelNodeParams, kernel_node_parameters},
            {Call::gpuvmCaptureInfo, capture_info},
            {Call::cuFuncGetParamInfo, parameter_info},
            {Call::cuStreamBeginCapture_v2, begin_capture<1>},
            {Call::cuStreamBeginCaptureToGraph, begin_capture<5>},
            {Call::cuGraphExecUpdate_v2, update_exec},
            {Call::cuPointerGetAttribute, pointer_attribute},
            {Call::cuCtxDestroy_v2, destroy_context},
            {Call::cuDevicePrimaryCtxRelease_v2, release_primary_context},
            {Call::cuDevicePrimaryCtxReset_v2, release_primary_context}};
}

} // namespace gpuvm::worker
