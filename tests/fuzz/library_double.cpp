#include "library_double.hpp"

#include <cstring>
#include <iostream>

namespace gpuvm::fuzz {
namespace {

namespace wire = channel::maths;
using channel::from_word;
using channel::to_word;
using wire::Kind;
using wire::Way;

constexpr Word failure = 77;

LibraryDouble* only_double = nullptr;

void require(bool holds, std::string_view property) {
    if (!holds) {
        std::cerr << "a library got a bad call: " << property << '\n';
        std::abort();
    }
}

/// AddressSanitizer checks each byte.
void read_bytes(Word address, Word bytes) {
    for (const volatile char& byte : std::span(from_word<const volatile char*>(address), bytes)) {
        (void)static_cast<char>(byte);
    }
}

/// These have the one type with which the worker calls every function.
template <typename WordAt, typename RealAt>
struct Entries;

template <std::size_t... WordAt, std::size_t... RealAt>
struct Entries<std::index_sequence<WordAt...>, std::index_sequence<RealAt...>> {
    template <std::size_t>
    using Integer = Word;
    template <std::size_t>
    using Real = double;

    static Word run(Integer<WordAt>... words, Real<RealAt>... /*reals*/) { return only_double->run({words...}); }
    static Word end(Integer<WordAt>... words, Real<RealAt>... /*reals*/) {
        return only_double->end(wire::Words{words...}[0]);
    }
    static Word get_last_error(Integer<WordAt>... words, Real<RealAt>... /*reals*/) {
        const wire::Words arguments{words...};
        std::memset(from_word<char*>(arguments[0]), 'e', arguments[1]);
        return 0;
    }
};

} // namespace

LibraryDouble::LibraryDouble(const worker::Message& message, worker::Answer& answer)
    : message_(message), answer_(answer) {
    only_double = this;
}

LibraryDouble::~LibraryDouble() {
    only_double = nullptr;
}

void* LibraryDouble::find(const std::string& /*file*/, const char* symbol) {
    using Entry = Entries<std::make_index_sequence<wire::max_arguments>, std::make_index_sequence<8>>;
    const std::string_view name = symbol;
    const bool ends = name.find("estroy") != std::string_view::npos;
    return reinterpret_cast<void*>(name == "cudnnGetLastErrorString" ? Entry::get_last_error
                                   : ends                            ? Entry::end
                                                                     : Entry::run);
}

void LibraryDouble::note_message() {
    sent_ = message_.body;
}

std::size_t LibraryDouble::live_objects() const {
    return objects_.size() - static_cast<std::size_t>(std::ranges::count(objects_, 0, &Object::type));
}

Word LibraryDouble::end(Word handle) {
    const Signature& signature = *wire::find_signature(message_.header.function);
    Object* object = check_object(handle, signature.arguments.front().type);
    if (fails || object == nullptr) {
        return failure;
    }
    object->type = 0;
    return 0;
}

Word LibraryDouble::run(const wire::Words& integers) {
    const Signature& signature = *wire::find_signature(message_.header.function);
    wire::Words arguments{};
    for (std::size_t at = 0, next = 0; at < signature.arguments.size(); ++at) {
        const Kind kind = signature.arguments[at].kind;
        const Word word = kind != Kind::real ? integers.at(next++) : 0;
        arguments.at(at) = kind <= Kind::mode ? static_cast<std::uint32_t>(word) : word;
    }
    Object* subject = signature.way == Way::set ? check_object(arguments[0], signature.arguments[0].type) : nullptr;
    changed_ = subject != nullptr ? *subject : Object{};
    mode_ = 0;
    for (std::size_t at = 0; at < signature.arguments.size(); ++at) {
        take_argument(signature, at, arguments);
    }
    if (signature.returns == wire::Returns::text) {
        static const std::string long_text(2 * sizeof(wire::Note), 't');
        return fails ? 0 : to_word(long_text.c_str());
    }
    if (subject != nullptr && !fails) {
        *subject = changed_;
    }
    return fails ? failure : 0;
}

LibraryDouble::Object* LibraryDouble::check_object(Word handle, std::uint8_t type) {
    if (handle == 0) {
        return nullptr;
    }
    require(handle - first_library_handle < objects_.size(), "a handle is the library's");
    Object& object = objects_[handle - first_library_handle];
    require(object.type == type && object.major == sent_.front(), "a handle is live, and has its type and major");
    return &object;
}

void LibraryDouble::take_argument(const Signature& signature, std::size_t at, const wire::Words& arguments) {
    const wire::Argument& argument = signature.arguments[at];
    const Word word = arguments.at(at);
    if (const Object* object = wire::is_object(argument.kind) ? check_object(word, argument.type) : nullptr) {
        mode_ = at == signature.mode_at ? object->mode : mode_;
        for (const Word value : argument.kind == Kind::pack ? object->host_values : std::vector<Word>()) {
            read_bytes(value, sizeof(wire::Scalar));
        }
    } else if (argument.kind == Kind::mode) {
        changed_.mode = static_cast<unsigned>(word);
    } else if (argument.kind == Kind::stream) {
        require(word <= channel::cuda::legacy_stream || word == driver_stream, "a stream is the driver's");
        changed_.stream = word;
    } else if (argument.kind == Kind::made && !fails) {
        const Word handle = first_library_handle + objects_.size();
        objects_.push_back({argument.type, sent_.front()});
        std::memcpy(from_word<void*>(word), &handle, argument.item_bytes);
    } else if (argument.kind == Kind::scratch && word != 0 && arguments.at(argument.other) != 0) {
        *from_word<char*>(word) = *from_word<char*>(word + arguments.at(argument.other) - 1) = 1;
    } else if (signature.is_on_host(at, mode_)) {
        take_buffer(signature, at, arguments);
    }
}

void LibraryDouble::take_buffer(const Signature& signature, std::size_t at, const wire::Words& arguments) {
    const wire::Argument& argument = signature.arguments[at];
    const Kind kind = argument.kind;
    if (kind == Kind::elements && arguments[wire::attribute_at] == wire::pack_pointers_attribute) {
        changed_.host_values.clear();
    }
    if (arguments.at(at) == 0 || kind == Kind::list) { // No signature has the length of a list.
        return;
    }
    const bool has_elements = kind == Kind::elements || kind == Kind::got_elements;
    Word count = argument.other != channel::no_argument ? arguments.at(argument.other) : 1;
    if (kind == Kind::result && argument.other != channel::no_argument) {
        // These are the sizes of the first cudaDataTypes.
        count = std::array<Word, 16>{4, 8, 2, 1, 8, 16, 4, 2, 1, 2, 4, 8, 4, 8, 2, 4}.at(count);
    }
    const Word item_bytes = has_elements               ? wire::element_bytes(arguments[wire::element_type_at])
                            : kind == Kind::got_stream ? sizeof(Word)
                            : argument.item_bytes == 0 ? sizeof(wire::Scalar)
                                                       : argument.item_bytes;
    require(item_bytes != 0 && count <= channel::max_message_bytes, "a length is known, and does not overflow");
    const bool is_output = kind == Kind::result || kind >= Kind::got_elements;
    const std::span<std::byte> buffer = check_buffer(arguments.at(at), count * item_bytes, is_output);
    if (has_elements && item_bytes == sizeof(Word)) {
        take_elements({reinterpret_cast<Word*>(buffer.data()), count}, arguments[wire::attribute_at],
                      arguments[wire::element_type_at], is_output);
    } else if (kind == Kind::got_stream) {
        const Object* object = check_object(arguments[0], signature.arguments[0].type);
        *reinterpret_cast<Word*>(buffer.data()) = object != nullptr ? object->stream : 0;
    } else if (is_output) {
        std::ranges::fill(buffer, std::byte{0xee});
    } else if (kind == Kind::matmul_value &&
               wire::matmul_value_of(arguments[wire::attribute_at]) == wire::MatmulValue::mode) {
        changed_.mode = 0;
        std::memcpy(&changed_.mode, buffer.data(), std::min(buffer.size(), sizeof changed_.mode));
    }
}

void LibraryDouble::take_elements(std::span<Word> elements, Word attribute, Word type, bool is_output) {
    for (Word& element : elements) {
        if (type == wire::handle_element && is_output) {
            element = first_library_handle + attribute % objects_.size(); // The guest may have ended it.
        } else if (type == wire::handle_element || type == wire::descriptor_element) {
            check_object(element, type == wire::handle_element ? wire::dnn_type : wire::backend_type);
        } else if (!is_output && element != sent_.at(static_cast<std::size_t>(&element - message_.body.data()))) {
            require(type == wire::pointer_element && attribute == wire::pack_pointers_attribute, "data is unchanged");
            changed_.host_values.push_back(element);
        }
    }
}

std::span<std::byte> LibraryDouble::check_buffer(Word address, Word bytes, bool is_output) const {
    const std::size_t note_bytes = message_.header.mailbox != channel::no_mailbox ? sizeof(wire::Note) : 0;
    const std::span<const std::byte> room = is_output ? answer_.outputs().first(answer_.outputs().size() - note_bytes)
                                                      : std::as_bytes(std::span(message_.body));
    const Word offset = address - to_word(room.data());
    require(bytes == 0 || (offset <= room.size() && bytes <= room.size() - offset),
            "an input lies in the message, and an output in the answer");
    require(address % wire::alignment == 0, "a buffer is aligned");
    read_bytes(address, bytes);
    return {from_word<std::byte*>(address), bytes};
}

} // namespace gpuvm::fuzz
