#include "gpuvm/domain/clone/job_mark.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/clone/smbios.hpp"

namespace gpuvm {
namespace {

std::string smbios_mark(const JobId& id) {
    return "gpuvm-job-" + id.uuid();
}

/// Returns the mark for the seed disk, whose virtio serial number can have at most 20 characters. The mark uses the end
/// of the UUID, because the job's name already shows the start.
std::string disk_mark(const JobId& id) {
    constexpr std::size_t uuid_letters = 14;
    return "gpuvm-" + id.uuid().substr(id.uuid().size() - uuid_letters);
}

void set_chassis_version(XmlElement chassis, const std::string& version) {
    for (XmlElement entry : chassis.children("entry")) {
        if (entry.attribute("name") == "version") {
            entry.remove();
        }
    }
    chassis.add("entry", {{"name", "version"}}).set_text(version);
}

} // namespace

void add_job_marks(const Definition& definition, const JobId& id, const std::optional<Path>& seed) {
    if (XmlElement smbios = ensure_smbios(definition)) {
        set_chassis_version(smbios.ensure("chassis"), smbios_mark(id));
    }
    for (XmlElement disk : definition.devices().children("disk")) {
        if (seed && disk.child("source").attribute("file") == seed->string()) {
            disk.ensure("serial").set_text(disk_mark(id));
        }
    }
}

JobMarkMatch match_job_mark(std::string_view output, const JobId& id) {
    const std::vector<std::string_view> marks = words(output);
    if (has(marks, smbios_mark(id)) || has(marks, disk_mark(id))) {
        return JobMarkMatch::this_job;
    }
    return marks.empty() ? JobMarkMatch::none : JobMarkMatch::other_job;
}

} // namespace gpuvm
