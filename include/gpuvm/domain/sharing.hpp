#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/file.hpp"
#include "gpuvm/domain/definition.hpp"

#include <set>

/// Which parts of a domain a job's copy may have. Whatever is not known to be safe is refused.
namespace gpuvm {

/// What a copy shares with the host and with other jobs only if `run --allow-shared` names it.
enum class SharedKind { filesystem, shmem, network, host_device, qemu_args, unknown };
using SharedKinds = std::set<SharedKind>;

/// The words of --allow-shared, in the order of the enum.
[[nodiscard]] std::vector<std::string> shared_names();
/// Other words are left out.
[[nodiscard]] SharedKinds shared_kinds(const std::vector<std::string>& names);

/// `template-unfit`, for each thing that a copy would share with its template, the host or other copies.
[[nodiscard]] Findings check_template(const Definition& definition, const SharedKinds& allowed);

/// `template-unfit`, for each writable folder or QEMU argument that leads to one of the template's own `files`.
/// Follows the host's symbolic links.
[[nodiscard]] Findings check_reach(const Definition& definition, const std::vector<Path>& files);

[[nodiscard]] Finding unfit_template(const Definition& definition, std::string cause, std::string fix);

} // namespace gpuvm
