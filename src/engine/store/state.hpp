#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/model/journal.hpp"

/// The records in the state folder. Loading throws `state-damaged` or `format-newer`.
namespace gpuvm {

/// None if nothing has been stored yet.
[[nodiscard]] Bindings load_bindings(const Path& state_dir);
void store_bindings(const Path& state_dir, const Bindings& bindings);

/// There is one from before a change's first step until after its last.
[[nodiscard]] std::optional<Journal> load_journal(const Path& state_dir);
void store_journal(const Path& state_dir, const Journal& journal);
void remove_journal(const Path& state_dir);

/// Removes the half-written files of a killed command. The caller holds the host's lock.
void remove_state_drafts(const Path& state_dir);

} // namespace gpuvm
