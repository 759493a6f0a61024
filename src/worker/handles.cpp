#include "worker/handles.hpp"

#include <utility>

namespace gpuvm::worker {
namespace {

KernelLayout read_layout(const Handles::Entry& entry, const Driver& driver) {
    const Call query = entry.kind == HandleKind::kernel ? Call::cuKernelGetParamInfo : Call::cuFuncGetParamInfo;
    KernelLayout layout;
    for (;;) {
        KernelLayout::Parameter parameter{};
        const Result result = driver(query, entry.real, layout.parameters.size(), &parameter.offset, &parameter.bytes);
        if (result == cuda::invalid_value) { // The driver has no call that counts the parameters.
            return layout;
        }
        if (result != cuda::success || parameter.offset + parameter.bytes > channel::max_parameter_bytes) {
            throw Refusal{result != cuda::success ? result : cuda::not_supported};
        }
        layout.parameters.push_back(parameter);
        layout.bytes = std::max(layout.bytes, parameter.offset + parameter.bytes);
    }
}

} // namespace

bool Handles::is_full() const {
    const std::lock_guard lock(mutex_);
    return records_.size() >= limit;
}

Word Handles::add(const Entry& entry) {
    const std::lock_guard lock(mutex_);
    if (const auto found = numbers_.find({entry.kind, entry.real});
        entry.kind == HandleKind::allocation && found != numbers_.end()) {
        ++records_.at(found->second).references;
        return found->second;
    }
    return insert(entry);
}

Word Handles::find_or_add(const Entry& entry) {
    const std::lock_guard lock(mutex_);
    if (const auto found = numbers_.find({entry.kind, entry.real}); found != numbers_.end()) {
        Word& parent = records_.at(found->second).entry.owners.parent;
        if (parent == unknown_parent && records_.contains(entry.owners.parent)) {
            parent = entry.owners.parent;
            records_.at(parent).children.insert(found->second);
            std::erase(orphans_, found->second);
        }
        // With another parent, the known object has ended, and the driver has used its address again.
        if (parent == 0 || entry.owners.parent <= unknown_parent || parent == entry.owners.parent) {
            return found->second;
        }
    }
    return insert(entry);
}

Handles::Entry Handles::at(Word number, HandleKind kind) const {
    const std::lock_guard lock(mutex_);
    return record(number, kind).entry;
}

Word Handles::real(Word number, HandleKind kind) const {
    return number == 0 || (kind == HandleKind::stream && number == cuda::legacy_stream) ? number
                                                                                        : at(number, kind).real;
}

Word Handles::real_context_or_null(Word number) const {
    const std::lock_guard lock(mutex_);
    const auto found = records_.find(number);
    return found != records_.end() && found->second.entry.kind == HandleKind::context ? found->second.entry.real : 0;
}

Word Handles::number_of(HandleKind kind, Word real) const {
    const std::lock_guard lock(mutex_);
    const auto found = numbers_.find({kind, real});
    return found != numbers_.end() ? found->second : 0;
}

std::vector<Word> Handles::all_real(HandleKind kind) const {
    const std::lock_guard lock(mutex_);
    std::vector<Word> all;
    for (auto at = numbers_.lower_bound({kind, 0}); at != numbers_.end() && at->first.first == kind; ++at) {
        all.push_back(at->first.second);
    }
    return all;
}

std::shared_ptr<const KernelLayout> Handles::layout(Word number, const Driver& driver) {
    std::unique_lock lock(mutex_);
    const Record& known = record(number, HandleKind::function);
    if (known.layout) {
        return known.layout;
    }
    const Entry entry = known.entry;
    lock.unlock(); // The driver may load the kernel now, which waits for the GPU.
    auto layout = std::make_shared<const KernelLayout>(read_layout(entry, driver));
    lock.lock();
    if (const auto found = records_.find(number); found != records_.end()) {
        found->second.layout = layout;
    }
    return layout;
}

void Handles::remove(Word number) {
    const std::lock_guard lock(mutex_);
    const auto found = records_.find(number);
    if (found == records_.end() || --found->second.references > 0) {
        return;
    }
    if (const HandleKind kind = found->second.entry.kind;
        kind == HandleKind::module || kind == HandleKind::library || kind == HandleKind::context) {
        erase_orphans();
    }
    erase(number);
}

void Handles::empty_context(Word context) {
    const std::lock_guard lock(mutex_);
    erase_orphans();
    if (const auto found = records_.find(context); found != records_.end()) {
        for (const Word child : std::exchange(found->second.children, {})) {
            erase(child);
        }
    }
}

const Handles::Record& Handles::record(Word number, HandleKind kind) const {
    if (const auto found = records_.find(number); found != records_.end()) {
        const HandleKind has = found->second.entry.kind;
        if (has == kind || (has == HandleKind::kernel && kind == HandleKind::function)) {
            return found->second;
        }
    }
    const bool is_of_graph = kind == HandleKind::graph || kind == HandleKind::node || kind == HandleKind::exec;
    if (is_of_graph || kind == HandleKind::pool || kind == HandleKind::allocation) {
        throw Refusal{cuda::invalid_value};
    }
    throw Refusal{kind == HandleKind::context ? cuda::invalid_context : cuda::invalid_handle};
}

Word Handles::insert(const Entry& entry) {
    if (records_.size() >= limit) {
        throw Refusal{cuda::out_of_memory};
    }
    const Word number = std::exchange(next_number_, next_number_ + 16);
    records_.emplace(number, Record{entry});
    numbers_[{entry.kind, entry.real}] = number;
    for (const Word owner : {entry.owners.context, entry.owners.parent}) {
        if (const auto found = records_.find(owner); found != records_.end()) {
            found->second.children.insert(number);
        }
    }
    if (entry.owners.parent == unknown_parent) {
        orphans_.push_back(number);
    }
    return number;
}

void Handles::erase_orphans() {
    for (const Word orphan : std::exchange(orphans_, {})) {
        erase(orphan);
    }
}

void Handles::erase(Word number) {
    for (std::vector<Word> pending{number}; !pending.empty();) {
        const auto removed = records_.extract(pending.back());
        pending.pop_back();
        if (removed.empty()) {
            continue;
        }
        const Entry& entry = removed.mapped().entry;
        if (const auto found = numbers_.find({entry.kind, entry.real});
            found != numbers_.end() && found->second == removed.key()) {
            numbers_.erase(found);
        }
        for (const Word owner : {entry.owners.context, entry.owners.parent}) {
            if (const auto found = records_.find(owner); found != records_.end()) {
                found->second.children.erase(removed.key());
            }
        }
        pending.insert(pending.end(), removed.mapped().children.begin(), removed.mapped().children.end());
    }
}

} // namespace gpuvm::worker
