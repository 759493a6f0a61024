#include "gpuvm/plan/render.hpp"

#include "gpuvm/plan/checks/findings.hpp"
#include "plan/checks/isolation.hpp"
#include "plan/layout/guest_layout.hpp"

namespace gpuvm {

Rendered render(const World& world, const Definition& definition, const Selection& selection,
                const GuestOptions& options, const std::vector<Code>& forced) {
    Findings findings = as_warnings(check_isolation(world.host, selection.functions(), definition.host_addresses()));
    const GuestLayout layout =
        plan_guest_layout(world, definition, make_attach_edit(world.host, definition, selection, options));
    append(findings, layout.findings);
    apply_force(findings, forced);
    refuse_on_errors(findings);
    const std::string xml = layout.definition.str();
    return {xml, xml != definition.str(), layout.reasons, findings};
}

} // namespace gpuvm
