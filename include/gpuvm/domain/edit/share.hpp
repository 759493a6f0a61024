#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/domain/edit/ownership.hpp"

/// Reads a domain's share of a GPU from its definition. The guest gets the share's file as an NVDIMM, and
/// gpuvm's metadata says which cards and how much of them the share is.
namespace gpuvm {

/// Returns the share that gpuvm's metadata records for this very domain, and so nothing for a clone. The limit in the
/// definition of a running guest is the one that it started with. Throws `format-newer` or `bad-xml`.
[[nodiscard]] std::optional<DomainShare> read_share(const Definition& definition);

/// Returns the share that a running guest has. Its terms are those of the stored definition, since a change of them
/// takes effect at once. Only a share that has been detached has the terms that the guest started with.
[[nodiscard]] std::optional<DomainShare> read_running_share(const Definition& live, const Definition& stored);

/// Returns the file that a share of this domain has, or would have.
[[nodiscard]] Path own_share_file(const Definition& definition);

/// Tells whether a <memory> device is an NVDIMM whose file is in the folder of the share service, for whichever share.
[[nodiscard]] bool is_share_device(const Definition& definition, XmlElement device);
[[nodiscard]] std::vector<XmlElement> share_devices(const Definition& definition);

/// Tells whether the definition has the device through which its guest reaches this share.
[[nodiscard]] bool has_share_device(const Definition& definition, const DomainShare& share);

/// Tells whether a device of any size names the file of this domain's share. This does not read gpuvm's metadata.
[[nodiscard]] bool names_own_share_file(const Definition& definition);

/// Returns the file of a share that the definition names although the share is not this domain's. A clone of a domain
/// that has a share names such a file, and its guest would use the share of the original.
[[nodiscard]] std::optional<std::string> find_foreign_share_file(const Definition& definition);

/// Returns the size of all of `share_devices`. libvirt counts it in <memory>, although it is no RAM of the guest.
[[nodiscard]] std::uint64_t share_device_bytes(const Definition& definition);

} // namespace gpuvm
