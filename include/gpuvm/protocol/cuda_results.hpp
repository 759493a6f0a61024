#pragma once

/// The CUresult values that the probe or the diagnosis must recognize.
namespace gpuvm::cuda_results {

inline constexpr int out_of_memory = 2;
inline constexpr int not_initialized = 3;
inline constexpr int stub_library = 34;
inline constexpr int device_unavailable = 46;
inline constexpr int no_device = 100;
inline constexpr int invalid_device = 101;
inline constexpr int ecc_uncorrectable = 214;
inline constexpr int peer_access_unsupported = 217;
inline constexpr int invalid_ptx = 218;
inline constexpr int jit_missing = 221;
inline constexpr int ptx_too_new = 222;
inline constexpr int operating_system = 304;
inline constexpr int too_many_peers = 711;
inline constexpr int not_permitted = 800;
inline constexpr int not_supported = 801;
inline constexpr int system_not_ready = 802;
inline constexpr int driver_mismatch = 803;
inline constexpr int compatibility_unsupported = 804;
/// The errors of MPS are the range from `mps_connection_failed` to `mps_client_terminated`.
inline constexpr int mps_connection_failed = 805;
inline constexpr int mps_client_terminated = 810;
inline constexpr int unknown = 999;

} // namespace gpuvm::cuda_results
