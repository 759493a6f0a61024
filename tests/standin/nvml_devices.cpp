// The stand-in's NVML: its devices, their settings and their processes.

#include "holders.hpp"
#include "nvml.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <utility>

namespace standin::nvml {

struct ProcessInfo {
    unsigned pid;
    unsigned long long used_gpu_memory;
    unsigned gpu_instance_id;
    unsigned compute_instance_id;
};

struct PciInfo {
    std::array<char, 16> legacy_address;
    unsigned domain;
    unsigned bus;
    unsigned device;
    unsigned device_id;
    unsigned subsystem_id;
    std::array<char, 32> address;
};

struct Utilization {
    int gpu;
    int memory;
};

struct Memory {
    unsigned long long total;
    unsigned long long free;
    unsigned long long used;
};

struct MemoryV2 {
    unsigned version;
    unsigned long long total;
    unsigned long long reserved;
    unsigned long long free;
    unsigned long long used;
};

struct ConfComputeState {
    unsigned environment;
    unsigned cc_feature;
    unsigned dev_tools_mode;
};

struct LicenseExpiry {
    unsigned year;
    unsigned short month;
    unsigned short day;
    unsigned short hour;
    unsigned short min;
    unsigned short sec;
    unsigned char status;
};

struct LicensableFeature {
    int feature_code;
    unsigned feature_state;
    std::array<char, 128> license_info;
    std::array<char, 128> product_name;
    unsigned feature_enabled;
    LicenseExpiry license_expiry;
};

struct LicensableFeatures {
    int is_grid_license_supported;
    unsigned count;
    std::array<LicensableFeature, 3> features;
};

namespace {

enum Lists : unsigned { compute = 1, mps = 2, graphics = 4 };

struct Process {
    const char* fault;
    unsigned pid;
    const char* name;
    unsigned long long mebibytes;
    unsigned lists;
};

// The made-up processes, whose IDs are above Linux's highest. The MPS server and its client are listed as on an H100
// with driver 580.
constexpr std::array<Process, 7> processes{{{"in-use", 5000001, "/usr/bin/python3", 518, compute},
                                            {"desktop", 5000002, "/usr/lib/xorg/Xorg", 200, graphics},
                                            {"desktop", 5000003, "/usr/bin/ptyxis", 40, compute | graphics},
                                            {"renderer", 5000004, "/usr/bin/blender", 6000, compute | graphics},
                                            {"mps-server", 5000005, "nvidia-cuda-mps-server", 66, compute},
                                            {"mps-client", 5000006, "/usr/bin/python3", 516, compute | mps},
                                            {"mig-tenant", 5000007, "/usr/bin/python3", 100, compute}}};

Status list_processes(Handle device, Lists list, unsigned* count, ProcessInfo* infos) {
    if (has("no-processes", device)) {
        return unknown;
    }
    if (has("mig", device) && !attachable_unit(device).instance && geteuid() != 0) {
        return no_permission;
    }
    std::vector<ProcessInfo> found;
    for (const Process& process : processes) {
        if (has(process.fault, device) && (process.lists & list) != 0 &&
            attachable_unit(device).instance.value_or(0) == 0) {
            found.push_back({process.pid, process.mebibytes << 20U, ~0U, ~0U});
        }
    }
    for (const holders::Holder& holder : holders::others(attachable_unit(device).gpu)) {
        const std::vector<holders::Holder> clients = holders::others(holders::mps_clients);
        if (list == (std::ranges::count(clients, holder.pid, &holders::Holder::pid) != 0 ? mps : compute)) {
            found.push_back({static_cast<unsigned>(holder.pid), holder.bytes, ~0U, ~0U});
        }
    }
    if (std::exchange(*count, static_cast<unsigned>(found.size())) < found.size()) {
        return insufficient_size;
    }
    std::copy(found.begin(), found.end(), infos);
    return ok;
}

Status answer_text(char* text, unsigned size, const std::string& value) {
    return std::snprintf(text, size, "%s", value.c_str()) < static_cast<int>(size) ? ok : insufficient_size;
}

Memory memory_of(Handle device) {
    const int gpu = attachable_unit(device).gpu;
    const std::size_t used = std::min(memory_bytes(gpu), holders::bytes_of_others(gpu));
    return {memory_bytes(gpu), memory_bytes(gpu) - used, used};
}

Status open_gpu(Handle gpu, Handle* device) {
    if (gpu < 1 || gpu > gpu_count()) {
        return absent;
    }
    return has("no-power", gpu) ? insufficient_power : answer(device, gpu);
}

} // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): NVML's names
extern "C" {

int nvmlInit_v2() {
    if (has_fault("dead-nvml", 0)) {
        pause();
    }
    return has_fault("no-nvml", 0) ? driver_not_loaded : ok;
}

int nvmlInitWithFlags(unsigned /*flags*/) {
    return nvmlInit_v2();
}

const char* nvmlErrorString(int status) {
    return status == no_permission ? "Insufficient Permissions" : "Unknown Error";
}

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
    const char* version = std::getenv("STANDIN_DRIVER");
    return answer_text(text, size, version != nullptr ? version : "0.0-stand-in");
}

int nvmlSystemGetCudaDriverVersion(int* version) {
    return answer(version, cuda_version());
}

int nvmlSystemGetCudaDriverVersion_v2(int* version) {
    return answer(version, cuda_version());
}

int nvmlShutdown() {
    return ok;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
    return answer(count, gpu_count());
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* device) {
    return open_gpu(index + 1, device);
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, Handle* device) {
    int gpu = 0;
    while (gpu < gpu_count() && bus_of(gpu) != std::strtol(std::strchr(address, ':') + 1, nullptr, 16)) {
        ++gpu;
    }
    return open_gpu(gpu + 1, device);
}

int nvmlDeviceGetHandleByUUID(const char* uuid, Handle* device) {
    int gpu = 0;
    while (gpu < gpu_count() && GpuOrInstance{gpu}.uuid() != uuid) {
        ++gpu;
    }
    return open_gpu(gpu + 1, device);
}

int nvmlDeviceGetPciInfo_v3(Handle device, PciInfo* info) {
    *info = {};
    info->device_id = 0x1b8010de;
    info->subsystem_id = 0x119e10de;
    info->bus = static_cast<unsigned>(bus_of(attachable_unit(device).gpu));
    (void)std::snprintf(info->legacy_address.data(), info->legacy_address.size(), "0000:%02X:00.0", info->bus & 0xffU);
    (void)std::snprintf(info->address.data(), info->address.size(), "00000000:%02X:00.0", info->bus);
    return ok;
}

int nvmlDeviceGetName(Handle /*device*/, char* text, unsigned size) {
    return answer_text(text, size, device_name);
}

int nvmlDeviceGetMinorNumber(Handle device, unsigned* minor) {
    return answer(minor, attachable_unit(device).gpu);
}

int nvmlDeviceGetCudaComputeCapability(Handle /*device*/, int* major, int* minor) {
    answer(major, number("STANDIN_CAPABILITY", 61) / 10);
    return answer(minor, number("STANDIN_CAPABILITY", 61) % 10);
}

int nvmlDeviceGetComputeMode(Handle device, int* mode) {
    return answer(mode, compute_mode(attachable_unit(device).gpu));
}

/// NVML has no utilization while MIG is on.
int nvmlDeviceGetUtilizationRates(Handle device, Utilization* rates) {
    return has("mig", device) || has("mig-empty", device)
               ? unsupported
               : answer(rates, Utilization{number_of("load", device).value_or(0),
                                           number_of("memory-load", device).value_or(0)});
}

int nvmlDeviceGetNumGpuCores(Handle device, unsigned* cores) {
    return answer(cores, number_of("cores", device).value_or(512));
}

int nvmlDeviceGetMemoryBusWidth(Handle device, unsigned* bits) {
    return answer(bits, number_of("bus-bits", device).value_or(64));
}

int nvmlDeviceGetUUID(Handle device, char* text, unsigned size) {
    return answer_text(text, size, attachable_unit(device).uuid());
}

int nvmlDeviceGetMemoryInfo(Handle device, Memory* memory) {
    const bool is_divided = has("mig", device) && !attachable_unit(device).instance;
    if (has("integrated", device) || (is_divided && geteuid() != 0)) {
        return is_divided ? no_permission : unsupported;
    }
    const unsigned long long divided = memory_of(device).total * 4;
    return answer(memory, is_divided ? Memory{divided, divided, 0} : memory_of(device));
}

int nvmlDeviceGetMemoryInfo_v2(Handle device, MemoryV2* memory) {
    if (memory->version != (sizeof(MemoryV2) | 2U << 24U)) {
        return version_mismatch;
    }
    const Memory own = memory_of(device);
    const unsigned long long hidden = has("hidden-user", device) ? 516ULL << 20U : 0;
    return has("integrated", device)
               ? unsupported
               : answer(memory, MemoryV2{memory->version, own.total + hidden, 0, own.free, own.used + hidden});
}

int nvmlDeviceGetComputeRunningProcesses_v3(Handle device, unsigned* count, ProcessInfo* infos) {
    return list_processes(device, compute, count, infos);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(Handle device, unsigned* count, ProcessInfo* infos) {
    return list_processes(device, mps, count, infos);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Handle device, unsigned* count, ProcessInfo* infos) {
    return list_processes(device, graphics, count, infos);
}

int nvmlSystemGetProcessName(unsigned pid, char* text, unsigned size) {
    const auto* found =
        std::find_if(processes.begin(), processes.end(), [&](const Process& one) { return one.pid == pid; });
    return found != processes.end() ? answer_text(text, size, found->name) : absent;
}

int nvmlDeviceGetMigMode(Handle device, unsigned* current, unsigned* pending) {
    answer(pending, has("mig", device) || has("mig-empty", device));
    return answer_unless_bare(device, current, *pending);
}

int nvmlDeviceGetMaxMigDeviceCount(Handle /*device*/, unsigned* count) {
    return answer(count, 7);
}

/// As on a real card, the instances need not have the first indexes.
int nvmlDeviceGetMigDeviceHandleByIndex(Handle device, unsigned index, Handle* instance) {
    const bool is_there = has("mig", device) && index >= 2 && index < 2 + mig_instances;
    return is_there ? answer(instance, device + Handle{256} * (index - 1)) : absent;
}

int nvmlDeviceGetGpuInstanceId(Handle device, unsigned* id) {
    return attachable_unit(device).instance ? answer(id, 7 + attachable_unit(device).gpu_instance()) : unsupported;
}

int nvmlDeviceGetEccMode(Handle device, unsigned* current, unsigned* pending) {
    answer(current, !has("ecc-off", device));
    return has("bare-nvml", device) ? unsupported : answer(pending, *current != 0 && !has("ecc-off-pending", device));
}

int nvmlDeviceGetVbiosVersion(Handle device, char* text, unsigned size) {
    return answer_text(text, size, has("new-vbios", device) ? "00.00.00.00.02" : "00.00.00.00.01");
}

int nvmlSystemGetConfComputeState(ConfComputeState* state) {
    return answer(state, has_fault("confidential", 0) ? ConfComputeState{2, 1, 0} : ConfComputeState{});
}

int nvmlDeviceGetVirtualizationMode(Handle device, int* mode) {
    constexpr int passthrough = 1;
    constexpr int vgpu = 2;
    return answer(mode, has("vgpu", device) ? vgpu : passthrough);
}

int nvmlDeviceGetGridLicensableFeatures_v4(Handle device, LicensableFeatures* answered) {
    constexpr int workstation = 2;
    constexpr int compute_server = 4;
    *answered = {};
    if (has("vgpu", device) || has("unlicensed", device)) {
        const unsigned state = has("unlicensed", device) ? 0 : 1;
        *answered = {1, 2, {{{workstation, 0, {}, {}, 0, {}}, {compute_server, state, {}, {}, 1, {}}}}};
    }
    return ok;
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

} // namespace standin::nvml
