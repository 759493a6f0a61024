#pragma once

#include "gpuvm/domain/clone/template_check.hpp"

/// The rules that say which elements of a template a job's guest may have.
namespace gpuvm {

/// A reason why a copy of a template cannot have one of the template's elements.
struct CloneProblem {
    std::string cause;
    /// What the user must change in the template's XML.
    std::string xml_fix = "remove that from the template";
    /// The kind that --allow-shared must name to allow the element. It has no value if no option allows it.
    std::optional<SharedKind> kind = {};
};

using CloneProblems = std::vector<CloneProblem>;

/// Checks every element and device of a template against its rule. An element without a rule is a problem too.
[[nodiscard]] CloneProblems find_clone_problems(const Definition& definition);

/// Returns whether the guest may write to a <filesystem>. A virtiofsd that libvirt does not start ignores <readonly/>.
[[nodiscard]] bool is_writable_folder(XmlElement filesystem);

} // namespace gpuvm
