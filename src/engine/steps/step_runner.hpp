#pragma once

#include "engine/steps/step_handler.hpp"

#include <functional>

/// Connects each Step with the StepHandler of its kind.
namespace gpuvm {

/// The parts of a StepHandler that need no step object, as recovery uses them.
struct StepKind {
    std::string_view name;
    StepTraits traits;
    bool (*is_done)(const JournalStep&, const RecoveryFacts&);
    void (*recover)(const JournalStep&, RecoveryWork&);
};

[[nodiscard]] const StepKind& step_kind_of(const Step& step);
/// The step's `action` must be the name of a kind. `load_journal` makes sure of that.
[[nodiscard]] const StepKind& step_kind_of(const JournalStep& step);

/// Performs steps one after another, and remembers how to undo each.
class StepRunner {
public:
    explicit StepRunner(StepContext& context) : context_(context) {}

    /// Performs the step, and logs it to the systemd journal. The step must outlive this runner.
    void perform(const Step& step);

    /// Undoes the steps in reverse order. A step that failed is undone too, since it may have partly happened. Throws
    /// `rollback-failed` at the first undo that fails: going on could give the host a card that a definition names.
    void undo_all();

private:
    struct Undo {
        std::string description;
        StepTimeout timeout;
        std::function<void()> run;
    };

    StepContext& context_;
    std::vector<Undo> undos_;
};

} // namespace gpuvm
