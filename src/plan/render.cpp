#include "gpuvm/plan/render.hpp"

#include "plan/checks/fitness.hpp"
#include "plan/layout/guest_layout.hpp"

namespace gpuvm {

Rendered render(const World& world, const Definition& definition, const Selection& selection,
                const GuestOptions& options, const std::vector<Code>& forced) {
    Findings findings = as_warnings(check_isolation(world.host, selection.functions(), definition.host_addresses()));
    const GuestLayout shaped =
        plan_guest_layout(world, definition, edit_adding(world.host, definition, selection, options));
    append(findings, shaped.findings);
    apply_force(findings, forced);
    refuse_on_errors(findings);
    const std::string xml = shaped.definition.str();
    return {xml, xml != definition.str(), shaped.reasons, findings};
}

} // namespace gpuvm
