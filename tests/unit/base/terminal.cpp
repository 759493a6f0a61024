// Wrapping text for a terminal, and the text of the status line.

#include "gpuvm/base/terminal.hpp"

#include "base/status_line.hpp"
#include "support/test.hpp"

namespace gpuvm::test {

TEST_CASE("text wraps between words, and only if a width is given") {
    CHECK(wrap_text("  one two three four\nfive\n", 13) == "  one two\n      three\n      four\nfive\n");
    CHECK(wrap_text("exactly ten", 11) == "exactly ten");
    CHECK(wrap_text("a 0000:01:00.0 b", 5) == "a\n    0000:01:00.0\n    b");
    CHECK(wrap_text("one two three four \n\n", std::nullopt) == "one two three four \n\n");
    CHECK(wrap_text("", 1).empty());
}

TEST_CASE("a command for the user to paste is never wrapped") {
    CHECK(wrap_text("stop it; run: virsh -c test:/// destroy vm", 20) ==
          "stop it; run:\n    virsh -c test:/// destroy vm");
    CHECK(wrap_text("as root: gpuvm bind 01:00.0", 12) == "as root:\n    gpuvm bind 01:00.0");
    CHECK(wrap_text("try 'modprobe vfio-pci', or reboot", 14) == "try\n    'modprobe vfio-pci',\n    or reboot");
    // A sentence about gpuvm is not a command, and an apostrophe opens no quote.
    CHECK(wrap_text("warning: gpuvm lost it", 14) == "warning: gpuvm\n    lost it");
    CHECK(wrap_text("the card's own slot's link", 14) == "the card's own\n    slot's\n    link");
}

TEST_CASE("a character takes one column, and a colour code takes none") {
    CHECK(display_width("2 × L40S") == 8);
    CHECK(display_width("\x1b[1;31merror:\x1b[0m") == 6);
}

TEST_CASE("the status line shows a spinner, a bar if the size is known, and the elapsed time") {
    using namespace std::chrono_literals;
    using log::format_status_line;
    CHECK(format_status_line({}, 7s, 79) == "| 7s");
    CHECK(format_status_line({}, 7250ms, 79) == "/ 7s");
    CHECK(format_status_line({.text = "copying", .fraction = 0.25}, 65s, 79) ==
          "| [#####---------------] 1m05s  copying");
    CHECK(format_status_line({.time_limit = 2h}, 1h, 79) == "| [##########----------] 1h00m00s of at most 2h00m00s");
    CHECK(format_status_line({.fraction = 7.0}, 0s, 79) == "| [####################] 0s");
    CHECK(format_status_line({.fraction = -1.0}, 0s, 79) == "| [--------------------] 0s");
}

TEST_CASE("on a narrow terminal the status line loses its bar and whole words") {
    CHECK(log::format_status_line({.text = "memory, compute, concurrency", .fraction = 0.5}, {}, 26) ==
          "| 0s  memory, compute,");
}

} // namespace gpuvm::test
