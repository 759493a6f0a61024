// How serious each Xid is.

#include "gpuvm/nvidia/xids.hpp"

#include "support/test.hpp"

namespace gpuvm::test {
namespace {

using nvidia::XidKind;
using XidNumbers = std::vector<std::int64_t>;

XidNumbers xids_of_kind(XidKind kind) {
    XidNumbers numbers;
    for (std::int64_t number = 0; number < 200; ++number) {
        if (nvidia::look_up_xid(number).kind == kind) {
            numbers.push_back(number);
        }
    }
    return numbers;
}

XidKind kind_of_report(const std::string& report) {
    return nvidia::classify_logged_xid(nvidia::parse_xids({"NVRM: Xid (PCI:0000:01:00): " + report}).at(0)).kind;
}

} // namespace

TEST_CASE("each Xid has its kind") {
    CHECK(xids_of_kind(XidKind::program) == XidNumbers{11, 13, 25, 31, 37, 43, 69, 108, 137, 141});
    CHECK(xids_of_kind(XidKind::notice) == XidNumbers{14, 23, 45, 87, 93, 106, 107, 121, 162, 163, 164, 165});
    CHECK(xids_of_kind(XidKind::remap_pending) == XidNumbers{63, 156, 160});
    CHECK(xids_of_kind(XidKind::lasting_fault) == XidNumbers{48, 79, 95, 140});
    CHECK(xids_of_kind(XidKind::permanent_fault) == XidNumbers{64, 157, 161});
    CHECK(contains(nvidia::look_up_xid(119).meaning, "GSP"));
    CHECK(nvidia::look_up_xid(130).meaning == nvidia::look_up_xid(39).meaning);
}

TEST_CASE("an unknown Xid is a fault") {
    for (const std::int64_t number : {-1, 0, 91, 999}) {
        const nvidia::Xid xid = nvidia::look_up_xid(number);
        CHECK(xid.number == number);
        CHECK(xid.kind == XidKind::fault);
        CHECK(contains(xid.meaning, "does not know"));
    }
}

TEST_CASE("the message of some Xids says how serious they are") {
    const std::string changed = "154, GPU recovery action changed from ";
    CHECK(kind_of_report(changed + "0x0 (None) to 0x1 (GPU Reset Required)") == XidKind::fault);
    CHECK(kind_of_report(changed + "0x1 (GPU Reset Required) to 0x0 (None)") == XidKind::notice);
    CHECK(kind_of_report(changed + "0x0 (None) to 0x4 (Drain and Reset)") == XidKind::remap_pending);
    CHECK(kind_of_report("145, RLW_REMAP Nonfatal XC0 i0 Link 02") == XidKind::notice);
    CHECK(kind_of_report("149, NETIR_LINK_EVT Fatal XC0 i0 Link 08") == XidKind::fault);
    CHECK(kind_of_report("79, name=a Nonfatal b, GPU has fallen off the bus.") == XidKind::lasting_fault);
}

} // namespace gpuvm::test
