#include "probe/buffer.hpp"

namespace gpuvm::probe {

Buffer::Buffer(const Gpu& gpu, std::size_t bytes) : gpu_(gpu), bytes_(bytes) {
    gpu_.select();
    cu::allocate(&pointer_, bytes_);
}

Buffer::~Buffer() {
    cu::context_select.attempt(gpu_.context());
    cu::free.attempt(pointer_);
}

void Buffer::fill(kernels::Word word, CuStream stream) const {
    gpu_.select();
    cu::set_words(pointer_, word, bytes_ / sizeof word, stream);
}

void Buffer::upload(const void* source) const {
    gpu_.synchronize();
    cu::upload(pointer_, source, bytes_);
    gpu_.synchronize(); // The copy returns once it has staged the data.
}

void Buffer::download(void* target, std::size_t offset, std::size_t bytes) const {
    gpu_.synchronize();
    cu::download(target, pointer_ + offset, bytes);
}

SharedBuffer::SharedBuffer(const Gpu& gpu, std::size_t bytes, Kind kind) : gpu_(gpu), bytes_(bytes), kind_(kind) {
    constexpr unsigned attach_to_any_stream = 1;
    gpu_.select();
    if (kind_ == Kind::pinned) {
        cu::allocate_pinned(&data_, bytes_, 0);
    } else {
        cu::allocate_managed(&data_, bytes_, attach_to_any_stream);
    }
}

SharedBuffer::~SharedBuffer() {
    cu::context_select.attempt(gpu_.context());
    if (kind_ == Kind::pinned) {
        cu::free_pinned.attempt(data_);
    } else {
        cu::free.attempt(pointer());
    }
}

} // namespace gpuvm::probe
