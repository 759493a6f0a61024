#include "gpuvm/probe/suite.hpp"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

constexpr const char* usage = "usage: gpuvm-probe [--check-timeout DURATION] [--watch-input] | --version\n"
                              "Tests this machine's GPUs, and prints JSON lines for 'gpuvm verify' to judge.\n";

int run(const std::vector<std::string_view>& arguments) {
    gpuvm::probe::SuiteOptions options;
    for (auto argument = arguments.begin(); argument != arguments.end(); ++argument) {
        const auto duration = gpuvm::parse_duration(argument + 1 != arguments.end() ? argument[1] : "");
        if (*argument == "--version") {
            return std::puts("gpuvm-probe " GPUVM_VERSION) < 0 ? 1 : 0;
        }
        if (*argument == "--watch-input") {
            options.watch_input = true;
        } else if (*argument == "--check-timeout" && duration) {
            options.check_timeout = *duration;
            ++argument;
        } else {
            (void)std::fputs(usage, stderr);
            return 2;
        }
    }
    // The driver would otherwise keep the compiled kernels in ~/.nv.
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    (void)std::signal(SIGPIPE, SIG_IGN);
    gpuvm::probe::run_suite(options);
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    try {
        return run({argv + 1, argv + argc});
    } catch (const std::exception& exception) {
        (void)std::fprintf(stderr, "gpuvm-probe: %s\n", exception.what());
        return 1;
    }
}
