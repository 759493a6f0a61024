// Loading modules and libraries, and the names of their kernels.

#include "guestlib/driver/image.hpp"
#include "guestlib/driver/kernels.hpp"
#include "guestlib/driver/own_calls.hpp"

#include <cstring>
#include <vector>

namespace gpuvm::guestlib::driver {
namespace {

using cuda::JitOption;

/// A program's two lists of JIT options. The driver writes its logs' lengths into the second.
struct JitOptions {
    std::span<const JitOption> options;
    Word* values;

    JitOptions(unsigned count, const JitOption* names, Word* their_values)
        : options(count > 0 ? &required(names) : names, count),
          values(count > 0 ? &required(their_values) : their_values) {}

    [[nodiscard]] Word* value_of(JitOption option) const {
        const auto found = std::ranges::find(options, option);
        return found != options.end() ? values + (found - options.begin()) : nullptr;
    }

    void store_log(JitOption buffer_option, JitOption bytes_option, const char* text) const {
        const Word* buffer = value_of(buffer_option);
        Word* bytes = value_of(bytes_option);
        const std::size_t room = bytes != nullptr ? static_cast<std::uint32_t>(*bytes) : 0;
        if (buffer != nullptr && *buffer != 0 && room > 0) {
            *bytes = std::min(std::strlen(text), room - 1);
            *std::copy_n(text, *bytes, from_word<char*>(*buffer)) = '\0';
        }
    }
};

Result load(Call call, Word* handle, const Bytes& image, const JitOptions& jit) {
    std::vector<channel::JitSetting> settings;
    for (std::size_t index = 0; index < jit.options.size(); ++index) {
        const JitOption option = jit.options[index];
        if (cuda::is_plain_jit_option(to_word(option))) {
            settings.push_back({to_word(option), jit.values[index]});
        } else if (option < JitOption::wall_time || option > JitOption::error_log_bytes) {
            refuse("JIT options that name symbols", "link the module with nvJitLink or nvcc, and load the result");
        }
    }
    const bool wants_logs =
        jit.value_of(JitOption::info_log) != nullptr || jit.value_of(JitOption::error_log) != nullptr;
    const auto logs = wants_logs ? std::make_unique<channel::JitLogs>() : nullptr;
    const auto start = std::chrono::steady_clock::now();
    const Result result = remote(call, handle, &image, settings.data(), settings.size(), logs.get());
    if (Word* time = jit.value_of(JitOption::wall_time)) {
        const float milliseconds =
            std::chrono::duration<float, std::milli>(std::chrono::steady_clock::now() - start).count();
        std::memcpy(time, &milliseconds, sizeof milliseconds);
    }
    if (logs) {
        jit.store_log(JitOption::info_log, JitOption::info_log_bytes, logs->info.data());
        jit.store_log(JitOption::error_log, JitOption::error_log_bytes, logs->error.data());
    }
    return result;
}

Result load_file(Call call, Word* handle, const char* path, const JitOptions& jit) {
    const std::optional<std::string> contents = read_whole_file(&required(path));
    return contents ? load(call, handle, {contents->c_str(), contents->size() + 1}, jit) : cuda::file_not_found;
}

} // namespace

Result own::cuModuleLoad(Word* module, const char* path) {
    return load_file(Call::gpuvmLoadModule, module, path, {0, nullptr, nullptr});
}

Result own::cuModuleLoadData(Word* module, const void* image) {
    return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}

Result own::cuModuleLoadDataEx(Word* module, const void* image, unsigned count, const JitOption* options,
                               Word* values) {
    return load(Call::gpuvmLoadModule, module, image_at(image).bytes, {count, options, values});
}

Result own::cuModuleUnload(Word module) {
    forget_kernels();
    return remote(Call::cuModuleUnload, module);
}

// A library's own options are hints, such as that the program keeps the image. The worker always has a copy.

Result own::cuLibraryLoadData(Word* library, const void* image, const JitOption* options, Word* values, unsigned count,
                              Word /*library_options*/, Word /*their_values*/, unsigned /*their_count*/) {
    return load(Call::gpuvmLoadLibrary, library, image_at(image).bytes, {count, options, values});
}

Result own::cuLibraryLoadFromFile(Word* library, const char* path, const JitOption* options, Word* values,
                                  unsigned count, Word /*library_options*/, Word /*their_values*/,
                                  unsigned /*their_count*/) {
    return load_file(Call::gpuvmLoadLibrary, library, path, {count, options, values});
}

Result own::cuLibraryUnload(Word library) {
    forget_kernels();
    return remote(Call::cuLibraryUnload, library);
}

Result own::cuFuncGetName(const char** name, Word function) {
    std::string text;
    for (std::uint32_t length = 256; length != text.size();) {
        text.resize(length);
        check(remote(Call::gpuvmFunctionName, function, &length, text.data(), text.size()));
        text.resize(std::min<std::size_t>(length, text.size()));
    }
    required(name) = lasting_text(std::move(text));
    return cuda::success;
}

} // namespace gpuvm::guestlib::driver
