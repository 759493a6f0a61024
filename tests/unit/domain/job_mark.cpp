#include "gpuvm/domain/clone/job_mark.hpp"

#include "support/test.hpp"

namespace gpuvm::test {
namespace {

Definition marked_definition(const std::string& inside, const JobId& id) {
    Definition copy("<domain>" + inside + "<devices><disk><source file='/root.qcow2'/></disk>" +
                    "<disk><source file='/seed.iso'/></disk></devices></domain>");
    add_job_marks(copy, id, "/seed.iso");
    return copy;
}

Strings chassis_entries(const Definition& copy) {
    Strings values;
    for (const XmlElement information : copy.root().children("sysinfo")) {
        for (const XmlElement entry : information.child("chassis").children("entry")) {
            values.push_back(entry.attribute("name").value_or("") + "=" + entry.text());
        }
    }
    return values;
}

std::string seed_serial(const Definition& copy) {
    return copy.devices().children("disk").at(1).child("serial").text();
}

constexpr const char* user_sysinfo = "<sysinfo type='fwcfg'><entry name='opt/a'>fw_cfg</entry></sysinfo>"
                                     "<sysinfo type='smbios'><chassis><entry name='version'>old</entry>"
                                     "<entry name='asset'>tag</entry></chassis></sysinfo>";

} // namespace

TEST_CASE("the SMBIOS mark and the disk mark each tell a job's guest from another job's") {
    const JobId id = JobId::random();
    const Definition copy = marked_definition("<os><type arch='aarch64'/></os>", id);
    CHECK(copy.root().child("os").child("smbios").attribute("mode") == "sysinfo");
    CHECK(seed_serial(copy).size() <= 20);
    CHECK_FALSE(copy.devices().child("disk").child("serial"));
    for (const std::string& mark :
         {copy.root().child("sysinfo").child("chassis").child("entry").text(), seed_serial(copy)}) {
        CHECK(match_job_mark(mark + "\n", id) == JobMarkMatch::this_job);
        CHECK(match_job_mark(mark + "\n", JobId::random()) == JobMarkMatch::other_job);
    }
    CHECK(match_job_mark(id.name() + "\n", id) == JobMarkMatch::other_job);
    CHECK(match_job_mark("", id) == JobMarkMatch::none);
}

TEST_CASE("a marked guest sees the SMBIOS values that its template saw, and no others") {
    const JobId id = JobId::random();
    const std::string version = "version=gpuvm-job-" + id.uuid();
    CHECK(chassis_entries(marked_definition(user_sysinfo + std::string("<os><smbios mode='sysinfo'/></os>"), id)) ==
          Strings{"asset=tag", version});
    for (const char* os : {"<os><smbios mode='emulate'/></os>", "<os/>"}) {
        const Definition copy = marked_definition(user_sysinfo + std::string(os), id);
        CHECK(chassis_entries(copy) == Strings{version});
        CHECK(contains(copy.str(), "fw_cfg"));
    }
}

TEST_CASE("a guest with the host's SMBIOS or with none has the mark on its disk only") {
    const JobId id = JobId::random();
    for (const char* os : {"<os><smbios mode='host'/></os>", "<os><type arch='ppc64le'/></os>"}) {
        const Definition copy = marked_definition(os, id);
        CHECK_FALSE(contains(copy.str(), "sysinfo"));
        CHECK(match_job_mark(seed_serial(copy), id) == JobMarkMatch::this_job);
    }
}

} // namespace gpuvm::test
