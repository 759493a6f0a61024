#include "probe/memory_tester.hpp"

#include "probe/measure.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace gpuvm::probe {
namespace {

using kernels::Index;

constexpr std::size_t block_bytes = kernels::cells_per_block * sizeof(kernels::Cell);
// The maximum number of allocations. Further, smaller fragments are not worth their kernel launches.
constexpr std::size_t max_pieces = 64;

/// Returns a hint at the cause of the wrong values, to add to the message, or an empty string.
std::string likely_cause(const kernels::MemoryErrors& errors, const kernels::MemoryPattern& contents,
                         std::size_t bytes) {
    if (std::has_single_bit(errors.bits) && (errors.wrong == 1 || contents.pattern != kernels::Pattern::address)) {
        return fmt::format("; only bit {} was wrong", std::countr_zero(errors.bits));
    }
    const Index origin = errors.first[0].found ^ contents.inversion;
    if (contents.pattern == kernels::Pattern::address && origin < bytes && origin % sizeof(Index) == 0) {
        return fmt::format("; it holds what was written to offset {:#x}, so the two may be aliases", origin);
    }
    return "";
}

std::string_view name_of(kernels::Pattern pattern) {
    constexpr std::array<std::string_view, 3> names{"address", "walking-bit", "random"};
    return names.at(static_cast<std::size_t>(pattern));
}

} // namespace

MemoryTester::MemoryTester(Gpu& gpu, std::size_t max_bytes) : gpu_(gpu), errors_(gpu) {
    // The kernels are loaded first, since they also need device memory.
    for (const char* kernel : {"write_cells", "check_cells", "invert_cells"}) {
        gpu.load(modules::memory(), kernel);
    }
    for (std::size_t size = max_bytes; pieces_.size() < max_pieces;) {
        size = std::min(size, max_bytes - bytes_) / block_bytes * block_bytes;
        if (size == 0) {
            break;
        }
        try {
            bytes_ += pieces_.emplace_back(gpu, size).bytes();
        } catch (const Failure& failure) {
            if (failure.fault().cuda_result != cuda_results::out_of_memory) {
                throw;
            }
            size /= 2;
        }
    }
    if (pieces_.empty()) {
        throw_cuda_error(cu::allocate.name, cuda_results::out_of_memory);
    }
}

template <typename... Extra>
void MemoryTester::sweep(const char* kernel, Extra... extra) {
    Index first = 0;
    for (const Buffer& piece : pieces_) {
        const Grid grid{static_cast<unsigned>(piece.bytes() / block_bytes), kernels::sweep_threads};
        gpu_.launch(modules::memory(), kernel, grid, piece.pointer(), first, contents_, extra...);
        first += piece.bytes() / sizeof(kernels::Cell);
    }
    traffic_ += static_cast<double>(bytes_);
}

void MemoryTester::write(kernels::MemoryPattern contents) {
    contents_ = contents;
    sweep("write_cells");
}

void MemoryTester::check() {
    sweep("check_cells", errors_.pointer());
    cells_checked_ += bytes_ / sizeof(kernels::Cell);
}

void MemoryTester::invert() {
    sweep("invert_cells", errors_.pointer());
    cells_checked_ += bytes_ / sizeof(kernels::Cell);
    traffic_ += static_cast<double>(bytes_);
    contents_ = contents_.inverted();
}

void MemoryTester::require_intact(protocol::Metrics& metrics) const {
    kernels::MemoryErrors errors = errors_.read();
    require_covered(errors.checked, cells_checked_, "cells");
    if (errors.wrong == 0) {
        return;
    }
    const std::span kept(errors.first, std::min<Index>(errors.wrong, kernels::max_mismatches));
    std::sort(kept.begin(), kept.end(), [](const auto& a, const auto& b) { return a.offset < b.offset; });
    protocol::Names offsets;
    for (const kernels::Mismatch& mismatch : kept) {
        offsets.push_back(fmt::format("{:#x}", mismatch.offset));
    }
    offsets.erase(std::unique(offsets.begin(), offsets.end()), offsets.end());
    put(metrics, metric::errors, static_cast<std::int64_t>(errors.wrong));
    put(metrics, metric::failing_offsets, offsets);
    put(metrics, metric::failing_bits, fmt::format("{:#018x}", errors.bits));
    throw Failure(info_of(protocol::Check::memory).wrong_result,
                  fmt::format("wrong reads under the {} pattern: {}; offset {} has {:#018x} in place of {:#018x}{}",
                              name_of(contents_.pattern), errors.wrong, offsets.front(), kept.front().found,
                              kept.front().expected, likely_cause(errors, contents_, bytes_)));
}

} // namespace gpuvm::probe
