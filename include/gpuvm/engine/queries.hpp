#pragma once

#include "gpuvm/engine/observe/inventory.hpp"
#include "gpuvm/plan/render.hpp"

/// Commands that only look, from end to end.
namespace gpuvm {

struct CardDetails {
    Inventory inventory;
    Card card;
};

[[nodiscard]] CardDetails observe_card(const Sources& sources, const Selector& selector);

struct Topology {
    Inventory inventory;
    /// GPUs, NICs and NVSwitches, with their layout.
    std::vector<PciAddress> devices;

    [[nodiscard]] std::vector<PciAddress> gpus() const;
    /// What is owned together with this device: its card, or itself.
    [[nodiscard]] Card unit_of(PciAddress address) const;
};

[[nodiscard]] Topology observe_topology(const Sources& sources, bool all_vendors);

/// All that `dump-host` prints.
[[nodiscard]] Host observe_everything(const Sources& sources);

struct RenderRequest {
    Selectors selectors;
    GuestOptions options;
    std::vector<Code> forced;
    /// For its versions, and for the pins of its domains.
    bool asks_libvirt = false;
};

[[nodiscard]] Rendered render(const Sources& sources, const Definition& definition, const RenderRequest& request);

} // namespace gpuvm
