#include "worker/maths/libraries.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <stdexcept>

namespace gpuvm::worker::maths {
namespace {

/// Calls a function with any mix of integers and floats. The ABI assigns their registers separately, and lets a
/// function ignore the arguments that it does not have.
template <std::size_t... WordAt, std::size_t... RealAt>
Word call_with(void* function, const Values& values, std::index_sequence<WordAt...> /*words*/,
               std::index_sequence<RealAt...> /*reals*/) {
    using Function = Word (*)(decltype(WordAt, Word{})..., decltype(RealAt, double{})...);
    return reinterpret_cast<Function>(function)(values.words[WordAt]..., values.reals[RealAt]...);
}

/// Each is "NAME=VALUE" once the guest has set it. Until then its first letter is another.
std::array<std::array<char, 128>, channel::maths::variables.size()> variable_entries;

} // namespace

Libraries::Lookup Libraries::from_folders(std::vector<std::filesystem::path> folders) {
    return [folders = std::move(folders)](const std::string& file, const char* symbol) {
        const auto folder =
            std::ranges::find_if(folders, [&](const auto& one) { return access((one / file).c_str(), F_OK) == 0; });
        void* library = dlopen(folder != folders.end() ? (*folder / file).c_str() : file.c_str(), RTLD_LAZY);
        if (library == nullptr) {
            throw std::runtime_error("the host cannot load NVIDIA's " + file + " (" + dlerror() +
                                     "); on the host, run: gpuvm doctor");
        }
        void* function = dlsym(library, symbol);
        if (function == nullptr) {
            throw std::runtime_error("the host's " + file + " does not have " + symbol +
                                     "; give the host the release of that library that this program was built with");
        }
        return function;
    };
}

Libraries::Libraries(Lookup lookup) : lookup_(std::move(lookup)), functions_(2 * channel::maths::signatures().size()) {}

Word Libraries::call(const Signature& signature, unsigned major, const Values& values) {
    const auto index = static_cast<std::size_t>(&signature - channel::maths::signatures().data());
    std::atomic<void*>& function = functions_[2 * index + (major == signature.library->oldest_major ? 0 : 1)];
    if (function.load(std::memory_order_acquire) == nullptr) {
        function = lookup_(signature.library->stem + std::to_string(major), signature.symbol);
    }
    return call_with(function.load(std::memory_order_acquire), values,
                     std::make_index_sequence<channel::maths::max_arguments>(), std::make_index_sequence<8>());
}

void reserve_variables() {
    for (std::size_t index = 0; index < variable_entries.size(); ++index) {
        auto& entry = variable_entries.at(index);
        (std::string(channel::maths::variables.at(index)) + "=").copy(entry.data(), entry.size() - 1);
        unsetenv(channel::maths::variables.at(index));
        entry.front() = '_';
        putenv(entry.data());
    }
}

Result set_variable(Word index, std::string_view value) {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    if (index >= variable_entries.size()) {
        return cuda::invalid_value;
    }
    const std::string_view name = channel::maths::variables.at(index);
    auto& entry = variable_entries.at(index);
    if (name.size() + 1 + value.size() >= entry.size()) {
        return cuda::invalid_value;
    }
    *std::ranges::copy(value, entry.begin() + name.size() + 1).out = '\0';
    entry.front() = name.front();
    return cuda::success;
}

} // namespace gpuvm::worker::maths
