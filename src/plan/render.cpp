#include "gpuvm/plan/render.hpp"

#include "gpuvm/plan/checks.hpp"

namespace gpuvm {

Rendered render(const Host& host, Definition definition, const Selection& selection) {
    Findings findings = check_isolation(host, selection.functions(), definition.host_addresses());
    for (Finding& finding : findings) {
        finding.severity = Severity::warning;
    }
    const bool changed = apply_edit(definition, {.add = selection.assignments(host)});
    return {definition.str(), changed, findings};
}

} // namespace gpuvm
