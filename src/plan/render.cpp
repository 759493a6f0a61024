#include "gpuvm/plan/render.hpp"

#include "gpuvm/plan/fitness.hpp"

namespace gpuvm {

Rendered render(const Host& host, Definition definition, const Selection& selection) {
    const Findings findings = as_warnings(check_isolation(host, selection.functions(), definition.host_addresses()));
    const bool changed = apply_edit(definition, {.add = selection.assignments(host)});
    return {definition.str(), changed, findings};
}

} // namespace gpuvm
