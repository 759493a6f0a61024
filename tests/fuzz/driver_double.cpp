#include "driver_double.hpp"

#include "gpuvm/channel/layout.hpp"
#include "worker/host_functions.hpp"

#include <cstring>
#include <iostream>

namespace gpuvm::fuzz {
namespace {

namespace cuda = channel::cuda;
using channel::from_word;
using channel::Kind;
using channel::Signature;
using channel::to_word;
using worker::Refusal;

DriverDouble* the_double = nullptr;
const char* running_symbol = "";

void insist(bool holds, const char* property) {
    if (!holds) {
        std::cerr << "broken property in " << running_symbol << ": " << property << '\n';
        std::abort();
    }
}

template <std::size_t Index>
Result entry_point(Word w0, Word w1, Word w2, Word w3, Word w4, Word w5, Word w6, Word w7, Word w8, Word w9, Word w10,
                   Word w11) {
    return the_double->run(static_cast<Call>(Index), {w0, w1, w2, w3, w4, w5, w6, w7, w8, w9, w10, w11});
}

template <std::size_t... Indexes>
constexpr auto entry_points(std::index_sequence<Indexes...> /*indexes*/) {
    return std::array<worker::Driver::Function, sizeof...(Indexes)>{entry_point<Indexes>...};
}

template <typename T = Word>
T& at_address(Word address) {
    if (address == 0) {
        throw Refusal{cuda::invalid_value};
    }
    return *from_word<T*>(address);
}

bool lies_in(Word address, Word bytes, Word start, Word room) {
    return address >= start && address - start <= room && bytes <= room - (address - start);
}

/// Reads every byte, so that AddressSanitizer sees the access.
void read_bytes(Word address, Word bytes) {
    static std::vector<char> sink;
    sink.assign(from_word<const char*>(address), from_word<const char*>(address + bytes));
}

/// Returns how many items the real driver takes an argument to have. It reads a count as the worker has left it.
Word count_of(const Signature& signature, std::size_t at, const Words& words) {
    const std::uint8_t other = signature.arguments[at].other;
    if (other == channel::no_argument) {
        return 1;
    }
    const Kind kind = signature.arguments[other].kind;
    if (kind == Kind::count) {
        return at_address(words[other]);
    }
    return kind == Kind::int32 ? static_cast<std::uint32_t>(words[other]) : words[other];
}

/// Returns the handle from which an output comes. That is the first, except that a clone's node comes from the clone.
Word source_of(const Signature& signature, const Words& words) {
    Word source = 0;
    for (std::size_t at = 0; at < signature.count; ++at) {
        const channel::Argument& argument = signature.arguments[at];
        const bool counts = source == 0 || signature.number == signature_of(Call::cuGraphNodeFindInClone).number;
        source = argument.kind == Kind::handle && counts ? words[at] : source;
    }
    return source;
}

} // namespace

DriverDouble::DriverDouble(const worker::Message& message, worker::Answer& answer)
    : message_(message),
      answer_(answer), primaries_{{{create(HandleKind::context, 0)}, {create(HandleKind::context, 0)}}},
      default_pool_(create(HandleKind::pool, 0)) {
    the_double = this;
}

DriverDouble::~DriverDouble() {
    the_double = nullptr;
}

worker::Driver::Function DriverDouble::find(const char* symbol) {
    static const auto by_symbol = [] {
        constexpr auto functions = entry_points(std::make_index_sequence<channel::signatures.size()>());
        std::unordered_map<std::string_view, worker::Driver::Function> all;
        for (std::size_t index = 0; index < functions.size(); ++index) {
            if (!std::string_view(channel::signatures.at(index).symbol).starts_with("gpuvm")) {
                all[channel::signatures.at(index).symbol] = functions.at(index);
            }
        }
        return all;
    }();
    const auto found = by_symbol.find(symbol);
    return found != by_symbol.end() ? found->second : nullptr;
}

Result DriverDouble::run(Call call, const Words& words) {
    const Signature& signature = signature_of(call);
    running_symbol = signature.symbol;
    is_guests_call_ = signature.number == message_.header.function;
    const bool cannot_fail =
        call == Call::cuCtxSetCurrent || call == Call::cuCtxPopCurrent_v2 || call == Call::cuMemHostUnregister;
    const bool fails = !cannot_fail && calls_before_failure-- == 0;
    try {
        if (signature.way == channel::Way::guest || call == Call::cuFuncGetParamInfo) {
            const std::optional<Result> result = fails ? cuda::unknown : run_untabled(call, words);
            insist(result.has_value(), "the double knows each call that the worker makes for itself");
            return result.value_or(cuda::unknown);
        }
        for (std::size_t at = 0; at < signature.count; ++at) {
            check_argument(signature, at, words);
        }
        if (fails) {
            return cuda::unknown;
        }
        write_outputs(signature, words);
        finish(call, words);
        return cuda::success;
    } catch (const Refusal& refusal) {
        return refusal.result;
    }
}

std::optional<Result> DriverDouble::run_untabled(Call call, const Words& words) {
    switch (call) {
    case Call::cuCtxSetCurrent:
        check_handle(words[0], HandleKind::context);
        current_ = words[0];
        break;
    case Call::cuCtxPopCurrent_v2:
        at_address(words[0]) = std::exchange(current_, pushed_over_);
        break;
    case Call::cuMemHostRegister_v2:
        insist(words[0] >= channel::window_address + channel::first_pinned_chunk * channel::chunk_bytes,
               "pinned memory lies behind the slots");
        read_bytes(words[0], 1);
        read_bytes(words[0] + words[1] - 1, 1);
        registered_[words[0]] = words[1];
        break;
    case Call::cuMemHostUnregister:
        insist(registered_.erase(words[0]) == 1, "only registered memory is unregistered");
        break;
    case Call::cuMemHostGetDevicePointer_v2:
        at_address(words[0]) = words[1];
        break;
    case Call::cuMemcpyHtoD_v2:
    case Call::cuMemcpyDtoH_v2:
        check_host_memory(words[call == Call::cuMemcpyHtoD_v2 ? 1 : 0], words[2]);
        break;
    case Call::cuModuleLoadDataEx:
        check_image(words[1], words[3], words[4], words[2]);
        at_address(words[0]) = create(HandleKind::module, 0);
        break;
    case Call::cuLibraryLoadData:
        check_image(words[1], words[2], words[3], words[4]);
        insist(words[7] == 0, "a library has no options, which could be pointers");
        at_address(words[0]) = create(HandleKind::library, 0);
        break;
    case Call::cuFuncGetName:
    case Call::cuKernelGetName:
        check_handle(words[1], call == Call::cuFuncGetName ? HandleKind::function : HandleKind::kernel);
        at_address(words[0]) = to_word("a kernel's name, which is longer than some buffers");
        break;
    case Call::cuFuncGetParamInfo:
    case Call::cuKernelGetParamInfo:
        check_handle(words[0], call == Call::cuFuncGetParamInfo ? HandleKind::function : HandleKind::kernel);
        if (words[1] >= parameter_sizes.size()) {
            return cuda::invalid_value;
        }
        at_address(words[2]) = words[1] * sizeof(Word);
        at_address(words[3]) = parameter_sizes.at(words[1]);
        break;
    case Call::cuGraphKernelNodeGetParams_v2: {
        static std::array<char, all_parameter_bytes> values{};
        check_handle(words[0], HandleKind::node);
        lent_parameters_.assign(parameter_sizes.size(), values.data());
        at_address<cuda::KernelNode>(words[1]) = {
            any_of(HandleKind::function), {}, lent_parameters_.data(), nullptr, 0, 0};
        break;
    }
    case Call::cuStreamGetCaptureInfo_v3: {
        check_handle(words[0], HandleKind::stream);
        const Word graph = look_up(HandleKind::graph, 0);
        lent_nodes_.assign(output_byte % 3, look_up(HandleKind::node, graph));
        at_address<int>(words[1]) = 1;
        for (const auto& [address, value] : {std::pair(words[2], Word{1}),
                                             {words[3], graph},
                                             {words[4], to_word(lent_nodes_.data())},
                                             {words[5], to_word(lent_nodes_.data())},
                                             {words[6], lent_nodes_.size()}}) {
            if (address != 0) {
                at_address(address) = value;
            }
        }
        break;
    }
    default:
        return std::nullopt;
    }
    return cuda::success;
}

void DriverDouble::check_argument(const Signature& signature, std::size_t at, const Words& words) {
    const channel::Argument& argument = signature.arguments[at];
    const Word word = words[at];
    switch (argument.kind) {
    case Kind::int32:
    case Kind::int64:
    case Kind::attribute:
    case Kind::image:
        return;
    case Kind::null:
        return insist(word == 0, "a pointer that the table does not describe is null");
    case Kind::pinned:
        return check_host_memory(word, words[argument.other]);
    case Kind::handle:
    case Kind::ended_handle:
        return check_handle(word, argument.handle);
    case Kind::callback:
    case Kind::stream_callback:
        return insist(word == (argument.kind == Kind::callback ? to_word(worker::run_host_function)
                                                               : to_word(worker::run_stream_callback)),
                      "a host function is the worker's own");
    case Kind::host_node:
        return insist(at_address<cuda::HostNode>(word).function == to_word(worker::run_host_function),
                      "a host function is the worker's own");
    case Kind::copy:
        return check_copy(at_address<cuda::Copy3d>(word));
    case Kind::text:
        return check_buffer(word, std::strlen(&at_address<char>(word)) + 1);
    case Kind::params:
        return check_parameters(words[argument.other], from_word<void**>(word));
    case Kind::config:
        return check_config(at_address<cuda::LaunchConfig>(word));
    case Kind::kernel_node: {
        const auto& node = at_address<cuda::KernelNode>(word);
        insist(node.extra == nullptr, "a kernel node has no extra options");
        check_handle(node.context, HandleKind::context);
        return check_parameters(node.function != 0 ? node.function : node.kernel, node.parameters);
    }
    case Kind::count:
        return check_buffer(word, sizeof(Word));
    default:
        break;
    }
    const Word count = word != 0 ? count_of(signature, at, words) : 0;
    insist(count <= UINT32_MAX, "a list is not longer than any message");
    check_buffer(word, count * argument.item_bytes);
    for (Word index = 0; argument.kind == Kind::handles && index < count; ++index) {
        check_handle(from_word<Word*>(word)[index], argument.handle);
    }
}

void DriverDouble::write_outputs(const Signature& signature, const Words& words) {
    const Word source = source_of(signature, words);
    for (std::size_t at = 0; at < signature.count; ++at) {
        const channel::Argument& argument = signature.arguments[at];
        if (argument.kind == Kind::ended_handle) {
            end(words[at]);
        }
        if (words[at] == 0) {
            continue;
        }
        if (argument.kind == Kind::out && count_of(signature, at, words) != 0) {
            std::memset(from_word<void*>(words[at]), 0, count_of(signature, at, words) * argument.item_bytes);
            at_address<std::uint8_t>(words[at]) = output_byte;
        } else if (argument.kind == Kind::new_handle) {
            at_address(words[at]) = create(argument.handle, argument.handle == HandleKind::node ? source : 0);
        } else if (argument.kind == Kind::known_handle || argument.kind == Kind::handle_list) {
            std::fill_n(from_word<Word*>(words[at]), count_of(signature, at, words), look_up(argument.handle, source));
        } else if (argument.kind == Kind::count && at_address(words[at]) == 0) {
            at_address(words[at]) = output_byte % 3;
        }
    }
}

/// Does what the table cannot say of a call.
void DriverDouble::finish(Call call, const Words& words) {
    switch (call) {
    case Call::cuDevicePrimaryCtxRetain: {
        Primary& primary = primary_of(words[1]);
        at_address(words[0]) = primary.handle;
        ++primary.retained;
        primary.is_active = true;
        break;
    }
    case Call::cuDevicePrimaryCtxRelease_v2:
    case Call::cuDevicePrimaryCtxReset_v2: {
        Primary& primary = primary_of(words[0]);
        primary.retained = std::max(0, primary.retained - (call == Call::cuDevicePrimaryCtxRelease_v2 ? 1 : 0));
        if (primary.retained == 0 || call == Call::cuDevicePrimaryCtxReset_v2) {
            primary.is_active = false;
            end_children(primary.handle);
        }
        break;
    }
    case Call::cuDevicePrimaryCtxGetState:
        at_address<int>(words[2]) = primary_of(words[0]).is_active ? 1 : 0;
        break;
    case Call::cuCtxCreate_v2:
        pushed_over_ = std::exchange(current_, at_address(words[0]));
        break;
    case Call::cuPointerGetAttribute:
        if (const auto attribute = from_word<cuda::PointerAttribute>(words[1]);
            attribute == cuda::PointerAttribute::pool) {
            at_address(words[0]) = default_pool_;
        } else {
            insist(attribute != cuda::PointerAttribute::p2p_tokens, "an attribute fits into 8 bytes");
            at_address(words[0]) = attribute == cuda::PointerAttribute::context ? current_ : output_byte;
        }
        break;
    case Call::cuGraphExecUpdate_v2:
        at_address<cuda::UpdateResult>(words[2]).node = output_byte != 0 ? look_up(HandleKind::node, words[1]) : 0;
        break;
    case Call::cuMemCreate:
    case Call::cuMemPoolCreate:
    case Call::cuGraphAddMemAllocNode: {
        const Word address = words[call == Call::cuMemPoolCreate ? 1 : call == Call::cuMemCreate ? 2 : 4];
        const auto& properties = at_address<cuda::MemoryProperties>(address);
        insist(properties.windows_only == 0 && properties.location_type <= 1, "memory is on the device");
        insist(call != Call::cuGraphAddMemAllocNode || at_address<cuda::AllocationNode>(address).access_list == 0,
               "an allocation node has no pointer");
        break;
    }
    default:
        break;
    }
}

/// A call that the worker makes for itself may use any of its memory, which AddressSanitizer then checks.
void DriverDouble::check_buffer(Word address, Word bytes) const {
    if (address == 0) {
        return;
    }
    const bool is_guests =
        lies_in(address, bytes, to_word(message_.body.data()), message_.body.size() * sizeof(Word)) ||
        lies_in(address, bytes, to_word(answer_.outputs().data()), answer_.outputs().size());
    // The worker gives this call variables of its own.
    const bool is_replaced = running_symbol == signature_of(Call::cuMemGetInfo_v2).symbol;
    insist(is_guests || !is_guests_call_ || is_replaced, "a buffer lies in the message or in its answer");
    read_bytes(address, bytes);
}

void DriverDouble::check_host_memory(Word address, Word bytes) const {
    const auto holds_it = [&](const auto& range) { return lies_in(address, bytes, range.first, range.second); };
    if (std::ranges::any_of(registered_, holds_it)) {
        return read_bytes(address + bytes - std::min<Word>(bytes, 1), std::min<Word>(bytes, 1));
    }
    insist(lies_in(address, bytes, to_word(message_.body.data()), message_.body.size() * sizeof(Word)) ||
               lies_in(address, bytes, to_word(answer_.outputs().data()), answer_.outputs().size()),
           "host memory is pinned, or lies in the message or in its answer");
}

void DriverDouble::check_copy(const cuda::Copy3d& copy) const {
    __extension__ using Wide = unsigned __int128;
    for (const cuda::CopySide& side : {copy.source, copy.target}) {
        insist(side.type == cuda::MemoryType::host || side.type == cuda::MemoryType::device, "a copy has plain memory");
        if (side.type == cuda::MemoryType::host && copy.width_bytes != 0 && copy.height != 0 && copy.depth != 0) {
            // A pitch or a height of 0 means that of the copy.
            const Wide rows = (Wide{side.z} + copy.depth - 1) * (side.height != 0 ? side.height : copy.height) +
                              side.y + copy.height - 1;
            insist(rows <= UINT64_MAX, "a copy's last row has an address");
            const Wide end = rows * (side.pitch != 0 ? side.pitch : copy.width_bytes) + side.x_bytes + copy.width_bytes;
            insist(end <= UINT64_MAX, "a copy's last byte has an address");
            check_host_memory(side.host, static_cast<Word>(end));
        }
    }
}

void DriverDouble::check_config(const cuda::LaunchConfig& config) const {
    check_handle(config.stream, HandleKind::stream);
    check_buffer(to_word(config.attributes), config.attribute_count * sizeof(cuda::LaunchAttribute));
    for (const cuda::LaunchAttribute& attribute : std::span(config.attributes, config.attribute_count)) {
        constexpr std::uint32_t device_updatable_node = 13;
        insist(attribute.id != device_updatable_node, "an attribute has no handle that the worker does not know");
        if (cuda::attribute_has_event(attribute.id)) {
            check_handle(attribute.value[0], HandleKind::event);
        }
    }
}

void DriverDouble::check_parameters(Word function, void* const* parameters) const {
    check_handle(function, HandleKind::function);
    insist(parameters != nullptr, "a kernel gets its parameters");
    for (std::size_t index = 0; index < parameter_sizes.size(); ++index) {
        check_buffer(to_word(parameters[index]), parameter_sizes.at(index));
    }
}

void DriverDouble::check_image(Word image, Word options, Word values, Word count) const {
    check_host_memory(image, std::strlen(&at_address<char>(image)) + 1);
    for (Word index = 0; index < count; ++index) {
        const Word option = from_word<std::uint32_t*>(options)[index];
        const Word* value = from_word<Word*>(values) + index;
        if (option == to_word(cuda::JitOption::info_log) || option == to_word(cuda::JitOption::error_log)) {
            insist(index + 1 < count && from_word<std::uint32_t*>(options)[index + 1] == option + 1,
                   "a log has a length");
            check_host_memory(value[0], value[1]);
            std::memset(from_word<void*>(value[0]), 'x', value[1]);
            ++index;
        } else {
            insist(cuda::is_plain_jit_option(option), "a JIT option is a number");
        }
    }
}

void DriverDouble::check_handle(Word handle, HandleKind kind) const {
    const bool may_be_null = kind == HandleKind::context || kind == HandleKind::stream;
    if (handle == 0 && !may_be_null) {
        throw Refusal{cuda::invalid_value};
    }
    if (handle != 0 && (kind != HandleKind::stream || handle != cuda::legacy_stream)) {
        insist(is_live(handle), "a handle is one that the driver has given out, and has not destroyed");
        const HandleKind has = objects_.at(handle).kind;
        insist(has == kind || (has == HandleKind::kernel && kind == HandleKind::function), "a handle has its kind");
    }
}

Word DriverDouble::any_of(HandleKind kind, Word parent) const {
    const auto found = std::ranges::find_if(objects_, [&](const auto& entry) {
        return entry.second.kind == kind && (parent == 0 || entry.second.parent == parent);
    });
    return found != objects_.end() ? found->first : 0;
}

/// Returns the handle itself, or its nearest owner of that kind, or 0.
Word DriverDouble::ancestor(Word handle, HandleKind kind) const {
    while (is_live(handle) && objects_.at(handle).kind != kind) {
        handle = objects_.at(handle).parent;
    }
    return is_live(handle) ? handle : 0;
}

DriverDouble::Primary& DriverDouble::primary_of(Word device) {
    constexpr Result invalid_device = 101;
    if (device >= primaries_.size()) {
        throw Refusal{invalid_device};
    }
    return primaries_.at(device);
}

Word DriverDouble::active_context() const {
    const auto* primary = std::ranges::find(primaries_, current_, &Primary::handle);
    if (!is_live(current_) || (primary != primaries_.end() && !primary->is_active)) {
        throw Refusal{cuda::invalid_context};
    }
    return current_;
}

Word DriverDouble::create(HandleKind kind, Word from) {
    const bool is_of_context = kind == HandleKind::stream || kind == HandleKind::event || kind == HandleKind::module ||
                               kind == HandleKind::function;
    const Word inherited = is_live(from) ? objects_.at(from).context : 0;
    const Word context = !is_of_context ? 0 : inherited != 0 ? inherited : active_context();
    objects_[last_handle_ += 64] = {kind, context, from};
    return last_handle_;
}

/// Returns what a call gives that asks `from` for an object of that kind, which may exist already.
Word DriverDouble::look_up(HandleKind kind, Word from) {
    Word found = 0;
    switch (kind) {
    case HandleKind::context:
        return is_live(from) ? objects_.at(from).context : primaries_.front().handle;
    case HandleKind::pool:
        return default_pool_;
    case HandleKind::event:
        found = any_of(kind);
        break;
    case HandleKind::library:
        found = ancestor(from, kind);
        break;
    case HandleKind::module:
        // A kernel's function has a module too, which ends with the library and with the function's context.
        if (found = ancestor(from, kind); found == 0) {
            found = create(kind, from);
            objects_.at(found).parent = ancestor(from, HandleKind::library);
        }
        break;
    default: {
        const bool is_captured = kind == HandleKind::graph && ancestor(from, HandleKind::node) == 0;
        const Word parent = is_captured ? 0 : kind == HandleKind::node ? ancestor(from, HandleKind::graph) : from;
        const bool may_be_known = parent != 0 && output_byte % 2 == 0 && kind != HandleKind::function;
        found = may_be_known ? any_of(kind, parent) : 0;
        return found != 0 ? found : create(kind, parent);
    }
    }
    if (found == 0) {
        throw Refusal{cuda::invalid_value};
    }
    return found;
}

/// The driver refuses to destroy what is only a part of something else.
void DriverDouble::end(Word handle) {
    const bool is_part =
        is_live(handle) && objects_.at(handle).parent != 0 && objects_.at(handle).kind != HandleKind::node;
    if (!is_live(handle) || is_part || std::ranges::count(primaries_, handle, &Primary::handle) != 0 ||
        handle == default_pool_) {
        throw Refusal{cuda::invalid_value};
    }
    objects_.erase(handle);
    end_children(handle);
    current_ = current_ == handle ? 0 : current_;
}

/// An object is always younger than its owners, so one pass finds all that end.
void DriverDouble::end_children(Word owner) {
    for (auto at = objects_.begin(); at != objects_.end();) {
        const auto has_ended = [&](Word other) { return other == owner || (other != 0 && !is_live(other)); };
        at = has_ended(at->second.context) || has_ended(at->second.parent) ? objects_.erase(at) : std::next(at);
    }
}

} // namespace gpuvm::fuzz
