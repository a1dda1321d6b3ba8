#include "program/descent.h"

namespace simdwheel {

const Range* Descent::area_at(Address address) const {
    const auto found = std::partition_point(areas_.begin(), areas_.end(),
                                            [&](Range area) { return area.end <= address; });
    return found != areas_.end() && found->contains(address) ? &*found : nullptr;
}

std::map<Address, Descent::Run>::iterator Descent::run_at(Address address) {
    auto found = runs_.upper_bound(address);
    if (found == runs_.begin()) return runs_.end();
    --found;
    return address < found->second.scan.end || address == found->first ? found : runs_.end();
}

void Descent::note(const Reference& reference) {
    const Address target = reference.target;
    if (area_at(target) == nullptr) return;
    switch (reference.kind) {
    case ReferenceKind::Call:
        if (entries_.insert(target).second) certain_.insert(target);
        break;
    case ReferenceKind::Jump: certain_.insert(target); break;
    case ReferenceKind::Take: possible_.insert(target); break;
    case ReferenceKind::Offset:
    case ReferenceKind::Element:
    case ReferenceKind::Bias: break;
    default: data_.insert(target);
    }
}

Address Descent::limit_of(Address start) const {
    Address limit = area_at(start)->end;
    if (const auto next = runs_.upper_bound(start); next != runs_.end())
        limit = std::min(limit, next->first);
    if (const auto next = entries_.upper_bound(start); next != entries_.end())
        limit = std::min(limit, *next);
    return limit;
}

Descent::Run Descent::scan_run(Address start, Address limit) const {
    // Random bytes rarely decode for this long without something that no program would do.
    constexpr uint64_t longest_junk = 64;
    Run run;
    scanner_.scan({start, limit}, ScanMode::Run, run.scan);
    const Address after_call = run.scan.after_last_call;
    if (!run.scan.met_invalid || after_call == 0 || run.scan.end - after_call > longest_junk)
        return run;
    // Data may follow a call that never returns, so the run ends with that call. If the call turns
    // out to return, what follows it is undecoded code.
    scanner_.scan({start, after_call}, ScanMode::Run, run.scan);
    run.scan.met_invalid = true;
    return run;
}

/// Ends the run that goes through an entry there, if an instruction starts at that entry.
void Descent::split_at(Address entry) {
    const auto holder = run_at(entry);
    if (holder == runs_.end() || holder->first == entry) return;
    Run before = {.origin = holder->second.origin};
    scanner_.scan({holder->first, entry}, ScanMode::Run, before.scan);
    if (before.scan.met_invalid) return;
    holder->second = std::move(before);
    Run after = scan_run(entry, limit_of(entry));
    runs_[entry] = std::move(after);
}

void Descent::follow_certain() {
    while (!certain_.empty()) {
        const Address start = certain_.extract(certain_.begin()).value();
        if (run_at(start) != runs_.end()) {
            if (entries_.contains(start)) split_at(start);
            continue;
        }
        const Scan& scan =
            runs_.emplace(start, scan_run(start, limit_of(start))).first->second.scan;
        for (const Reference& reference : scan.references)
            note(reference);
    }
}

bool Descent::try_as_code(Address start, PieceOrigin origin) {
    std::vector<Address> added;
    std::set<Address> pending = {start};
    while (!pending.empty()) {
        const Address next = pending.extract(pending.begin()).value();
        if (area_at(next) == nullptr || run_at(next) != runs_.end()) continue;
        Run run = scan_run(next, limit_of(next));
        const bool ends_with_call = run.scan.end == run.scan.after_last_call;
        // A function may take the address of a table within itself, or of a function outside.
        const bool may_be_table =
            origin == PieceOrigin::Orphan || image_.function_at(next) != nullptr;
        if ((run.scan.met_invalid && !ends_with_call) || run.scan.looks_like_data ||
            (may_be_table && run.scan.has_undecoded_forms()) || data_.contains(next)) {
            for (const Address address : added)
                runs_.erase(address);
            return false;
        }
        run.origin = origin;
        for (const Reference& reference : run.scan.references)
            if (reference.kind == ReferenceKind::Jump) pending.insert(reference.target);
        runs_[next] = std::move(run);
        added.push_back(next);
    }
    for (const Address address : added)
        for (const Reference& reference : runs_[address].scan.references)
            if (reference.kind != ReferenceKind::Jump) note(reference);
    return true;
}

void Descent::decode_leftovers(Range area) {
    for (Address next = area.start; next < area.end;) {
        if (const auto run = run_at(next); run != runs_.end()) {
            next = std::max(run->second.scan.end, next + 1);
            continue;
        }
        const auto following = runs_.upper_bound(next);
        const Address limit =
            following == runs_.end() ? area.end : std::min(area.end, following->first);
        next = scanner_.skip_padding({next, limit});
        if (next < limit && !try_as_code(next, PieceOrigin::Orphan)) next = limit;
    }
}

std::map<Address, Descent::Run> Descent::finish() {
    const auto follow_references = [&] {
        for (follow_certain(); !possible_.empty(); follow_certain()) {
            const Address start = possible_.extract(possible_.begin()).value();
            if (run_at(start) != runs_.end())
                split_at(start);
            else if (try_as_code(start, PieceOrigin::Referenced))
                entries_.insert(start);
        }
    };
    follow_references();
    for (const Range area : areas_)
        decode_leftovers(area);
    // An orphan may be all that calls some function.
    follow_references();
    return std::move(runs_);
}

} // namespace simdwheel
