#pragma once

#include "gpuvm/model/plan.hpp"
#include "gpuvm/plan/select/selection.hpp"

/// A plan for each changing command. None does any I/O. A refusal is a finding in the plan; bad input is thrown.
namespace gpuvm {

/// What `attach` and `render` can be asked to do to a definition, beyond adding devices.
struct GuestOptions {
    LayoutOptions layout_options = {};
    bool hot_plug = false;
    std::optional<std::uint32_t> spare_ports = {};
    Rom rom = {};
};

/// The start of their edit, which `plan_guest_layout` completes. Throws `machine-unsupported`.
[[nodiscard]] Edit edit_adding(const Host& host, const Definition& definition, const Selection& selection,
                               const GuestOptions& options);

/// Whether a running guest gets the change at once.
enum class When { next_start, live };

struct AttachOptions {
    bool start = false;
    /// Other domains may name the same card, and take turns with it.
    bool shared = false;
    /// With one, the cards are bound when the guest starts.
    std::optional<Guard> guard = {};
    When when = When::next_start;
    GuestOptions guest = {};
};

[[nodiscard]] Plan plan_attach(const World& world, const DomainState& domain, const Selection& selection,
                               const AttachOptions& options);

/// The functions that `detach` would take out. It goes by the definition first, since a card may have left the host.
[[nodiscard]] std::vector<PciAddress> functions_to_detach(const World& world, const DomainState& domain,
                                                          const Selectors& selectors, When when);
[[nodiscard]] Plan plan_detach(World world, const DomainState& domain, const Selectors& selectors,
                               When when = When::next_start);

enum class BindTime { now, next_boot };

[[nodiscard]] Plan plan_bind(const World& world, const Selection& selection, BindTime time);
[[nodiscard]] Plan plan_unbind(const World& world, const Selection& selection);

/// The bindings that are release pending; with `prune`, every binding and boot rule but those of a pinned card that
/// is still there.
[[nodiscard]] std::vector<PciAddress> functions_to_recover(const World& world, bool prune);
[[nodiscard]] Plan plan_recover(const World& world, const std::vector<PciAddress>& functions);

} // namespace gpuvm
