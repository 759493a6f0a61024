#include "gpuvm/plan/render.hpp"

#include "gpuvm/plan/fitness.hpp"
#include "gpuvm/plan/shaping.hpp"

namespace gpuvm {

Rendered render(const World& world, const Definition& definition, const Selection& selection,
                const GuestOptions& options, const std::vector<Code>& forced) {
    Plan plan{.findings = as_warnings(check_isolation(world.host, selection.functions(), definition.host_addresses())),
              .edit = edit_adding(world.host, definition, selection, options)};
    const std::string xml = shape(world, definition, plan).str();
    apply_force(plan.findings, forced);
    refuse_on_errors(plan.findings);
    return {xml, xml != definition.str(), plan.reasons, plan.findings};
}

} // namespace gpuvm
