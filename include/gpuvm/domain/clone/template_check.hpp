#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/file.hpp"
#include "gpuvm/domain/definition.hpp"

#include <set>

/// Checks that copies of a template can run as jobs without sharing anything by accident. Whatever is not known to be
/// safe is refused.
namespace gpuvm {

/// The kinds of resource that a job's guest may share with the host and other jobs, if `run --allow-shared` names them.
enum class SharedKind { filesystem, shmem, network, host_device, qemu_args, unknown };
using SharedKinds = std::set<SharedKind>;

/// Returns the values of --allow-shared, in the order of `SharedKind`.
[[nodiscard]] std::vector<std::string> shared_kind_names();
/// Converts values of --allow-shared to their kinds. Unknown values are ignored.
[[nodiscard]] SharedKinds parse_shared_kinds(const std::vector<std::string>& names);

/// Returns a `template-unfit` finding for each thing that a copy would share with its template, the host or other
/// copies.
[[nodiscard]] Findings check_template(const Definition& definition, const SharedKinds& allowed);

/// Returns a `template-unfit` finding for each writable shared folder or QEMU argument through which a job could change
/// one of the template's own `files`. It follows the host's symbolic links.
[[nodiscard]] Findings check_template_file_access(const Definition& definition, const std::vector<Path>& files);

/// Returns the finding that the template cannot be copied, with this cause and fix.
[[nodiscard]] Finding template_unfit_finding(const Definition& definition, std::string cause, std::string fix);

} // namespace gpuvm
