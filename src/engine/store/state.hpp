#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/model/journal.hpp"

/// The bindings (state.json) and the journal (journal.json) in the state folder. Loading throws `state-damaged` or
/// `format-newer`.
namespace gpuvm {

/// Reads the bindings. The result is empty if nothing has been stored yet.
[[nodiscard]] Bindings load_bindings(const Path& state_dir);
void store_bindings(const Path& state_dir, const Bindings& bindings);

/// Reads the journal, if there is one. A journal exists from before a change's first step until after its last step.
[[nodiscard]] std::optional<Journal> load_journal(const Path& state_dir);
void store_journal(const Path& state_dir, const Journal& journal);
void remove_journal(const Path& state_dir);

/// Removes the temporary files that a killed command left half written. The caller must hold the host lock.
void remove_temporary_state_files(const Path& state_dir);

} // namespace gpuvm
