// Launches, and the questions about a launch's occupancy.

#include "guestlib/driver/contexts.hpp"
#include "guestlib/driver/kernels.hpp"
#include "guestlib/driver/own_calls.hpp"

#include <cstring>
#include <numeric>

namespace gpuvm::guestlib::driver {
namespace {

/// A launch's packed parameters, which are on the stack unless they are unusually large.
class PackedParameters {
public:
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): `pack` writes what is read
    PackedParameters(const Kernel& kernel, void** parameters, void** extra)
        : large_(kernel.parameter_bytes() > small_.size() ? kernel.parameter_bytes() : 0) {
        std::byte* packed = large_.empty() ? small_.data() : large_.data();
        kernel.pack(parameters, extra, packed);
        bytes_ = {packed, kernel.parameter_bytes()};
    }

    [[nodiscard]] const Bytes* bytes() const { return &bytes_; }

private:
    std::array<std::byte, 1024> small_;
    std::vector<std::byte> large_;
    Bytes bytes_;
};

/// A CUlaunchConfig in the form of the argument kind `config`.
class PackedConfig {
public:
    explicit PackedConfig(const cuda::LaunchConfig& config)
        : packed_{{config.shape, resolve_stream(config.stream), nullptr, 0}, {}} {
        for (const auto& attribute :
             std::span(config.attribute_count > 0 ? &required(config.attributes) : nullptr, config.attribute_count)) {
            if (attribute.id == 0) { // CU_LAUNCH_ATTRIBUTE_IGNORE
                continue;
            }
            if (cuda::attribute_bytes(attribute.id) == 0) {
                refuse("one of this launch's attributes", "pass a whole GPU through with 'gpuvm attach'");
            }
            check(packed_.config.attribute_count < packed_.attributes.size() ? cuda::success : cuda::invalid_value);
            cuda::LaunchAttribute& copy = packed_.attributes.at(packed_.config.attribute_count++);
            copy.id = attribute.id;
            std::memcpy(copy.value.data(), attribute.value.data(), cuda::attribute_bytes(attribute.id));
        }
        bytes_ = {&packed_, sizeof packed_.config + attributes().size_bytes()};
    }

    [[nodiscard]] std::span<const cuda::LaunchAttribute> attributes() const {
        return {packed_.attributes.data(), packed_.config.attribute_count};
    }
    [[nodiscard]] const Bytes* bytes() const { return &bytes_; }

private:
    struct {
        cuda::LaunchConfig config;
        std::array<cuda::LaunchAttribute, 16> attributes;
    } packed_;
    Bytes bytes_ = {};
};

Word mix(Word hash, Word value) {
    const Word product = (hash ^ value) * 0x9e3779b97f4a7c15;
    return product ^ product >> 29U;
}

/// Whether the grid's size can make a launch fail, other than by the limits that every card has.
enum class Grid : bool { plain, matters };

Word hash_of(const cuda::LaunchShape& shape, Grid grid) {
    Word hash = mix(
        mix(mix(mix(0, current_context()), process.attribute_changes), Word{shape.block[0]} << 32U | shape.block[1]),
        Word{shape.block[2]} << 32U | shape.shared_bytes);
    const bool is_valid =
        shape.grid[0] - 1 < INT32_MAX && shape.grid[1] - 1 < UINT16_MAX && shape.grid[2] - 1 < UINT16_MAX;
    if (grid == Grid::matters || !is_valid) {
        hash = mix(mix(hash + 1, Word{shape.grid[0]} << 32U | shape.grid[1]), shape.grid[2]);
    }
    return hash;
}

Result launch(Call call, Kernel& kernel, Word configuration, Word stream, const channel::Words& arguments) {
    configuration |= 1U; // 0 marks a free place in the kernel's table.
    const bool has_worked = kernel.has_worked_with(configuration);
    if (const Result result = forward(call, arguments, has_worked ? Wait::as_listed : Wait::always);
        result != cuda::success) {
        return result;
    }
    if (!has_worked) {
        kernel.note_success(configuration);
    }
    return process.launches_block && !is_capturing(stream) ? remote(Call::cuStreamSynchronize, stream) : cuda::success;
}

Result launch_shape(Call call, Word function, const cuda::LaunchShape& shape, Word stream, void** parameters,
                    void** extra) {
    const auto kernel = Kernel::find(function);
    const PackedParameters packed(*kernel, parameters, extra);
    const Grid grid = call == Call::cuLaunchCooperativeKernel ? Grid::matters : Grid::plain;
    return launch(call, *kernel, hash_of(shape, grid), stream,
                  {function, shape.grid[0], shape.grid[1], shape.grid[2], shape.block[0], shape.block[1],
                   shape.block[2], shape.shared_bytes, stream, to_word(packed.bytes())});
}

int device_attribute(int attribute) {
    int device = 0;
    check(remote(Call::cuCtxGetDevice, &device));
    int value = 0;
    check(remote(Call::cuDeviceGetAttribute, &value, attribute, device));
    return value;
}

} // namespace

Result own::cuLaunchKernel(Word function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                           unsigned block_y, unsigned block_z, unsigned shared_bytes, Word stream, void** parameters,
                           void** extra) {
    return launch_shape(Call::cuLaunchKernel, function,
                        {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes}, stream, parameters,
                        extra);
}

Result own::cuLaunchCooperativeKernel(Word function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                      Word stream, void** parameters) {
    return launch_shape(Call::cuLaunchCooperativeKernel, function,
                        {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes}, stream, parameters,
                        nullptr);
}

Result own::cuLaunchKernelEx(const cuda::LaunchConfig* config, Word function, void** parameters, void** extra) {
    const PackedConfig packed_config(required(config));
    const auto kernel = Kernel::find(function);
    const PackedParameters packed(*kernel, parameters, extra);
    Word hash = hash_of(config->shape, packed_config.attributes().empty() ? Grid::plain : Grid::matters);
    for (const cuda::LaunchAttribute& attribute : packed_config.attributes()) {
        hash = std::accumulate(attribute.value.begin(), attribute.value.end(), mix(hash, attribute.id), mix);
    }
    return launch(Call::cuLaunchKernelEx, *kernel, hash, config->stream,
                  {to_word(packed_config.bytes()), function, to_word(packed.bytes())});
}

Result own::cuOccupancyMaxActiveClusters(int* clusters, Word function, const cuda::LaunchConfig* config) {
    return remote(Call::cuOccupancyMaxActiveClusters, clusters, function, PackedConfig(required(config)).bytes());
}

Result own::cuOccupancyMaxPotentialClusterSize(int* size, Word function, const cuda::LaunchConfig* config) {
    return remote(Call::cuOccupancyMaxPotentialClusterSize, size, function, PackedConfig(required(config)).bytes());
}

Result own::cuOccupancyMaxPotentialBlockSize(int* grid, int* block, Word function, SharedBytesOf shared_bytes_of,
                                             Word shared_bytes, int most_threads) {
    return cuOccupancyMaxPotentialBlockSizeWithFlags(grid, block, function, shared_bytes_of, shared_bytes, most_threads,
                                                     0);
}

/// The worker cannot call the program's function, so this tries each block size, from the largest down.
Result own::cuOccupancyMaxPotentialBlockSizeWithFlags(int* grid, int* block, Word function,
                                                      SharedBytesOf shared_bytes_of, Word shared_bytes,
                                                      int most_threads, unsigned flags) {
    check(remote(Call::cuOccupancyMaxPotentialBlockSizeWithFlags, &required(grid), &required(block), function, 0,
                 shared_bytes_of != nullptr ? 0 : shared_bytes, most_threads, flags));
    if (shared_bytes_of == nullptr) {
        return cuda::success;
    }
    enum Attribute : int { threads_per_block = 0, warp_size = 10, multiprocessors = 16 };
    int largest = 0;
    check(remote(Call::cuFuncGetAttribute, &largest, threads_per_block, function));
    const int warp = device_attribute(warp_size);
    int best_blocks = 0;
    *block = 0;
    for (int threads = most_threads > 0 ? std::min(largest, most_threads) : largest; threads > 0;
         threads = (threads - 1) / warp * warp) {
        int blocks = 0;
        check(remote(Call::cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, &blocks, function, threads,
                     shared_bytes_of(threads), flags));
        if (blocks * threads > best_blocks * *block) {
            best_blocks = blocks;
            *block = threads;
        }
    }
    *grid = best_blocks * device_attribute(multiprocessors);
    return cuda::success;
}

} // namespace gpuvm::guestlib::driver
