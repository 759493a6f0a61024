#include "probe/gpu.hpp"

#include "gpuvm/base/text.hpp"
#include "probe/streams.hpp"

#include <fmt/core.h>

#include <deque>

namespace gpuvm::probe {
namespace {

std::string read_text(const DriverCall<char*, int, CuDevice>& call, CuDevice device) {
    std::array<char, 256> text{};
    call(text.data(), text.size() - 1, device);
    return text.data();
}

PciAddress address_of(CuDevice device) {
    const std::string text = read_text(cu::device_bus_id, device);
    const auto address = PciAddress::parse(text);
    if (!address) {
        throw Failure(protocol::FaultKind::cuda_error, "the driver gave '" + text + "' as a PCI address");
    }
    return *address;
}

/// Returns the device's UUID in the form that nvidia-smi prints.
std::string uuid_of(CuDevice device, const std::string& name) {
    std::array<unsigned char, 16> bytes{};
    cu::device_uuid(bytes.data(), device);
    const auto of_the_card = bytes;
    if (driver_has(cu::instance_uuid.name)) {
        cu::instance_uuid(bytes.data(), device);
    }
    std::string text = bytes != of_the_card || contains(name, " MIG ") ? "MIG" : "GPU";
    for (std::size_t index = 0; index < bytes.size(); ++index) {
        const bool starts_group = index == 0 || index == 4 || index == 6 || index == 8 || index == 10;
        text += fmt::format("{}{:02x}", starts_group ? "-" : "", bytes.at(index));
    }
    return text;
}

protocol::ComputeMode mode_of(int attribute) {
    if (attribute == 0) {
        return protocol::ComputeMode::shared;
    }
    return attribute == 2 ? protocol::ComputeMode::prohibited : protocol::ComputeMode::exclusive;
}

Grid grid_that_fills(const Device& device) {
    constexpr int threads = 256;
    const int blocks_each = std::max(1, device.attribute(CuAttribute::threads_per_multiprocessor) / threads);
    return {static_cast<unsigned>(device.attribute(CuAttribute::multiprocessors) * blocks_each), threads};
}

} // namespace

Device::Device(std::size_t ordinal) : ordinal_(ordinal) {
    cu::init(0);
    cu::device(&handle_, static_cast<int>(ordinal));
}

int Device::attribute(CuAttribute which) const {
    int value = 0;
    cu::device_attribute(&value, which, handle_);
    return value;
}

protocol::CudaDevice Device::describe() const {
    std::size_t memory = 0;
    cu::device_memory(&memory, handle_);
    int mps = 0;
    const bool knows_mps = cu::device_attribute.attempt(&mps, CuAttribute::mps, handle_) == 0;
    const std::string name = read_text(cu::device_name, handle_);
    return {address_of(handle_),
            name,
            uuid_of(handle_, name),
            {attribute(CuAttribute::capability_major), attribute(CuAttribute::capability_minor)},
            static_cast<std::uint16_t>(attribute(CuAttribute::multiprocessors)),
            static_cast<std::int64_t>(memory),
            mode_of(attribute(CuAttribute::compute_mode)),
            attribute(CuAttribute::concurrent_kernels) != 0,
            attribute(CuAttribute::managed_memory) != 0,
            attribute(CuAttribute::ecc) != 0,
            knows_mps ? std::optional(mps != 0) : std::nullopt,
            attribute(CuAttribute::integrated) != 0};
}

std::size_t find_ordinal(PciAddress address, std::size_t earlier) {
    int count = 0;
    cu::init(0);
    cu::device_count(&count);
    for (std::size_t step = 0; step < static_cast<std::size_t>(count); ++step) {
        const std::size_t ordinal = (earlier + step) % static_cast<std::size_t>(count);
        if (Device(ordinal).describe().address == address) {
            return ordinal;
        }
    }
    throw Failure(protocol::FaultKind::gpu_lost, "CUDA no longer lists the GPU");
}

Gpu::Gpu(std::size_t ordinal) : device_(ordinal), facts_(device_.describe()), filling_grid_(grid_that_fills(device_)) {
    cu::context_retain(&context_, device_.handle());
}

Gpu::~Gpu() {
    cu::context_select.attempt(context_);
    for (const auto& [ptx, module] : modules_) {
        cu::module_unload.attempt(module);
    }
    cu::context_release.attempt(device_.handle());
}

void Gpu::synchronize() const {
    select();
    cu::synchronize();
}

std::size_t Gpu::free_bytes() const {
    std::size_t free = 0;
    std::size_t total = 0;
    select();
    cu::memory_info(&free, &total);
    return free;
}

std::vector<double> Gpu::time(std::size_t rounds, const std::function<void()>& work) const {
    std::deque<Event> marks;
    while (marks.size() <= rounds) {
        marks.emplace_back(*this);
    }
    marks.front().record();
    for (std::size_t round = 1; round <= rounds; ++round) {
        work();
        marks[round].record();
    }
    std::vector<double> seconds;
    for (std::size_t round = 1; round <= rounds; ++round) {
        seconds.push_back(marks[round].seconds_since(marks[round - 1]));
    }
    return seconds;
}

CuFunction Gpu::load(std::string_view ptx, const char* kernel) {
    select();
    if (!modules_.contains(ptx.data())) {
        CuModule module = nullptr;
        cu::module_load(&module, ptx.data());
        modules_[ptx.data()] = module;
    }
    CuFunction found = nullptr;
    cu::module_function(&found, modules_[ptx.data()], kernel);
    return found;
}

PeerAccess::PeerAccess(const Gpu& sender, const Gpu& receiver)
    : sender_(sender.context()), receiver_(receiver.context()) {
    int possible = 0;
    if (sender_ != receiver_) {
        cu::can_access_peer(&possible, sender.device().handle(), receiver.device().handle());
    }
    if (possible == 0) {
        return;
    }
    sender.select();
    // Without an NVSwitch, a GPU has at most eight peers at a time.
    const int result = cu::enable_peer_access.attempt(receiver_, 0);
    if (result != 0 && result != cuda_results::too_many_peers) {
        throw_cuda_error(cu::enable_peer_access.name, result);
    }
    enabled_ = result == 0;
}

PeerAccess::~PeerAccess() {
    if (enabled_) {
        cu::context_select.attempt(sender_);
        cu::synchronize.attempt();
        cu::disable_peer_access.attempt(receiver_);
    }
}

} // namespace gpuvm::probe
