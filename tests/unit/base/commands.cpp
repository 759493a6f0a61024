#include "gpuvm/base/commands.hpp"

#include "support/test.hpp"

namespace gpuvm::test {
namespace {

/// Sets the context of printed commands for one test, and restores the default afterwards.
class ScopedCommandContext {
public:
    explicit ScopedCommandContext(CommandContext context) { set_command_context(std::move(context)); }
    ScopedCommandContext(const ScopedCommandContext&) = delete;
    ScopedCommandContext& operator=(const ScopedCommandContext&) = delete;
    ~ScopedCommandContext() { set_command_context({}); }
};

} // namespace

TEST_CASE("the words of a printed command are quoted for a shell") {
    CHECK(gpuvm_command({"detach", "my vm", "81:00.0"}) == "gpuvm detach 'my vm' 81:00.0");
    CHECK(virsh_command({"start", "it's $HOME"}) == R"(virsh -c qemu:///system start 'it'\''s $HOME')");
}

TEST_CASE("a printed command repeats the user's connection and options") {
    const ScopedCommandContext context({"qemu+ssh://gpu7/system?a=1&b=2", {"--state-dir", "/my state"}});
    CHECK(gpuvm_command({"recover"}) == "gpuvm recover --state-dir '/my state'");
    CHECK(virsh_command({"list"}) == "virsh -c 'qemu+ssh://gpu7/system?a=1&b=2' list");
}

TEST_CASE("the user's options do not become part of a printed job's command") {
    const ScopedCommandContext context({"test:///default", {"--connect", "test:///default"}});
    CHECK(gpuvm_command({"run", "vm", "--", "make", "--"}) == "gpuvm run vm --connect test:///default -- make --");
}

TEST_CASE("a domain is named to virsh by its UUID if virsh would misread its name") {
    const std::string uuid = "11111111-2222-3333-4444-555555555555";
    for (const char* name : {"15", "+15", " 15", "015", "-1", "--all", "aaaaaaaa-2222-3333-4444-555555555555"}) {
        CHECK(virsh_domain(name, uuid) == uuid);
    }
    for (const char* name : {"vm", "15a", "vm-15", "my vm", "01:00.0", "cafe"}) {
        CHECK(virsh_domain(name, uuid) == name);
    }
}

} // namespace gpuvm::test
