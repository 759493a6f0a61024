#include "engine/execute.hpp"

#include "engine/store/state.hpp"
#include "gpuvm/base/audit.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"

namespace gpuvm {
namespace {

class Execution {
public:
    Execution(const Plan& plan, const World& world, const Target& target)
        : plan_(plan), world_(world), target_(target), runner_(plan, world, target), stored_(world.bindings),
          journal_(journal_for(world, plan, target.planned_on, target.connection.uri())) {}

    Findings run() {
        check_stop();
        const ChangeInProgress in_progress([this](bool stuck) { target_.lock.mark_stuck(stuck); });
        if (journal_) {
            store_journal(target_.state_dir, *journal_);
        }
        try {
            for (const Step& step : plan_.steps) {
                // Nothing may fail after a start or a plug, since undoing those takes a card from a guest.
                const bool gives = step.action == Action::start || step.action == Action::plug;
                if (gives) {
                    store(plan_.bindings);
                }
                runner_.perform(step);
                ++done_;
                audit({name_of(step.action), step.description, step.device, domain_name()});
                if (!gives) {
                    check_stop();
                }
            }
            store(plan_.bindings);
        } catch (const std::exception& exception) {
            roll_back(to_error(exception).finding());
        }
        conclude(plan_.bindings);
        return runner_.warnings();
    }

private:
    [[nodiscard]] std::optional<std::string> domain_name() const {
        return target_.domain != nullptr ? std::optional(target_.domain->name()) : std::nullopt;
    }

    void store(const Bindings& bindings) {
        if (bindings != stored_) {
            store_bindings(target_.state_dir, bindings);
            stored_ = bindings;
        }
    }

    /// The host is in order by now. If the disk is not, the journal stays, and the next command settles the record.
    void conclude(const Bindings& bindings) {
        try {
            store(bindings);
            if (journal_) {
                remove_journal(target_.state_dir);
            }
        } catch (const Error& error) {
            log::progress("{}", error.what());
        }
    }

    [[noreturn]] void roll_back(const Finding& failure) {
        audit({"roll-back", "undo the change: " + failure.summary(), {}, domain_name()});
        try {
            runner_.undo_all();
        } catch (const Error& error) {
            const Finding stuck{codes::rollback_failed, failure.summary(), std::string("then ") + error.what(),
                                error.finding().fix};
            throw Error(stuck, Exit::not_rolled_back, {failure, stuck});
        }
        conclude(world_.bindings);
        // A guest that keeps the first card has changed nothing.
        const bool is_refusal =
            done_ == 0 && (failure.code == codes::unplug_refused || failure.code == codes::not_hotpluggable);
        throw Error(failure, is_refusal ? failure.code.exit : Exit::rolled_back);
    }

    const Plan& plan_;
    const World& world_;
    const Target& target_;
    StepRunner runner_;
    Bindings stored_;
    std::optional<Journal> journal_;
    std::size_t done_ = 0;
};

} // namespace

Findings execute(const Plan& plan, const World& world, const Target& target) {
    return Execution(plan, world, target).run();
}

} // namespace gpuvm
