#include "program/sweep.h"

#include <set>

#include "program/descent.h"
#include "support/bits.h"

namespace simdwheel {
namespace {

/// Adds the parts of `whole` that none of the sorted `holes` covers.
template <class Holes, class RangeOf>
void add_uncovered(std::vector<Range>& parts, Range whole, const Holes& holes, RangeOf range_of) {
    auto hole = std::partition_point(holes.begin(), holes.end(),
                                     [&](auto& each) { return range_of(each).end <= whole.start; });
    Address next = whole.start;
    for (; hole != holes.end() && range_of(*hole).start < whole.end; ++hole) {
        if (next < range_of(*hole).start) parts.push_back({next, range_of(*hole).start});
        next = std::max(next, range_of(*hole).end);
    }
    if (next < whole.end) parts.push_back({next, whole.end});
}

class Sweeper {
public:
    explicit Sweeper(const Image& image)
        : image_(image), data_in_code_(image.data_in_code),
          scanner_(image.architecture == Architecture::Aarch64 ? make_arm_scanner(image)
                                                               : make_x86_scanner(image)) {
        std::sort(data_in_code_.begin(), data_in_code_.end());
    }

    Sweep run() {
        std::vector<Piece>& pieces = result_.pieces;
        pieces.reserve(image_.functions.size());
        for (const FunctionRange& function : image_.functions)
            add_function(function);
        const auto listed_count = static_cast<ptrdiff_t>(pieces.size());
        add_unlisted_code();
        std::inplace_merge(pieces.begin(), pieces.begin() + listed_count, pieces.end(),
                           [](auto& first, auto& second) { return first.range < second.range; });
        return std::move(result_);
    }

private:
    /// On macOS, clang puts the tables of a function's switches after its code, and the linker may
    /// not say so. Each entry is the distance back from its table to a case. No code looks like
    /// that.
    bool is_table_to_the_end(Address table, Range function) const {
        if (table % 4 != 0 || table <= function.start) return false;
        Address entry = table;
        for (; entry + 4 <= function.end; entry += 4) {
            const int64_t distance = sign_extend(image_.number_at(entry, 4), 32);
            // The entry of a case that cannot occur leads to the end of the code.
            const bool is_impossible = distance == 0 && entry != table;
            if (!is_impossible && (distance >= 0 || entry + distance < function.start)) break;
        }
        return entry > table && scanner_->skip_padding({entry, function.end}) == function.end;
    }

    /// Ends a function at the first table that it, or an earlier part of it, was seen to use.
    bool cut_at_table(Range& range) {
        switch_tables_.insert(scan_.switch_tables.begin(), scan_.switch_tables.end());
        if (image_.format == Format::MachO && scan_.traits.has_indirect_jump)
            for (const Reference& reference : scan_.references)
                if (reference.kind == ReferenceKind::Take && range.contains(reference.target) &&
                    is_table_to_the_end(reference.target, range))
                    switch_tables_.insert(reference.target);
        const auto table = switch_tables_.lower_bound(range.start);
        if (table == switch_tables_.end() || *table >= range.end) return false;
        data_in_code_.insert(std::ranges::upper_bound(data_in_code_, Range{*table, range.end}),
                             {*table, range.end});
        range.end = *table;
        return true;
    }

    void add_function(FunctionRange function) {
        const Range& range = function.range;
        scanner_->scan(range, ScanMode::Whole, scan_);
        if (cut_at_table(function.range)) {
            if (range.empty()) return;
            scanner_->scan(range, ScanMode::Whole, scan_);
        }
        const bool refers_to_itself =
            std::any_of(scan_.references.begin(), scan_.references.end(), [&](auto& reference) {
                return range.contains(reference.target) && reference.target != range.start &&
                       reference.kind != ReferenceKind::Call &&
                       reference.kind < ReferenceKind::Offset;
            });
        const bool is_all_code =
            !scan_.met_invalid && !scan_.looks_like_data && !scan_.has_undecoded_forms();
        if ((!is_all_code || refers_to_itself) && !scan_around_data(function)) return;
        // The descent may be misled by a number that only looks like an address in the function.
        if (is_all_code && scan_.has_undecoded_forms())
            scanner_->scan(range, ScanMode::Whole, scan_);
        // A compiler ends a function with a call only if that never returns.
        const bool ends_with_call =
            scan_.last_flow == Flow::Call || scan_.last_flow == Flow::IndirectCall;
        const bool may_continue =
            !ends_with_call || (!function.has_exact_end && scan_.last_call.target != 0);
        add_piece(range, PieceOrigin::Listed, scan_, can_continue(scan_.last_flow) && may_continue);
    }

    /// Scans a function that holds a jump table or constants. Returns false if it is all data, as a
    /// symbol among the code of a Mach-O file may be.
    bool scan_around_data(const FunctionRange& function) {
        const Range range = function.range;
        std::vector<Range> areas;
        add_uncovered(areas, range, data_in_code_, [](Range hole) { return hole; });
        Descent descent(image_, *scanner_, areas);
        descent.note(
            {range.start, function.has_exact_end ? ReferenceKind::Call : ReferenceKind::Take});
        const std::map<Address, Descent::Run> runs = descent.finish();
        if (!runs.contains(range.start)) return false;

        scan_.reset();
        for (const auto& [start, run] : runs) {
            scan_.traits.include(run.scan.traits);
            scan_.vector_count += run.scan.vector_count;
            for (const Reference& reference : run.scan.references)
                if (reference.kind != ReferenceKind::Jump || !range.contains(reference.target))
                    scan_.references.push_back(reference);
            for (const ExtensionUse& use : run.scan.extensions)
                scan_.note_extension(use.needs, use.first, use.count);
            scan_.last_flow = run.scan.end == range.end ? run.scan.last_flow : Flow::Stop;
        }
        note_undecoded_code(range, areas, runs);
        return true;
    }

    /// What lies between the runs of a function is data if the function refers to it, or if the
    /// file says so. Anything else there that control may come to is code that did not decode.
    /// `areas` are the parts of the function that are not known to be data.
    void note_undecoded_code(Range range, std::span<const Range> areas,
                             const std::map<Address, Descent::Run>& runs) {
        std::vector<Address> targets;
        targets.reserve(scan_.references.size());
        for (const Reference& reference : scan_.references)
            targets.push_back(reference.target);
        sort_unique(targets);
        for (auto run = runs.begin(); run != runs.end(); ++run) {
            const Scan& before = run->second.scan;
            const Range between = {
                before.end, std::next(run) == runs.end() ? range.end : std::next(run)->first};
            const bool is_run_into = before.met_invalid && before.end != before.after_last_call;
            const auto target = std::ranges::lower_bound(targets, between.start);
            const bool is_referred_to = target != targets.end() && between.contains(*target);
            const auto area = std::ranges::upper_bound(areas, between.start, {}, &Range::end);
            const bool is_listed =
                area == areas.end() || area->start > between.start || area->end < between.end;
            const bool may_be_entered = before.met_invalid || scan_.traits.has_indirect_jump;
            if (is_run_into || (may_be_entered && !is_referred_to && !is_listed &&
                                scanner_->skip_padding(between) < between.end))
                scan_.note_extension(needs_named(undecoded_feature), before.end);
        }
    }

    /// Calls `visit` with each address that may be entered, and with how it is referred to.
    template <class Visit>
    void for_each_target(Visit visit) const {
        for (const Reference& reference : result_.references)
            visit(reference.target, reference.kind);
        for (const Pointer& pointer : image_.pointers)
            visit(pointer.target, ReferenceKind::Take);
        for (const Export& found : image_.exports)
            visit(found.address, ReferenceKind::Take);
        for (const Address address : image_.initialisers)
            visit(address, ReferenceKind::Call);
        for (const Address address : image_.finalisers)
            visit(address, ReferenceKind::Call);
        visit(image_.entry_point, ReferenceKind::Call);
    }

    /// A function may start with nops that its unwind entry leaves out, as it does on Arm with
    /// -fpatchable-function-entry. This keeps the stretches of padding that are entered so.
    std::vector<Range> entered_among(const std::vector<Range>& paddings) const {
        std::vector<Range> entered;
        if (paddings.empty()) return entered;
        const Range span = {paddings.front().start, paddings.back().end};
        for_each_target([&](Address target, ReferenceKind kind) {
            if (!span.contains(target) || kind > ReferenceKind::Take) return;
            const auto padding = std::ranges::upper_bound(paddings, target, {}, &Range::end);
            if (padding->contains(target) && image_.function_at(padding->end) != nullptr)
                entered.push_back(*padding);
        });
        sort_unique(entered);
        return entered;
    }

    /// The stretches of code that no listed function covers, less those that are only padding.
    std::vector<Range> unlisted_areas() const {
        std::vector<Range> gaps;
        for (const Section& section : image_.sections)
            if (section.is_code)
                add_uncovered(gaps,
                              {section.range.start, section.range.start + section.bytes.size()},
                              result_.pieces, [](const Piece& piece) { return piece.range; });
        std::vector<Range> with_code, paddings, areas;
        for (const Range gap : gaps)
            (scanner_->skip_padding(gap) < gap.end ? with_code : paddings).push_back(gap);
        std::ranges::copy(entered_among(paddings), std::back_inserter(with_code));
        std::ranges::sort(with_code);
        for (const Range gap : with_code)
            add_uncovered(areas, gap, data_in_code_, [](Range hole) { return hole; });
        return areas;
    }

    void add_unlisted_code() {
        std::vector<Range> areas = unlisted_areas();
        if (areas.empty()) return;
        const Range span = {areas.front().start, areas.back().end};
        Descent descent(image_, *scanner_, std::move(areas));
        const auto note = [&](Address target, ReferenceKind kind) {
            if (span.contains(target)) descent.note({target, kind});
        };
        for_each_target(note);
        for (const Piece& piece : result_.pieces)
            if (piece.falls_through) note(piece.range.end, ReferenceKind::Take);
        // Assembly may mark a table as a function, so a symbol alone does not show that code is
        // there.
        for (const Symbol& symbol : image_.symbols)
            note(symbol.address, ReferenceKind::Take);

        for (auto& [start, run] : descent.finish()) {
            Scan& scan = run.scan;
            const bool ends_with_call = scan.end == scan.after_last_call;
            if (scan.met_invalid && !ends_with_call)
                scan.note_extension(needs_named(undecoded_feature), scan.end);
            add_piece({start, std::max(scan.end, start + 1)}, run.origin, scan,
                      can_continue(scan.last_flow) && (!scan.met_invalid || ends_with_call));
        }
    }

    void add_piece(Range range, PieceOrigin origin, Scan& scan, bool falls_through) {
        sort_unique(scan.references);
        Piece piece = {.range = range,
                       .origin = origin,
                       .traits = scan.traits,
                       .falls_through = falls_through};
        if (scan.last_flow == Flow::Call || scan.last_flow == Flow::IndirectCall)
            piece.last_call = scan.last_call;
        piece.first_reference = static_cast<uint32_t>(result_.references.size());
        result_.references.insert(result_.references.end(), scan.references.begin(),
                                  scan.references.end());
        piece.end_reference = static_cast<uint32_t>(result_.references.size());
        piece.first_extension = static_cast<uint32_t>(result_.extensions.size());
        result_.extensions.insert(result_.extensions.end(), scan.extensions.begin(),
                                  scan.extensions.end());
        piece.end_extension = static_cast<uint32_t>(result_.extensions.size());
        result_.vector_count += scan.vector_count;
        result_.pieces.push_back(piece);
    }

    const Image& image_;
    std::vector<Range> data_in_code_;
    std::set<Address> switch_tables_;
    std::unique_ptr<Scanner> scanner_;
    Scan scan_;
    Sweep result_;
};

} // namespace

Sweep sweep(const Image& image) {
    return Sweeper(image).run();
}

} // namespace simdwheel
