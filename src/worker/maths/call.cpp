#include "worker/maths/call.hpp"

#include "worker/special_calls.hpp"

#include <bit>
#include <cstring>

namespace gpuvm::worker::maths {
namespace {

namespace wire = channel::maths;
using wire::aligned;
using wire::Kind;
using wire::Way;

void require_fit(bool condition) {
    if (!condition) {
        throw Refusal{cuda::invalid_value};
    }
}

/// Removes that many bytes, and their padding, from the front of `rest`.
std::span<std::byte> take_aligned(std::span<std::byte>& rest, Word bytes) {
    require_fit(aligned(bytes) <= rest.size());
    return std::exchange(rest, rest.subspan(aligned(bytes))).first(bytes);
}

std::span<Word> words_in(std::span<std::byte> bytes) {
    return {reinterpret_cast<Word*>(bytes.data()), bytes.size() / sizeof(Word)};
}

template <typename Condition>
const Signature& signature_where(Condition condition) {
    return *std::ranges::find_if(wire::signatures(), condition);
}

const Signature& last_error_call() {
    static const Signature& found =
        signature_where([](const Signature& one) { return std::string_view(one.symbol) == "cudnnGetLastErrorString"; });
    return found;
}

} // namespace

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only the elements that the signature has are read
LibraryCall::LibraryCall(Session& session, const Signature& signature, Message& message, Answer& answer)
    : session_(session), signature_(signature) {
    const std::size_t count = signature.arguments.size();
    Bytes inputs = std::as_writable_bytes(std::span(message.body));
    const std::span<const Word> words = words_in(take_aligned(inputs, (1 + count) * sizeof(Word)));
    require_fit(words.front() == signature.library->oldest_major || words.front() == signature.library->newest_major);
    major_ = static_cast<unsigned>(words.front());
    std::ranges::copy(words.subspan(1), words_.begin());

    std::array<wire::Extent, wire::max_arguments> extents; // NOLINT(cppcoreguidelines-pro-type-member-init)
    Word output_bytes = 0;
    for (std::size_t at = 0; at < count; ++at) {
        arguments_[at] = decode_value(at);
        extents[at] =
            signature.arguments[at].kind >= Kind::pack ? signature.extent(at, words_, mode_) : wire::Extent{0, 0};
        output_bytes += aligned(extents[at].output);
    }
    require_fit(output_bytes <= channel::max_answer_bytes);
    const bool is_waited_for = message.header.mailbox != channel::no_mailbox;
    answer.reset_outputs(output_bytes + (is_waited_for ? sizeof(wire::Note) : 0));
    Bytes outputs = answer.outputs();
    for (std::size_t at = 0; at < count; ++at) {
        if (signature.arguments[at].kind == Kind::pack) {
            const Bytes values = take_aligned(inputs, extents[at].input);
            require_fit(values.size() == (host_values_ ? host_values_->size() * sizeof(HostValue) : 0));
            std::ranges::copy(values, host_values_ ? reinterpret_cast<std::byte*>(host_values_->data()) : nullptr);
        } else if (signature.is_on_host(at, mode_) && words_[at] != 0) {
            const Bytes input = take_aligned(inputs, extents[at].input);
            arguments_[at] = decode_pointer(at, input, take_aligned(outputs, extents[at].output));
        }
    }
    note_ = is_waited_for ? reinterpret_cast<wire::Note*>(outputs.data()) : nullptr;
}

Word LibraryCall::decode_value(std::size_t at) {
    const wire::Argument& argument = signature_.arguments[at];
    Word& word = words_[at];
    if (wire::is_object(argument.kind) && word != 0) {
        Object object = session_.maths_objects.at(argument.kind == Kind::pack ? static_cast<std::uint32_t>(word) : word,
                                                  argument.type, major_);
        mode_ = at == signature_.mode_at ? object.mode : mode_;
        stream_ = at == 0 ? object.stream : stream_;
        if (argument.kind == Kind::pack) {
            host_values_ = std::move(object.host_values);
        }
        return object.real;
    }
    switch (argument.kind) {
    case Kind::mode:
        mode_ = static_cast<unsigned>(word);
        [[fallthrough]];
    case Kind::int32:
    case Kind::key:
        return word = static_cast<std::uint32_t>(word);
    case Kind::stream:
        return stream_ = session_.handles.real(word, HandleKind::stream);
    case Kind::made:
        require_fit(word != 0 && word < wire::object_limit);
        return to_word(&made_);
    case Kind::scratch:
        require_fit(word == 0 || words_[argument.other] <= UINT32_MAX);
        // NOLINTNEXTLINE(modernize-avoid-c-arrays)
        scratch_ = word != 0 ? std::make_unique_for_overwrite<std::byte[]>(words_[argument.other]) : nullptr;
        return to_word(scratch_.get());
    default:
        return word;
    }
}

Word LibraryCall::decode_pointer(std::size_t at, Bytes input, Bytes output) {
    const Kind kind = signature_.arguments[at].kind;
    if (kind == Kind::elements || kind == Kind::got_elements) {
        decode_elements(words_in(input), kind == Kind::got_elements);
    } else if (kind == Kind::matmul_value) {
        decode_matmul_value(input);
    }
    if (output.empty()) {
        return to_word(input.data());
    }
    std::ranges::copy(input, output.begin());
    return to_word(output.data());
}

void LibraryCall::decode_elements(std::span<Word> elements, bool is_output) {
    const Word type = words_[wire::element_type_at];
    if (type == wire::handle_element || type == wire::descriptor_element) {
        const std::uint8_t object_type = type == wire::handle_element ? wire::dnn_type : wire::backend_type;
        for (Word& element : elements) {
            element = element != 0 ? session_.maths_objects.at(element, object_type, major_).real : 0;
        }
    } else if (type == wire::pointer_element && words_[wire::attribute_at] == wire::pack_pointers_attribute &&
               !is_output) {
        const auto is_value = [](Word element) { return element != 0 && element <= wire::max_host_values; };
        if (const auto count = static_cast<std::size_t>(std::ranges::count_if(elements, is_value)); count != 0) {
            host_values_ = std::make_shared<std::vector<HostValue>>(count);
        }
        for (Word& element : elements) {
            require_fit(!is_value(element) || element <= host_values_->size());
            element = is_value(element) ? to_word(&host_values_->at(element - 1)) : element;
        }
    }
}

void LibraryCall::decode_matmul_value(Bytes value) {
    const wire::MatmulValue holds = wire::matmul_value_of(words_[wire::attribute_at]);
    require_fit(holds != wire::MatmulValue::unknown);
    if (holds == wire::MatmulValue::mode) {
        mode_ = 0;
        std::memcpy(&mode_, value.data(), std::min(value.size(), sizeof mode_));
    }
}

Result LibraryCall::run() {
    Values values{};
    for (std::size_t at = 0, words = 0, reals = 0; at < signature_.arguments.size(); ++at) {
        if (signature_.arguments[at].kind == Kind::real) {
            values.reals.at(reals++) = std::bit_cast<double>(arguments_[at]);
        } else {
            values.words[words++] = arguments_[at];
        }
    }
    const Word returned = session_.maths_libraries.call(signature_, major_, values);
    if (note_ != nullptr) {
        write_note(returned);
        for (std::size_t at = 0; at < signature_.arguments.size(); ++at) {
            encode_output(at);
        }
        session_.budget.doubt(); // The first call of a kind loads its kernels.
    }
    const Result status = signature_.returns == wire::Returns::status ? static_cast<Result>(returned) : cuda::success;
    if (status != cuda::success || signature_.way == Way::run) {
        return status;
    }
    const bool fills_plan = !signature_.arguments.empty() && signature_.arguments.front().kind == Kind::filled &&
                            signature_.arguments.front().type == wire::plan_type && words_[0] != 0;
    if ((signature_.way == Way::open && keep_new_handle() != cuda::success) ||
        (fills_plan && keep_plan() != cuda::success)) {
        return signature_.library->out_of_memory;
    }
    update_objects();
    return status;
}

void LibraryCall::write_note(Word returned) {
    if (signature_.returns == wire::Returns::number) {
        std::memcpy(note_->data(), &returned, sizeof returned);
    } else if (signature_.returns == wire::Returns::text) {
        std::string_view(returned != 0 ? from_word<const char*>(returned) : "").copy(note_->data(), note_->size() - 1);
    } else if (static_cast<Result>(returned) != cuda::success && signature_.library == last_error_call().library) {
        // cuDNN keeps its last error for each thread, and the worker's threads take turns.
        session_.maths_libraries.call(last_error_call(), major_, {{to_word(note_->data()), note_->size() - 1}, {}});
    }
}

/// Gives the guest its own numbers for the handles in an output.
void LibraryCall::encode_output(std::size_t at) const {
    const wire::Argument& argument = signature_.arguments[at];
    if (argument.kind == Kind::got_stream && arguments_[at] != 0) {
        Word& stream = *from_word<Word*>(arguments_[at]);
        stream = stream > cuda::legacy_stream ? session_.handles.number_of(HandleKind::stream, stream) : stream;
    }
    const Word type = argument.kind == Kind::got_elements ? words_[wire::element_type_at] : wire::pointer_element;
    if ((type == wire::handle_element || type == wire::descriptor_element) && arguments_[at] != 0) {
        const std::uint8_t object_type = type == wire::handle_element ? wire::dnn_type : wire::backend_type;
        for (Word& element : std::span(from_word<Word*>(arguments_[at]), words_[argument.other])) {
            element = session_.maths_objects.number_of(element, object_type);
        }
    }
}

/// Returns the call with one argument that opens or ends an object of the first argument's type.
const Signature& LibraryCall::relative(Way way) const {
    return signature_where([&](const Signature& one) {
        return one.way == way && one.library == signature_.library && one.arguments.size() == 1 &&
               one.arguments.front().type == signature_.arguments.front().type;
    });
}

Result LibraryCall::keep_new_handle() {
    return keep_if_it_fits(session_, cuda::success, [&] {
        session_.maths_libraries.call(relative(Way::end), major_, {{made_}, {}});
    });
}

/// cuFFT allocates a work area as it fills in a plan. If that does not fit, the guest's number gets an empty plan.
Result LibraryCall::keep_plan() {
    return keep_if_it_fits(session_, cuda::success, [&] {
        session_.maths_objects.store(words_[0], {});
        session_.maths_libraries.call(relative(Way::end), major_, {{arguments_[0]}, {}});
        if (static_cast<Result>(session_.maths_libraries.call(relative(Way::open), major_, {{to_word(&made_)}, {}})) ==
            0) {
            session_.maths_objects.store(words_[0], {made_, wire::plan_type, major_});
        }
    });
}

void LibraryCall::update_objects() {
    for (std::size_t at = 0; at < signature_.arguments.size(); ++at) {
        const wire::Argument& argument = signature_.arguments[at];
        if (argument.kind == Kind::made) {
            session_.maths_objects.store(words_[at], {made_, argument.type, major_});
        } else if (argument.kind == Kind::ended) {
            session_.maths_objects.store(words_[at], {});
        }
    }
    if (signature_.way == Way::set && words_[0] != 0) {
        session_.maths_objects.change(words_[0], arguments_[0], [&](Object& object) {
            object.mode = signature_.mode_at == 0 ? mode_ : 0;
            object.stream = stream_;
            if (signature_.arguments.back().kind == Kind::elements &&
                words_[wire::attribute_at] == wire::pack_pointers_attribute) {
                object.host_values = std::move(host_values_);
            }
        });
    }
}

} // namespace gpuvm::worker::maths

gpuvm::worker::SpecialCalls gpuvm::worker::maths_calls() {
    return {{Call::gpuvmSetMathsVariable, [](Session& /*session*/, Invocation& call) {
                 return maths::set_variable(call[0], &call.pointee<char>(1));
             }}};
}
