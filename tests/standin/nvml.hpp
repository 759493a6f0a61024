#pragma once

#include "settings.hpp"

#include <map>

/// What the files of the stand-in's NVML share. Its structs and numbers are those of nvml.h in CUDA 13.2.
namespace standin::nvml {

enum Status : int {
    ok = 0,
    invalid_argument = 2,
    unsupported = 3,
    no_permission = 4,
    absent = 6,
    insufficient_size = 7,
    insufficient_power = 8,
    driver_not_loaded = 9,
    timeout = 10,
    corrupted_inforom = 14,
    gpu_is_lost = 15,
    version_mismatch = 25,
    unknown = 999,
};

/// A GPU's handle is its bus number. That of a MIG instance has 256 more for each instance up to it.
using Handle = long;

inline GpuOrInstance unit_of(Handle device) {
    const int instance = static_cast<int>(device / 256) - 1;
    return {static_cast<int>(device % 256) - 1, instance >= 0 ? std::optional(instance) : std::nullopt};
}

inline bool has(const char* fault, Handle device) {
    return has_fault(fault, unit_of(device).gpu);
}

inline std::optional<int> number_of(const char* fault, Handle device) {
    return fault_number(fault, unit_of(device).gpu);
}

/// False the first time that a process asks, which is before the run.
inline bool has_fault_after_first_query(const char* fault, Handle device) {
    static std::map<std::pair<std::string, Handle>, int> asked;
    return has(fault, device) && ++asked[{fault, device}] > 1;
}

template <typename T, typename Value>
Status answer(T* target, Value value) {
    *target = static_cast<T>(value);
    return ok;
}

/// For what a vGPU lacks.
template <typename T, typename Value>
Status answer_unless_vgpu(Handle device, T* target, Value value) {
    return has("vgpu", device) ? unsupported : answer(target, value);
}

/// For what a GeForce card lacks too.
template <typename T, typename Value>
Status answer_unless_bare(Handle device, T* target, Value value) {
    return has("bare-nvml", device) ? unsupported : answer_unless_vgpu(device, target, value);
}

/// As NVML_STRUCT_VERSION(..., 1).
template <typename Struct>
bool has_first_version(const Struct* argument) {
    return argument->version == (sizeof(Struct) | 1U << 24U);
}

} // namespace standin::nvml
