// Domain XML: reading it, and adding and removing a card.

#include "fuzz.hpp"
#include "gpuvm/domain/edit.hpp"
#include "gpuvm/domain/memory.hpp"

namespace gpuvm::fuzz {
namespace {

constexpr PciIdentity gpu{{.bus = 0x81}, {0x10de, 0x2204}, {0x030000}};
constexpr PciIdentity audio{{.bus = 0x81, .function = 1}, {0x10de, 0x1aef}, {0x040300}};
constexpr PciIdentity companion{{.bus = 0xc2}, {0x8086, 0x1533}, {0x020000}};

/// Everything that gpuvm reads from a definition.
auto facts_of(const Definition& definition) {
    return unless_refused({codes::bad_xml, codes::format_newer}, [&] {
        return std::tuple(definition.uuid(), definition.host_addresses(), definition.mac_addresses(),
                          definition.agent_is_connected(), definition.is_windows(), read_ownership(definition),
                          read_memory_demand(definition));
    });
}

/// False if the edit is refused.
bool test_edit(Definition& definition, const Edit& edit) {
    if (!unless_refused(
            {codes::bad_xml, codes::format_newer, codes::wrong_device, codes::machine_unsupported, codes::no_free_slot},
            [&] { return apply_edit(definition, edit); })) {
        return false;
    }
    Definition saved(definition.str());
    require(!find_omission(saved, edit), "an edit is whole once it is saved");
    require(!apply_edit(saved, edit), "a second application changes nothing");
    return true;
}

} // namespace

void test_input(std::string_view input) {
    auto definition = unless_refused({codes::bad_xml}, [&] { return Definition(input); });
    if (!definition) {
        return;
    }
    const Definition saved(definition->str());
    require(Definition(saved.str()).str() == saved.str(), "a saved definition is a fixed point");
    require(facts_of(saved) == facts_of(*definition), "saving keeps what a definition says");
    const auto guard = input.size() % 2 == 0 ? std::optional(Guard{{"boot-display"}}) : std::nullopt;
    if (test_edit(*definition, {.add = {{{gpu, audio}}, {{companion}, Role::companion}}, .guard = guard})) {
        test_edit(*definition, {.remove = {gpu.address, audio.address, companion.address}});
    }
}

} // namespace gpuvm::fuzz
