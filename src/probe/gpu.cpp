#include "gpuvm/probe/gpu.hpp"

#include <deque>

namespace gpuvm::probe {
namespace {

class Event {
public:
    Event() { cu::event_create(&handle_, 0); }
    Event(const Event&) = delete;
    Event& operator=(const Event&) = delete;
    ~Event() { cu::event_destroy.attempt(handle_); }

    void record() const { cu::event_record(handle_, nullptr); }
    [[nodiscard]] double seconds_since(const Event& start) const {
        float milliseconds = 0;
        cu::event_wait(handle_);
        cu::event_elapsed(&milliseconds, start.handle_, handle_);
        return static_cast<double>(milliseconds) / 1e3;
    }

private:
    CuEvent handle_ = nullptr;
};

std::string read_text(DriverCall<char*, int, CuDevice> call, CuDevice device) {
    std::array<char, 256> text{};
    call(text.data(), text.size() - 1, device);
    return text.data();
}

} // namespace

Device::Device(std::size_t ordinal) {
    cu::init(0);
    cu::device(&handle_, static_cast<int>(ordinal));
}

std::string Device::name() const {
    return read_text(cu::device_name, handle_);
}

PciAddress Device::address() const {
    const std::string text = read_text(cu::device_bus_id, handle_);
    const auto address = PciAddress::parse(text);
    if (!address) {
        throw Failure(protocol::FaultKind::cuda_error, "the driver gave '" + text + "' as a PCI address");
    }
    return *address;
}

int Device::attribute(CuAttribute which) const {
    int value = 0;
    cu::device_attribute(&value, which, handle_);
    return value;
}

Gpu::Gpu(std::size_t ordinal) : device_(ordinal) {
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

Grid Gpu::filling_grid() const {
    return {static_cast<unsigned>(device_.attribute(CuAttribute::multiprocessors)) * 8, 256};
}

std::vector<double> Gpu::time(std::size_t rounds, const std::function<void()>& work) const {
    select();
    const std::deque<Event> marks(rounds + 1);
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

CuFunction Gpu::function(std::string_view ptx, const char* kernel) {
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

Buffer::Buffer(const Gpu& gpu, std::size_t bytes) : gpu_(gpu), bytes_(bytes) {
    gpu_.select();
    cu::allocate(&pointer_, bytes_);
}

Buffer::~Buffer() {
    cu::context_select.attempt(gpu_.context());
    cu::free.attempt(pointer_);
}

void Buffer::fill(kernels::Word word) const {
    gpu_.select();
    cu::set_words(pointer_, word, bytes_ / sizeof word);
}

void Buffer::upload(const void* source) const {
    gpu_.select();
    cu::upload(pointer_, source, bytes_);
}

void Buffer::download(void* target, std::size_t offset, std::size_t bytes) const {
    gpu_.select();
    cu::download(target, pointer_ + offset, bytes);
}

} // namespace gpuvm::probe
