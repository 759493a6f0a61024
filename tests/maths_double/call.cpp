#include "call.hpp"

#include "object.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace maths_double {

struct State {
    std::string symbol;
    std::string way;
    /// What the double prints, and the part of it that the outputs depend on.
    std::string line = {};
    std::string meaning = {};
    bool fails = false;

    /// The call's first object, and what a "set" call changes in it.
    Object* subject = nullptr;
    std::string key = {};
    int mode = 0;
    void* stream = nullptr;
    std::map<int, std::string> values = {};

    std::vector<std::pair<void*, long>> outputs = {};
    std::vector<Object*> filled = {};
    Object* ended = nullptr;
    void* made_at = nullptr;
    std::string made_type = {};

    void show(const std::string& text) { line += " " + text; }
    void mean(const std::string& text) { meaning += " " + text; }
    void add(const std::string& text) {
        show(text);
        mean(text);
    }
};

namespace {

constexpr int pack_ids = 1000;
constexpr int pack_pointers = 1001;

thread_local State current;
std::mutex mutex;
std::vector<Object*> all_objects{nullptr};
std::vector<void*> all_streams;
/// With MATHS_DOUBLE_HANDLE_BYTES, each handle and each filled plan takes that much device memory, as in NVIDIA's
/// libraries.
std::vector<std::uint64_t> handle_memory;

template <typename... Args>
void call_driver(const char* symbol, Args... args) {
    if (reinterpret_cast<int (*)(Args...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol))(args...) != 0) {
        std::abort();
    }
}

void take_handle_memory() {
    if (const char* bytes = std::getenv("MATHS_DOUBLE_HANDLE_BYTES")) {
        call_driver("cuMemAlloc_v2", &handle_memory.emplace_back(), std::stoul(bytes));
    }
}

/// Each of the double's files is a copy with the name of one of NVIDIA's libraries.
const char* file_name() {
    static const char* const name = [] {
        Dl_info info{};
        dladdr(&mutex, &info);
        return std::strrchr(info.dli_fname, '/') + 1;
    }();
    return name;
}

std::string hex(const void* source, long bytes) {
    std::string text = "[";
    for (const char byte : std::string_view(static_cast<const char*>(source), static_cast<std::size_t>(bytes))) {
        text += "0123456789abcdef"[byte >> 4 & 15];
        text += "0123456789abcdef"[byte & 15];
    }
    return text + "]";
}

/// The stand-in driver follows a stream's handle, so it crashes on a number that the worker has not translated.
std::string name_of_stream(void* stream) {
    if (const auto number = reinterpret_cast<std::uintptr_t>(stream); number <= 2) {
        return "default-stream-" + std::to_string(number);
    }
    static const auto query =
        reinterpret_cast<int (*)(void*)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuStreamQuery"));
    query(stream);
    const std::lock_guard lock(mutex);
    if (std::ranges::count(all_streams, stream) == 0) {
        all_streams.push_back(stream);
    }
    return "stream-" + std::to_string(std::ranges::find(all_streams, stream) - all_streams.begin());
}

void make_object(State& call, std::size_t origin) {
    const std::lock_guard lock(mutex);
    const auto serial = static_cast<int>(all_objects.size());
    all_objects.push_back(new Object{call.made_type, serial, origin});
    if (call.made_type == "plan") {
        *static_cast<int*>(call.made_at) = serial;
    } else {
        *static_cast<Object**>(call.made_at) = all_objects.back();
    }
    call.show("-> " + call.made_type + "#" + std::to_string(serial));
}

void update_objects(State& call, std::size_t hash) {
    if (call.made_at != nullptr) {
        make_object(call, hash);
    }
    if (call.ended != nullptr) {
        call.ended->type = "dead";
    }
    for (Object* object : call.filled) {
        object->origin = hash;
    }
    if (Object* object = call.way == "set" ? call.subject : nullptr) {
        const std::string name = call.symbol + call.key;
        std::erase_if(object->settings, [&](const auto& setting) { return setting.first == name; });
        object->settings.emplace_back(name, hash);
        object->mode = call.mode;
        object->stream = call.stream;
        call.values.merge(object->values);
        object->values = call.values;
    }
}

/// Returns the hash of the call's meaning.
std::size_t finish(State& call) {
    const std::size_t hash = std::hash<std::string>()(call.meaning);
    for (std::size_t next = hash; const auto& [target, bytes] : call.outputs) {
        std::generate_n(static_cast<unsigned char*>(target), bytes, [&] {
            next = next * 6364136223846793005U + 1;
            return static_cast<unsigned char>(next >> 56U);
        });
    }
    if (call.fails) {
        call.show("fails");
        last_error() = call.symbol + " got a bad number";
    } else {
        update_objects(call, hash);
    }
    for (char** entry = environ; (call.way == "open" || call.way == "info") && *entry != nullptr; ++entry) {
        if (const std::string variable = *entry; variable.starts_with("CUBLAS_") || variable.starts_with("NVIDIA_TF")) {
            call.show(variable);
        }
    }
    (void)std::fputs((call.line + "\n").c_str(), stdout);
    return hash;
}

} // namespace

Handle::Handle(void* pointer) : object(static_cast<Object*>(pointer)) {}

Handle::Handle(int plan) : object(nullptr) {
    const std::lock_guard lock(mutex);
    object = all_objects.at(static_cast<std::size_t>(plan));
}

/// The line of a call that the guest may answer itself starts with a question mark.
Call::Call(const char* symbol, const char* way) : state_(current = State{symbol, way}) {
    state_.line = state_.way == "info" || state_.way == "query" ? "?" : "!";
    state_.add(file_name());
    state_.add(symbol);
}

Call& Call::integer(long value) {
    state_.fails = state_.fails || value == bad_number;
    state_.add(std::to_string(value));
    return *this;
}

Call& Call::real(double value) {
    state_.add("real" + hex(&value, sizeof value));
    return *this;
}

Call& Call::key(int value) {
    state_.key = std::to_string(value);
    return integer(value);
}

Call& Call::mode(int value) {
    state_.mode = value;
    return integer(value);
}

Call& Call::device(const void* address) {
    const auto number = reinterpret_cast<std::uintptr_t>(address);
    state_.show(number != 0 ? "@" + std::to_string(number) : "null");
    state_.mean(number != 0 ? std::to_string(std::countr_zero(number | 256U)) : "null");
    return *this;
}

Call& Call::stream(void* handle) {
    state_.stream = handle;
    state_.add(name_of_stream(handle));
    return *this;
}

Call& Call::get_stream(void* target) {
    if (target != nullptr && state_.subject != nullptr) {
        *static_cast<void**>(target) = state_.subject->stream;
    }
    return *this;
}

Call& Call::object(Handle handle, const char* type) {
    Object* object = handle.object;
    if (object == nullptr) {
        state_.add("null");
        return *this;
    }
    state_.show((object->type == type ? "" : "WRONG-") + object->type + "#" + std::to_string(object->serial));
    if (object->type == "blas" || object->type == "matmul" || object->type == "sparse") {
        state_.mode = object->mode;
    }
    if (state_.subject == nullptr) {
        state_.subject = object;
        state_.stream = object->stream;
        if (state_.way == "set") {
            return *this;
        }
    }
    state_.mean(std::to_string(object->origin));
    for (const auto& [name, hash] : object->settings) {
        state_.mean(std::to_string(hash));
    }
    return *this;
}

Call& Call::make(void* target, const char* type) {
    state_.made_at = target;
    state_.made_type = type;
    if (state_.way == "open" && state_.symbol != "cufftCreate") {
        take_handle_memory();
    }
    return *this;
}

Call& Call::end(Handle handle, const char* type) {
    state_.ended = handle.object;
    if (!handle_memory.empty()) {
        call_driver("cuMemFree_v2", handle_memory.back());
        handle_memory.pop_back();
    }
    return object(handle, type);
}

Call& Call::fill(Handle handle, const char* type) {
    if (state_.symbol.starts_with("cufft")) {
        take_handle_memory();
    }
    if (handle.object != nullptr) {
        state_.filled.push_back(handle.object);
    }
    return object(handle, type);
}

Call& Call::pack(void* handle) {
    object(handle, "backend");
    if (auto* object = static_cast<Object*>(handle)) {
        const auto ids = object->items<long>(pack_ids);
        for (std::size_t at = 0; const char* pointer : object->items<const char*>(pack_pointers)) {
            ids.at(at++) >= 100 ? scalar(pointer, sizeof(float)) : device(pointer);
        }
    }
    return *this;
}

Call& Call::in(const void* source, long bytes) {
    state_.add(source != nullptr ? hex(source, bytes) : "null");
    if (source != nullptr) {
        state_.values.try_emplace(Object::first_input, static_cast<const char*>(source), bytes);
    }
    return *this;
}

/// A library may read an output of a call that is no query, as cuSPARSE reads the size of a buffer.
Call& Call::out(void* target, long bytes) {
    if (target == nullptr) {
        return in(nullptr, 0);
    }
    state_.outputs.emplace_back(target, bytes);
    state_.add(state_.line.front() == '?' ? "out" : hex(target, bytes));
    return *this;
}

Call& Call::scalar(const void* source, long bytes) {
    if (state_.mode != 0 || source == nullptr) {
        return device(source);
    }
    state_.fails = state_.fails || (bytes >= 4 && std::memcmp(source, "fail", 4) == 0);
    state_.show(hex(source, bytes));
    return *this;
}

/// In cuBLASLt's modes 3 and 4, alpha is a vector on the device, and beta is on the host.
Call& Call::beta(const void* source, long bytes) {
    state_.mode = state_.mode >= 3 ? 0 : state_.mode;
    return scalar(source, bytes);
}

Call& Call::result(void* target, long bytes) {
    return state_.mode != 0 ? device(target) : out(target, bytes);
}

Call& Call::scratch(void* start, long bytes) {
    if (start != nullptr) {
        std::memset(start, 0xee, static_cast<std::size_t>(bytes));
    }
    state_.add(start != nullptr ? "scratch" : "null");
    return *this;
}

Call& Call::matmul_value(int attribute, const void* source, long bytes) {
    enum { pointer_mode = 2, bias_pointer = 8 };
    if (source != nullptr && attribute == bias_pointer) {
        return device(*static_cast<void* const*>(source));
    }
    if (source != nullptr && attribute == pointer_mode) {
        state_.mode = *static_cast<const int*>(source);
    }
    return in(source, bytes);
}

/// Only the execution of a variant pack tells which of its pointers are addresses on the device.
Call& Call::elements(int attribute, int type, long count, const void* source) {
    if (source == nullptr) {
        return in(nullptr, 0);
    }
    const long bytes = count * bytes_of_element(type);
    state_.values.try_emplace(attribute, static_cast<const char*>(source), bytes);
    if (type != handle_element && type != descriptor_element && type != pointer_element) {
        return in(source, bytes);
    }
    for (long at = 0; at < count && attribute != pack_pointers; ++at) {
        void* pointer = static_cast<void* const*>(source)[at];
        type == pointer_element ? device(pointer) : object(pointer, type == handle_element ? "dnn" : "backend");
    }
    return *this;
}

int Call::status() {
    finish(state_);
    return state_.fails ? refused : 0;
}

std::size_t Call::number() {
    return finish(state_);
}

const char* Call::text() {
    thread_local std::string text;
    text = "text " + std::to_string(finish(state_));
    return text.c_str();
}

long bytes_of_data_type(int type) {
    static const std::map<int, long> sizes{{2, 2}, {14, 2}, {0, 4}, {1, 8}, {6, 4}, {15, 4}, {4, 8}, {5, 16}};
    return sizes.at(type);
}

long bytes_of_element(int type) {
    static const std::map<int, long> not_four{{0, 8}, {2, 1}, {3, 8}, {5, 8}, {6, 8}, {15, 8}, {24, 1}, {26, 16}};
    return not_four.contains(type) ? not_four.at(type) : 4;
}

std::string& last_error() {
    thread_local std::string text;
    return text;
}

} // namespace maths_double
