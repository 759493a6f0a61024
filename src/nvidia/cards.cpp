#include "gpuvm/nvidia/cards.hpp"

#include <algorithm>
#include <array>

namespace gpuvm::nvidia {
namespace {

// IDs and names are from pci.ids, and from "Compatible GPUs" in the README of NVIDIA's open-gpu-kernel-modules.
// Capabilities are from developer.nvidia.com/cuda-gpus, branches from the drivers' release notes, and sizes from the
// data sheets.

// A capability of 0 marks Fermi, and IDs that are newer than this table. The earliest branch is an estimate on the low
// side, so that no working driver is called too old.
constexpr auto generations = std::to_array<Generation>({
    {0x0fc0, {3, 0}, 304, 295},  // GK107
    {0x1000, {3, 5}, 319, 304},  // GK110, GK210
    {0x1040, {}},                // GF119, GF110, GF117
    {0x1180, {3, 0}, 304, 295},  // GK104, GK106
    {0x1200, {}},                // GF114, GF116
    {0x1280, {3, 5}, 319, 304},  // GK208
    {0x1340, {5, 0}, 340, 331},  // GM108, GM107
    {0x13c0, {5, 2}, 346, 340},  // GM204, GM206
    {0x15f0, {6, 0}, 375, 361},  // GP100
    {0x1600, {5, 2}, 346, 340},  // GM204
    {0x1700, {5, 0}, 340, 331},  // GM108, GM107
    {0x17c0, {5, 2}, 346, 340},  // GM200
    {0x1b00, {6, 1}, 375, 361},  // GP102 to GP108
    {0x1d80, {7, 0}, 384, 384},  // GV100
    {0x1e00, {7, 5}, 410, 410},  // TU102 to TU106, TU117
    {0x2080, {8, 0}, 450, 450},  // GA100
    {0x2180, {7, 5}, 418, 410},  // TU116
    {0x2200, {8, 6}, 455, 455},  // GA102
    {0x2300, {9, 0}, 525, 520},  // GH100
    {0x2340, {9, 0}, 535, 520},  // GH200
    {0x2380, {9, 0}, 525, 520},  // GH100
    {0x2400, {8, 6}, 455, 455},  // GA103 to GA107
    {0x2680, {8, 9}, 525, 520},  // AD102 to AD107
    {0x2900, {10, 0}, 570, 560}, // GB100, GB102
    {0x2b00, {11, 0}, 580, 560}, // Thor
    {0x2b80, {12, 0}, 570, 570}, // GB202 to GB207
    {0x2e00, {12, 1}, 580, 570}, // GB10
    {0x2f00, {12, 0}, 570, 570}, // GB205
    {0x3000, {}},                // unknown
    {0x3180, {10, 3}, 580, 570}, // GB110
    {0x3200, {}},                // unknown
});

constexpr auto models = std::to_array<Model>({
    {0x102d, 12, "Tesla K80"},
    {0x13f2, 8, "Tesla M60"},
    {0x15f7, 12, "Tesla P100"},
    {0x15f8, 16, "Tesla P100"},
    {0x15f9, 16, "Tesla P100"},
    {0x1b06, 11, "GeForce GTX 1080 Ti"},
    {0x1b38, 24, "Tesla P40"},
    {0x1bb3, 8, "Tesla P4"},
    {0x1db1, 16, "Tesla V100"},
    {0x1db4, 16, "Tesla V100"},
    {0x1db5, 32, "Tesla V100"},
    {0x1db6, 32, "Tesla V100"},
    {0x1db8, 32, "Tesla V100"},
    {0x1df6, 32, "Tesla V100S"},
    {0x1e04, 11, "GeForce RTX 2080 Ti"},
    {0x1e07, 11, "GeForce RTX 2080 Ti"},
    {0x1eb8, 16, "Tesla T4"},
    {0x20b0, 40, "A100"},
    {0x20b1, 40, "A100"},
    {0x20b2, 80, "A100"},
    {0x20b3, 64, "A100"},
    {0x20b5, 80, "A100"},
    {0x20b7, 24, "A30"},
    {0x20bd, 40, "A800"},
    {0x20f1, 40, "A100"},
    {0x20f3, 80, "A800"},
    {0x20f5, 80, "A800"},
    {0x20f6, 40, "A800"},
    {0x2203, 24, "GeForce RTX 3090 Ti"},
    {0x2204, 24, "GeForce RTX 3090"},
    {0x2230, 48, "RTX A6000"},
    {0x2231, 24, "RTX A5000"},
    {0x2235, 48, "A40"},
    {0x2236, 24, "A10"},
    {0x2237, 24, "A10G"},
    {0x2321, 94, "H100 NVL"},
    {0x2330, 80, "H100"},
    {0x2331, 80, "H100"},
    {0x2335, 141, "H200"},
    {0x2339, 94, "H100"},
    {0x233a, 94, "H800 NVL"},
    {0x233b, 141, "H200 NVL"},
    {0x24b0, 16, "RTX A4000"},
    {0x25b6, 16, "A2 / A16"},
    {0x2684, 24, "GeForce RTX 4090"},
    {0x26b1, 48, "RTX 6000 Ada"},
    {0x26b5, 48, "L40"},
    {0x26b9, 48, "L40S"},
    {0x27b8, 24, "L4"},
    {0x2901, 180, "B200"},
    {0x2b85, 32, "GeForce RTX 5090"},
    {0x2bb1, 96, "RTX PRO 6000 Blackwell"},
    {0x2bb4, 96, "RTX PRO 6000 Blackwell"},
    {0x2bb5, 96, "RTX PRO 6000 Blackwell"},
});

/// A card of no known generation is Fermi or older if its ID is below this one, and otherwise newer than the table.
constexpr std::uint16_t first_maxwell_id = 0x1340;
/// The generation that is assumed for a card which is newer than the table.
constexpr Generation newest_generation{0, {12, 0}, 580, 570};

/// Grace Hopper needs the open module, as Blackwell does. Its IDs are from detect-self-hosted.h in NVIDIA's modules.
bool is_grace_hopper(PciId id) {
    return id.device >= 0x2340 && id.device <= 0x237f;
}

} // namespace

std::optional<Generation> generation_of(PciId id) {
    const auto* next = std::ranges::upper_bound(generations, id.device, {}, &Generation::first_id);
    const bool is_known = id.is_nvidia() && next != generations.begin() && std::prev(next)->capability.major != 0;
    return is_known ? std::optional(*std::prev(next)) : std::nullopt;
}

std::string_view name_of(Flavour flavour) {
    return std::array<std::string_view, 3>{"any", "open", "closed"}.at(static_cast<std::size_t>(flavour));
}

std::optional<DriverNeeds> driver_needs(PciId id) {
    const auto known = generation_of(id);
    if (!known && id.device < first_maxwell_id) {
        return std::nullopt;
    }
    const auto [first_id, capability, branch, earliest_branch] = known.value_or(newest_generation);
    if (capability < protocol::Version{7, 5}) {
        return DriverNeeds{Flavour::closed, branch, capability.major == 3 ? 470 : 580};
    }
    return DriverNeeds{capability.major >= 10 || is_grace_hopper(id) ? Flavour::open : Flavour::any, branch};
}

std::optional<DriverNeeds> combine_driver_needs(const DriverNeeds& one, const DriverNeeds& other) {
    const bool both_have_newest = one.newest_branch && other.newest_branch;
    const DriverNeeds both{std::max(one.flavour, other.flavour), std::max(one.oldest_branch, other.oldest_branch),
                           both_have_newest ? std::min(one.newest_branch, other.newest_branch)
                                            : std::max(one.newest_branch, other.newest_branch)};
    const bool flavours_clash = std::min(one.flavour, other.flavour) != Flavour::any && one.flavour != other.flavour;
    const bool branches_clash = both.newest_branch && both.oldest_branch > both.newest_branch;
    return flavours_clash || branches_clash ? std::nullopt : std::optional(both);
}

const Model* model_of(PciId id) {
    const auto* model = std::ranges::find(models, id.device, &Model::id);
    return id.is_nvidia() && model != models.end() ? model : nullptr;
}

} // namespace gpuvm::nvidia
