#include "../gpu/share/transcript.cuh"

#include <atomic>
#include <chrono>
#include <iostream>
#include <map>
#include <thread>

// The load that share_time.py puts on a card. It reads commands, each a word and a number. "start" and "stop" begin and
// end the load, and any other word but "count" sets one of `settings`. Each answer has the number of finished kernels,
// and the time in seconds.
namespace {

using Clock = std::chrono::steady_clock;
using Count = unsigned long long;

std::map<std::string, unsigned> settings{
    {"blocks", 0}, // 0 fills the card.
    {"steps", 1},  // The length of a kernel.
    {"batch", 1},  // The kernels between two syncs.
    {"graph", 0},  // 1 launches a batch as graphs of `graph_kernels` kernels.
    {"gap", 0},    // The microseconds that the CPU spends on each launch.
    {"rest", 0},   // The microseconds of sleep after each sync.
};
constexpr unsigned graph_kernels = 10;
constexpr unsigned block_threads = 1024;

__device__ Count finished = 0;

/// Does a fixed amount of work. A kernel that watched the clock would also count the time of other processes.
__global__ void work(unsigned steps, volatile Count* shown) {
    float value = threadIdx.x;
    for (unsigned step = 0; step < steps; ++step) {
        value = value * 0.999F + 1.0F;
    }
    if (value < 0 || (blockIdx.x == 0 && threadIdx.x == 0)) {
        *shown = ++finished;
    }
}

void run_load(const std::atomic<bool>& is_wanted, Count* shown) {
    int multiprocessors = 0;
    OK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    const unsigned blocks = settings["blocks"] != 0 ? settings["blocks"] : 2 * multiprocessors;
    const unsigned steps = settings["steps"];
    const std::chrono::microseconds gap(settings["gap"]);
    cudaStream_t stream = nullptr;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    const auto launch = [&] { work<<<blocks, block_threads, 0, stream>>>(steps, shown); };

    cudaGraph_t graph = nullptr;
    cudaGraphExec_t exec = nullptr;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (unsigned index = 0; index < graph_kernels; ++index) {
        launch();
    }
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&exec, graph));

    const bool uses_graph = settings["graph"] != 0;
    const unsigned launches = settings["batch"] / (uses_graph ? graph_kernels : 1);
    while (is_wanted) {
        for (unsigned index = 0; index < launches; ++index) {
            const Clock::time_point next = Clock::now() + gap;
            uses_graph ? OK(cudaGraphLaunch(exec, stream)) : launch();
            while (Clock::now() < next) {
            }
        }
        OK(cudaStreamSynchronize(stream));
        std::this_thread::sleep_for(std::chrono::microseconds(settings["rest"]));
    }
    OK(cudaGraphExecDestroy(exec));
    OK(cudaGraphDestroy(graph));
    OK(cudaStreamDestroy(stream));
}

} // namespace

int main() {
    Count* shown = nullptr;
    OK(cudaMallocHost(&shown, sizeof *shown));
    *shown = 0;
    std::atomic<bool> is_wanted = false;
    std::thread load;
    std::string command;
    for (unsigned number = 0; std::cin >> command >> number;) {
        if (command == "start") {
            is_wanted = true;
            load = std::thread([&] { run_load(is_wanted, shown); });
        } else if (command == "stop") {
            is_wanted = false;
            load.join();
        } else if (command != "count") {
            settings.at(command) = number;
        }
        std::printf("%llu %.6f\n", *static_cast<volatile Count*>(shown),
                    std::chrono::duration<double>(Clock::now().time_since_epoch()).count());
        std::fflush(stdout);
    }
}
