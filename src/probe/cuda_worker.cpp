#include "probe/checks.hpp"
#include "probe/workers.hpp"

namespace gpuvm::probe {
namespace {

using protocol::Check;

protocol::Cuda read_cuda_facts() {
    protocol::Cuda cuda;
    try {
        int version = 0;
        if (cu::driver_version.attempt(&version) == 0 && version > 0) {
            cuda.version = {version / 1000, version % 1000 / 10};
        }
        cuda.library_version = driver_file_version();
        cu::init(0);
        int count = 0;
        cu::device_count(&count);
        for (int ordinal = 0; ordinal < count; ++ordinal) {
            cuda.devices.push_back(Device(static_cast<std::size_t>(ordinal)).describe());
        }
    } catch (const Failure& failure) {
        cuda.devices.clear();
        cuda.fault = failure.fault();
    }
    return cuda;
}

/// The device's facts are in the survey. This shows that it takes a context and kernels.
void device_query(CheckContext& context, const protocol::Task& task, protocol::Outcome& /*outcome*/) {
    (void)context.gpu(task.device);
}

protocol::Outcome run_task(CheckContext& context, const protocol::Task& task) {
    const std::map<Check, void (*)(CheckContext&, const protocol::Task&, protocol::Outcome&)> checks{
        {Check::device_query, device_query},
        {Check::vector_add, vector_add},
        {Check::p2p, p2p},
        {Check::memory, memory},
        {Check::host_transfer, host_transfer},
        {Check::compute, compute},
        {Check::concurrency, concurrency},
        {Check::unified_memory, unified_memory},
        {Check::multi_gpu, multi_gpu},
        {Check::burn, burn}};
    protocol::Outcome outcome;
    try {
        checks.at(task.check)(context, task, outcome);
    } catch (const Failure& failure) {
        outcome.fault = failure.fault();
    }
    return outcome;
}

} // namespace

CheckContext::CheckContext(const protocol::Suite& suite, std::vector<PciAddress> addresses,
                           const ChildProcess::Channel& channel)
    : suite_(suite), addresses_(std::move(addresses)), channel_(channel) {
    if (suite.checks.contains(Check::p2p) || suite.checks.contains(Check::concurrency)) {
        second_process_.emplace();
    }
}

void CheckContext::set_devices(const protocol::Cuda& cuda) {
    for (const protocol::CudaDevice& device : cuda.devices) {
        addresses_.push_back(device.address);
    }
}

/// CUDA numbers the GPUs anew in each process, so one that has gone would pass its number on to the next.
Gpu& CheckContext::gpu(std::size_t device) {
    try {
        if (!gpus_.contains(device)) {
            gpus_.try_emplace(device, find_ordinal(addresses_.at(device), device));
        }
        Gpu& found = gpus_.at(device);
        found.load(modules::vector_add(), "vector_add");
        return found;
    } catch (const Failure& failure) {
        protocol::Fault fault = failure.of(device).fault();
        fault.in_setup = true;
        throw Failure(fault);
    }
}

void run_cuda_worker(const protocol::Suite& suite, const std::vector<PciAddress>& addresses,
                     const ChildProcess::Channel& channel) {
    CheckContext context(suite, addresses, channel);
    for (WorkerRequest request; channel.receive(request);) {
        if (request.task) {
            context.has_graphics = request.has_graphics;
            channel.emit(protocol::Result{*request.task, run_task(context, *request.task)});
        } else {
            const protocol::Cuda cuda = read_cuda_facts();
            context.set_devices(cuda);
            channel.emit(cuda);
        }
    }
}

} // namespace gpuvm::probe
