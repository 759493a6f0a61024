#include "guestlib/maths/request.hpp"

#include "guestlib/common/notice.hpp"
#include "guestlib/driver/addresses.hpp"
#include "guestlib/driver/contexts.hpp"
#include "guestlib/driver/twins.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <bit>
#include <cstring>

namespace gpuvm::guestlib::maths {
namespace {

namespace cuda = channel::cuda;
namespace wire = channel::maths;
using channel::from_word;
using channel::to_word;
using driver::Place;
using wire::aligned;
using wire::Kind;
using wire::Way;

/// No process has memory below this. An empty tensor's address may be null plus an offset.
constexpr Word lowest_address = 65536;

bool is_host_address(Word address) {
    return address >= lowest_address && driver::place_of(address) == Place::pageable;
}

/// Reads a scalar whose size only the library knows. The bytes after it do no harm, unless they are on a missing page.
void read_scalar(const void* source, std::byte* target) {
    constexpr Word page_bytes = 4096;
    const Word on_page = std::min(sizeof(wire::Scalar), page_bytes - to_word(source) % page_bytes);
    const auto* bytes = static_cast<const std::byte*>(source);
    if (on_page == sizeof(wire::Scalar)) [[likely]] {
        std::memcpy(target, bytes, sizeof(wire::Scalar));
        return;
    }
    std::fill(std::copy_n(bytes, on_page, target), target + sizeof(wire::Scalar), std::byte{0});
    const iovec rest{target + on_page, sizeof(wire::Scalar) - on_page};
    const iovec next_page{from_word<void*>(to_word(source) + on_page), rest.iov_len};
    if (process_vm_readv(getpid(), &rest, 1, &next_page, 1, 0) < 0 && errno != EFAULT) {
        throw driver::Failure{cuda::operating_system};
    }
}

} // namespace

void Request::Buffer::reserve(std::size_t bytes) {
    if (bytes > small_.size()) {
        large_.resize(bytes);
    }
}

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only the elements that the signature has are read
Request::Request(const Signature& signature, unsigned major, const Word* arguments)
    : signature_(signature), arguments_(arguments) {
    const std::size_t count = signature.arguments.size();
    fingerprint_.add(Word{signature.number} << 32U | major);
    for (std::size_t at = 0; at < count; ++at) {
        words_[at] = encode_word(at);
    }
    const std::size_t inputs_start = aligned((1 + count) * sizeof(Word));
    message_bytes_ = inputs_start;
    for (std::size_t at = 0; at < count; ++at) {
        extents_[at] =
            signature.arguments[at].kind >= Kind::pack ? signature.extent(at, words_, mode_) : wire::Extent{0, 0};
        message_bytes_ += aligned(extents_[at].input);
        output_bytes_ += aligned(extents_[at].output);
    }
    driver::check(message_bytes_ < channel::max_message_bytes && output_bytes_ < channel::max_answer_bytes
                      ? cuda::success
                      : cuda::invalid_value);
    message_.reserve(message_bytes_);
    answer_.reserve(output_bytes_);
    std::byte* input = message_.data() + inputs_start;
    for (std::size_t at = 0; at < count; ++at) {
        if (extents_[at].input != 0) {
            encode_input(at, {input, extents_[at].input});
            input += aligned(extents_[at].input);
        }
    }
    if (signature.way == Way::open || signature.way == Way::make) {
        made_ = &Object::take();
        words_[signature.arguments.front().kind == Kind::made ? 0 : count - 1] = made_->number();
    }
    auto* words = reinterpret_cast<Word*>(message_.data());
    *words = major;
    std::copy_n(words_.begin(), count, words + 1);
}

Request::~Request() {
    if (made_ != nullptr) {
        made_->give_back();
    }
}

Word Request::encode_object(std::size_t at) {
    const wire::Argument& argument = signature_.arguments[at];
    const Word word =
        argument.item_bytes == sizeof(std::uint32_t) ? static_cast<std::uint32_t>(arguments_[at]) : arguments_[at];
    const Object* object = objects_[at] = word != 0 ? &Object::at(word, argument.type) : nullptr;
    const bool counts = argument.kind != Kind::ended && (at != 0 || signature_.way != Way::set);
    fingerprint_.add(object == nullptr ? 0 : counts ? object->fingerprint() : 1);
    if (object == nullptr) {
        return 0;
    }
    mode_ = at == signature_.mode_at ? object->mode.load(std::memory_order_relaxed) : mode_;
    return object->number() | (argument.kind == Kind::pack ? Word{object->host_values.size()} << 32U : 0);
}

Word Request::encode_word(std::size_t at) {
    const wire::Argument& argument = signature_.arguments[at];
    Word word = arguments_[at];
    if (wire::is_object(argument.kind)) {
        return encode_object(at);
    }
    switch (argument.kind) {
    case Kind::int32:
    case Kind::key:
    case Kind::mode:
        word = static_cast<std::uint32_t>(word);
        break;
    case Kind::int64:
    case Kind::real:
        break;
    case Kind::stream:
        word = driver::resolve_stream(word);
        break;
    case Kind::made:
        driver::check(word != 0 ? cuda::success : cuda::invalid_value);
        return 0;
    case Kind::list:
        word = from_word<const driver::Bytes*>(word)->size + 1;
        break;
    default:
        if (argument.kind != Kind::scratch && !signature_.is_on_host(at, mode_)) {
            add_address(word);
            return word;
        }
        word = word != 0 ? 1 : 0;
    }
    fingerprint_.add(word);
    return word;
}

/// Whether a library takes an address depends only on its alignment.
void Request::add_address(Word address) {
    if (driver::is_streamed() && address >= lowest_address && driver::place_of(address) != Place::device) {
        driver::refuse_across_hosts("host memory where a maths library takes the GPU's");
    }
    if (is_host_address(address)) {
        notice_unsupported(signature_.symbol, "it was given pageable memory where it takes the GPU's; use cudaMalloc "
                                              "or cudaMallocHost");
        throw driver::Failure{cuda::invalid_value};
    }
    constexpr Word widest_alignment = 256;
    fingerprint_.add(address != 0 ? static_cast<Word>(std::countr_zero(address | widest_alignment)) + 1 : 0);
}

void Request::encode_input(std::size_t at, std::span<std::byte> input) {
    const wire::Argument& argument = signature_.arguments[at];
    const auto* source = from_word<const void*>(arguments_[at]);
    if (argument.kind == Kind::pack) {
        for (std::byte* target = input.data(); const void* value : objects_[at]->host_values) {
            read_scalar(value, std::exchange(target, target + sizeof(wire::Scalar)));
        }
        return;
    }
    if (argument.item_bytes == 0) {
        read_scalar(source, input.data());
        return;
    }
    std::memcpy(input.data(), argument.kind == Kind::list ? static_cast<const driver::Bytes*>(source)->data : source,
                input.size());
    const Word type = argument.kind == Kind::elements || argument.kind == Kind::got_elements
                          ? words_[wire::element_type_at]
                          : UINT64_MAX;
    if (type == wire::handle_element || type == wire::descriptor_element || type == wire::pointer_element) {
        encode_elements(at, {reinterpret_cast<Word*>(input.data()), input.size() / sizeof(Word)});
    } else if (argument.kind == Kind::matmul_value) {
        encode_matmul_value(input);
    } else if (argument.kind == Kind::in || argument.kind == Kind::elements) {
        fingerprint_.add(driver::Bytes{input.data(), input.size()});
    }
}

void Request::encode_elements(std::size_t at, std::span<Word> elements) {
    const Word type = words_[wire::element_type_at];
    const bool is_output = signature_.arguments[at].kind == Kind::got_elements;
    for (Word& element : elements) {
        if (is_output && type != wire::descriptor_element) {
            element = 0;
        } else if (type != wire::pointer_element && element != 0) {
            Object& object = Object::at(element, type == wire::handle_element ? wire::dnn_type : wire::backend_type);
            if (is_output) {
                object.make_unique();
            }
            element = object.number();
            fingerprint_.add(object.fingerprint());
        } else if (words_[wire::attribute_at] == wire::pack_pointers_attribute && is_host_address(element)) {
            driver::check(host_values_.size() < wire::max_host_values ? cuda::success : cuda::not_supported);
            host_values_.push_back(from_word<const void*>(element));
            element = host_values_.size();
            fingerprint_.add(UINT64_MAX);
        } else {
            add_address(element);
            // An empty tensor's address must not look like the number of a value. It keeps its alignment.
            element += element != 0 && element <= wire::max_host_values ? wire::max_host_values : 0;
        }
    }
}

void Request::encode_matmul_value(std::span<const std::byte> value) {
    const wire::MatmulValue holds = wire::matmul_value_of(words_[wire::attribute_at]);
    if (holds == wire::MatmulValue::unknown) {
        driver::refuse("one of cuBLASLt's newest attributes", "pass a whole GPU through with 'gpuvm attach'");
    }
    Word word = 0;
    std::memcpy(&word, value.data(), std::min(value.size(), sizeof word));
    if (holds == wire::MatmulValue::address) {
        add_address(word);
    } else {
        fingerprint_.add(driver::Bytes{value.data(), value.size()});
        mode_ = holds == wire::MatmulValue::mode ? static_cast<unsigned>(word) : mode_;
    }
}

Result Request::run() {
    driver::Fingerprint whole = fingerprint_;
    whole.add(signature_.way != Way::info ? driver::current_context() : 0);
    if (signature_.way == Way::set && objects_[0] != nullptr) {
        whole.add(objects_[0]->fingerprint());
    }
    const Result status = transmit(whole.value());
    if (status == cuda::success || signature_.way == Way::run || signature_.way == Way::wait) {
        store_outputs();
    }
    if (status == cuda::success) {
        update_objects();
    }
    return status;
}

Result Request::transmit(Word fingerprint) {
    const driver::Bytes body{message_.data(), message_bytes_};
    const Way way = signature_.way;
    const bool may_repeat = way == Way::make || way == Way::set || way == Way::end || way == Way::run;
    if (may_repeat && output_bytes_ == 0 && driver::has_succeeded(fingerprint) &&
        driver::send_unless_it_must_wait(signature_.number, {&body, 1})) {
        return cuda::success;
    }
    Note note; // NOLINT(cppcoreguidelines-pro-type-member-init): the worker fills in all of it, or nothing
    std::fill_n(note.begin(), sizeof(Word), '\0');
    const std::array<driver::Target, 2> targets{
        {{answer_.data(), output_bytes_, true}, {note.data(), note.size(), true}}};
    const auto kept = std::span(targets).first(signature_.returns == wire::Returns::status ? 1 : 2);
    const bool is_pure = way == Way::info || way == Way::query;
    if (!is_pure || !driver::recall_answer(fingerprint, kept)) {
        // If the worker refuses the call, it sends no outputs, and the program's must stay as they are.
        std::fill_n(answer_.data(), output_bytes_, std::byte{0});
        for (std::size_t at = 0, start = 0; at < signature_.arguments.size(); start += aligned(extents_[at++].output)) {
            std::copy_n(from_word<const std::byte*>(arguments_[at]), std::min(extents_[at].input, extents_[at].output),
                        answer_.data() + start);
        }
        const Result status =
            driver::exchange(signature_.symbol, signature_.number, {&body, 1}, targets, channel::Way::block);
        if (status != cuda::success) {
            last_dnn_error = note.front() != '\0' ? note : last_dnn_error;
            return status;
        }
        if (is_pure) {
            driver::note_answer(fingerprint, kept);
        } else if (may_repeat) {
            driver::note_success(fingerprint);
        }
    }
    if (signature_.returns != wire::Returns::status) {
        returned_note = note;
    }
    return cuda::success;
}

void Request::store_outputs() {
    const std::byte* output = answer_.data();
    for (std::size_t at = 0; output != answer_.data() + output_bytes_; output += aligned(extents_[at++].output)) {
        std::copy_n(output, extents_[at].output, from_word<std::byte*>(arguments_[at]));
    }
}

void Request::update_objects() {
    if (signature_.way == Way::run || signature_.way == Way::query) {
        return;
    }
    Word key = signature_.number;
    for (std::size_t at = 0; at < signature_.arguments.size(); ++at) {
        const wire::Argument& argument = signature_.arguments[at];
        if (argument.kind == Kind::made) {
            made_->begin(argument.type, fingerprint_.value());
            if (signature_.way == Way::open) {
                made_->make_unique();
            }
            const Word handle = Object::handle_of(std::exchange(made_, nullptr)->number());
            std::memcpy(from_word<void*>(arguments_[at]), &handle, argument.item_bytes);
        } else if (argument.kind == Kind::ended && objects_[at] != nullptr) {
            objects_[at]->give_back();
        } else if (argument.kind == Kind::filled && objects_[at] != nullptr) {
            objects_[at]->make_unique();
        } else if (argument.kind == Kind::key) {
            key |= words_[at] << 32U;
        } else if (argument.kind == Kind::mode) {
            mode_ = static_cast<unsigned>(words_[at]);
        }
    }
    if (Object* object = signature_.way == Way::set ? objects_[0] : nullptr) {
        object->set(key, fingerprint_.value());
        if (signature_.mode_at == 0) {
            object->mode.store(mode_, std::memory_order_relaxed);
        }
        if (signature_.arguments.back().kind == Kind::elements && key >> 32U == wire::pack_pointers_attribute) {
            object->host_values = std::move(host_values_);
        }
    }
}

} // namespace gpuvm::guestlib::maths
