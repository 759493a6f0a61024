#include "gpuvm/base/ranges.hpp"
#include "probe/suite.hpp"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

// gpuvm-probe: the program that gpuvm sends to the tested machine to run the checks.
namespace {

constexpr const char* usage =
    "usage: gpuvm-probe [--checks=NAME,...] [--duration=TIME] [--check-timeout=TIME] [--loopback] [--despite-use]\n"
    "                   [--watch-input] | --version\n"
    "Tests this machine's GPUs, and prints JSON lines for 'gpuvm verify' to judge.\n";

int run(std::vector<std::string_view> arguments) {
    if (gpuvm::has(arguments, "--version")) {
        return std::puts("gpuvm-probe " GPUVM_VERSION) < 0 ? 1 : 0;
    }
    const bool watch_input = std::erase(arguments, "--watch-input") != 0;
    const auto suite = gpuvm::protocol::Suite::parse(arguments);
    if (!suite) {
        (void)std::fputs(usage, stderr);
        return 2;
    }
    // The driver would otherwise keep the compiled kernels in ~/.nv.
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    // A user's login may set this debugging variable, with which no two kernels would overlap.
    unsetenv("CUDA_LAUNCH_BLOCKING");
    (void)std::signal(SIGPIPE, SIG_IGN);
    gpuvm::probe::run_suite(*suite, watch_input);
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
