#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/job_id.hpp"
#include "gpuvm/domain/definition.hpp"

#include <map>

/// The definition of a throw-away copy of a domain.
namespace gpuvm {

/// A disk that the guest can write to.
struct WritableDisk {
    /// Such as "vda".
    std::string target;
    std::string format;
    /// A path, or with `pool` the name of a volume.
    std::string source;
    std::optional<std::string> pool;
};

[[nodiscard]] std::vector<WritableDisk> writable_disks(const Definition& definition);

/// `template-unfit`, for each thing that a copy would share with its template or with other copies.
[[nodiscard]] std::vector<Finding> check_template(const Definition& definition);

/// The file with the firmware's variables.
[[nodiscard]] std::optional<Path> nvram_of(const Definition& definition);

/// What the copy has of its own.
struct CloneParts {
    JobId id;
    /// One for each interface.
    std::vector<std::string> macs = {};
    /// By the target of each writable disk.
    std::map<std::string, Path> overlays = {};
    /// A further disk, which is only read.
    std::optional<Path> seed = {};
    /// libvirt starts the copy's variables from this file, and else from the firmware's own.
    std::optional<Path> nvram = {};
};

[[nodiscard]] Definition clone_of(Definition definition, const CloneParts& parts);

/// For libvirt's storage API.
[[nodiscard]] std::string overlay_xml(const std::string& name, const Path& backing, const std::string& format);
[[nodiscard]] std::string raw_volume_xml(const std::string& name, std::size_t bytes);

} // namespace gpuvm
