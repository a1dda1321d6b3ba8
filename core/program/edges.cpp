// Turns the references of the sweep, and the pointers in data, into the edges of the program.
#include <set>

#include "program/builder.h"
#include "program/names.h"
#include "program/returns.h"
#include "support/bits.h"

namespace simdwheel {
namespace {

class Connector {
public:
    Connector(Program& program, const std::vector<Naming>& namings)
        : program_(program), namings_(namings) {}

    void add_module(uint32_t index, const Sweep& sweep) {
        module_ = &program_.modules[index];
        const Image& image = module_->image;
        if (image.format == Format::Pe) handler_tables_ = windows_handler_table_starts(image);
        const std::vector<std::pair<NodeId, NodeId>> orphan_edges = attach_orphans(sweep);
        auto orphan_edge = orphan_edges.begin();
        auto piece = sweep.pieces.begin();
        next_pointer_ = next_entry_ = 0;
        for (source_ = module_->first_node; source_ < module_->end_node; source_++) {
            if (program_.nodes[source_].is_code()) {
                add_code(*piece, sweep);
                const auto uses = sweep.extensions_of(*piece++);
                program_.extensions.items.insert(program_.extensions.items.end(), uses.begin(),
                                                 uses.end());
            } else {
                add_data();
            }
            for (; orphan_edge != orphan_edges.end() && orphan_edge->first == source_;
                 ++orphan_edge)
                add_edge(program_.nodes[orphan_edge->second].range.start, EdgeKind::Jump);
            end_node();
        }
    }

    void add_roots(const ExportTable& exports,
                   const std::vector<std::string_view>& called_by_name) {
        for (source_ = program_.first_external; program_.nodes[source_].kind == NodeKind::External;
             source_++)
            end_node();
        std::vector<std::vector<const Export*>> named(program_.modules.size());
        for (const std::string_view name : called_by_name)
            for (const ExportTable::Definition& found : exports.definitions_of(name))
                named[found.module].push_back(found.entry);
        for (uint32_t index = 0; index < program_.modules.size(); index++) {
            module_ = &program_.modules[index];
            source_ = module_->loading;
            if (module_->image.format == Format::Pe) list_constructors(program_.modules[index]);
            add_loading(named[index]);
            end_node();
            source_ = module_->use;
            add_use();
            end_node();
        }
    }

    void finish() {
        sort_unique(program_.accesses);
        settle_returns(program_, final_calls_);
        add_incoming_edges();
    }

private:
    void add_edge_to_node(NodeId target, uint64_t offset, EdgeKind kind) {
        row_.push_back(Edge{target, offset >> 28 == 0 ? static_cast<uint32_t>(offset) : 0, kind});
    }

    void add_edge(Address target, EdgeKind kind) {
        NodeId node = program_.node_at(target);
        if (node == no_node) return;
        if (program_.nodes[node].traits.has_slot_jump && depth_ < 4) {
            if (const Address slot = program_.stub_slot(target)) {
                depth_++;
                add_slot_edges({slot, slot + 1}, kind);
                depth_--;
                return;
            }
        }
        const Node& found = program_.nodes[node];
        add_edge_to_node(node, target - found.range.start, kind);
        // table[i - 1] may be addressed from a little before the table.
        constexpr uint64_t largest_bias = 32;
        if (kind == EdgeKind::Take && found.has_known_size && target != found.range.start &&
            found.range.end - target <= largest_bias &&
            program_.node_at(found.range.end) == node + 1)
            add_edge_to_node(node + 1, 0, kind);
    }

    void add_slot_edges(Range slots, EdgeKind kind) {
        for (const Pointer& pointer : program_.pointers_in(slots))
            add_edge(pointer.target, pointer.is_resolved ? EdgeKind::Resolve : kind);
    }

    void end_node() {
        const auto key = [](Edge edge) {
            return static_cast<uint64_t>(edge.node) << 32 | edge.offset << 4 |
                   static_cast<uint32_t>(edge.kind);
        };
        std::sort(row_.begin(), row_.end(),
                  [&](Edge first, Edge second) { return key(first) < key(second); });
        const auto end = std::unique(row_.begin(), row_.end(), [&](Edge first, Edge second) {
            return key(first) == key(second);
        });
        program_.outgoing.items.insert(program_.outgoing.items.end(), row_.begin(), end);
        program_.outgoing.end_row();
        program_.extensions.end_row();
        row_.clear();
    }

    void add_code(const Piece& piece, const Sweep& sweep) {
        const Image& image = module_->image;
        for (const Reference& reference : sweep.references_of(piece)) {
            add_reference(reference);
            if (piece.traits.has_indirect_jump &&
                (reference.kind == ReferenceKind::Take || reference.kind == ReferenceKind::Offset))
                add_jump_table(piece, reference.target);
        }
        if (image.has_text_relocations)
            for (const Pointer& pointer : program_.pointers_in(piece.range))
                if (image.relocated_at(pointer.slot) == 0) add_edge(pointer.target, EdgeKind::Take);
        if (piece.falls_through) add_fall_through(piece);
        if (image.format != Format::Pe) return;
        if (const FunctionRange* function = image.function_at(piece.range.start);
            function && function->handler_table != 0)
            for (const Address handler :
                 windows_handlers(program_, image, *function, handler_tables_))
                add_edge(handler, EdgeKind::Handle);
    }

    void add_reference(const Reference& reference) {
        constexpr uint64_t longest_row = 32;
        const Image& image = module_->image;
        const Address target = reference.target;
        const Range bytes = {target, target + reference.size};
        switch (reference.kind) {
        case ReferenceKind::Call: return add_edge(target, EdgeKind::Call);
        case ReferenceKind::Jump: return add_edge(target, EdgeKind::Jump);
        case ReferenceKind::Bias: return note_bias(target);
        case ReferenceKind::Element:
            if (image.is_code(target)) return;
            if (const NodeId next = program_.rest_of_table(target, longest_row); next != no_node)
                add_edge_to_node(next, 0, EdgeKind::Take);
            for (const NodeId part :
                 program_.parts_of_table({target, target + program_.longest_split_table()}))
                add_edge_to_node(part, 0, EdgeKind::Adjoin);
            [[fallthrough]];
        case ReferenceKind::Offset:
            if (image.is_code(target)) return;
            [[fallthrough]];
        case ReferenceKind::Take:
            // The only slots of the GOT whose address is taken are the pairs for thread-local
            // storage.
            if (const Section* section = image.section_at(target);
                section && section->is_linker_table)
                return add_slot_edges({target, target + 2ULL * image.word_size()}, EdgeKind::Take);
            return add_edge(target, EdgeKind::Take);
        default: break;
        }
        const bool is_constant = image.is_constant(target);
        if (!is_constant && image.section_at(target) != nullptr)
            program_.accesses.push_back(
                {target, source_, reference.size, reference.kind == ReferenceKind::Store});
        if (reference.kind != ReferenceKind::Store)
            add_slot_edges(bytes, is_constant && reference.kind == ReferenceKind::CallThrough
                                      ? EdgeKind::Call
                                      : EdgeKind::Take);
        // What it jumps to is not known, and so may return.
        if (reference.kind == ReferenceKind::CallThrough &&
            program_.nodes[source_].traits.has_slot_jump)
            program_.nodes[source_].traits.has_return = true;
    }

    /// An address that leads to no table of its own may be meant for any of the next ones. Not even
    /// an evaluation can tell which, so loading the binary is taken to hand them all out.
    void note_bias(Address address) {
        constexpr uint64_t largest_bias = 512;
        const Section* section = module_->image.section_at(address);
        const NodeId own = program_.node_at(address);
        const bool starts_table =
            own != no_node && program_.nodes[own].range.start == address &&
            (program_.nodes[own].has_known_size ||
             (!section->is_linker_table && !program_.pointers_in({address, address + 1}).empty()));
        if (starts_table) return;
        for (const Pointer& pointer : program_.pointers_in({address, address + largest_bias})) {
            const NodeId table = program_.node_at(pointer.slot);
            if (table != no_node && !program_.nodes[table].is_code() &&
                module_->image.is_code(pointer.target) &&
                !module_->image.section_at(pointer.slot)->is_linker_table)
                biased_tables_.insert(table);
        }
    }

    /// A table of 32-bit offsets may lead out of its function, as to that function's cold part.
    void add_jump_table(const Piece& piece, Address table) {
        const Image& image = module_->image;
        const NodeId node = program_.node_at(table);
        if (node == no_node || program_.nodes[node].is_writable || program_.nodes[node].is_code() ||
            table % 4 != 0)
            return;
        const Bytes entries = image.bytes_at(table).at_most(program_.nodes[node].range.end - table);
        const Address other_base = image.format == Format::Pe ? image.origin
                                   : image.word_size() == 4   ? image.global_offset_table
                                                              : 0;
        for (const Address base : {table, other_base}) {
            std::vector<Address> cases;
            bool is_own =
                image.format == Format::Pe && base == image.origin && image.is_code(table);
            for (uint64_t offset = 0; base != 0 && entries.holds(offset, 4); offset += 4) {
                const Address target = base + entries.read<int32_t>(offset);
                const NodeId holder = program_.node_at(target);
                if (holder == no_node || !program_.nodes[holder].is_code()) break;
                // A run of unlisted code ends at the jump, so its cases start runs of their own.
                is_own |= holder == source_ || (piece.origin != PieceOrigin::Listed &&
                                                program_.nodes[holder].range.start == target);
                if (holder != source_) cases.push_back(target);
            }
            if (is_own)
                for (const Address target : cases)
                    add_edge(target, EdgeKind::Jump);
        }
    }

    void add_fall_through(const Piece& piece) {
        const Reference call = piece.last_call;
        const bool also_jumps_there = std::any_of(row_.begin(), row_.end(), [&](Edge edge) {
            return edge.node == source_ + 1 && edge.offset == 0 && edge.kind == EdgeKind::Jump;
        });
        if (call.target == 0 || also_jumps_there) return add_edge(piece.range.end, EdgeKind::Jump);
        FinalCall& final_call = final_calls_.emplace_back(FinalCall{source_, {}});
        if (call.kind == ReferenceKind::Call)
            final_call.callees.push_back(call.target);
        else if (module_->image.is_constant(call.target))
            for (const Pointer& pointer : program_.pointers_in({call.target, call.target + 1}))
                final_call.callees.push_back(pointer.target);
        // Room for whichever of the two `settle_returns` finds that it needs.
        if (is_followed_by_code(program_, source_))
            add_edge_to_node(source_ + 1, 0, EdgeKind::Jump);
        else
            program_.extensions.items.push_back({piece.range.end, 0, Needs::Nothing});
    }

    /// Assembly computes the targets of its jumps in too many ways to read them all off. So an
    /// orphan is taken for a case of each indirect jump between the function starts around it.
    std::vector<std::pair<NodeId, NodeId>> attach_orphans(const Sweep& sweep) {
        std::vector<Address> function_starts;
        for (const Piece& piece : sweep.pieces) {
            for (const Reference& reference : sweep.references_of(piece))
                if (reference.kind == ReferenceKind::Call ||
                    (reference.kind == ReferenceKind::Take && piece.origin == PieceOrigin::Listed))
                    if (module_->image.function_at(reference.target) == nullptr)
                        function_starts.push_back(reference.target);
        }
        // A compiler may fill a table of kernels from constants. Go's jump tables hold pointers
        // too.
        if (!module_->image.is_go && program_.word_size() == 8)
            for (const Pointer& pointer : module_->pointers)
                function_starts.push_back(pointer.target);
        sort_unique(function_starts);

        constexpr size_t most_jumps = 64, most_earlier_cases = 256;
        std::vector<std::pair<NodeId, NodeId>> edges;
        std::vector<NodeId> jumps, orphans;
        for (NodeId id = module_->first_node; id < module_->end_node; id++) {
            const Node& node = program_.nodes[id];
            if (!node.is_code()) continue;
            if (node.origin == PieceOrigin::Listed ||
                sorted_contains(function_starts, node.range.start)) {
                jumps.clear();
                orphans.clear();
            }
            if (node.origin == PieceOrigin::Orphan) {
                for (const NodeId jump : jumps)
                    edges.emplace_back(jump, id);
                if (orphans.size() < most_earlier_cases) orphans.push_back(id);
                // Go finds methods by their offsets, and its linker leaves no dead code.
                if (jumps.empty() && module_->image.is_go) go_methods_.push_back(id);
            }
            if (node.traits.has_indirect_jump && node.origin != PieceOrigin::Listed) {
                if (jumps.size() == most_jumps) jumps.pop_back();
                jumps.push_back(id);
                for (const NodeId orphan : orphans)
                    if (orphan != id) edges.emplace_back(id, orphan);
            }
        }
        sort_unique(edges);
        return edges;
    }

    void add_data() {
        const Node& node = program_.nodes[source_];
        const std::vector<Pointer>& pointers = module_->pointers;
        const std::vector<Pointer>& entries = module_->relative_tables.pointers;
        while (next_pointer_ < pointers.size() && pointers[next_pointer_].slot < node.range.start)
            next_pointer_++;
        const size_t first = next_pointer_;
        while (next_pointer_ < pointers.size() && pointers[next_pointer_].slot < node.range.end)
            next_pointer_++;
        const std::span<const Pointer> held(pointers.data() + first, next_pointer_ - first);
        if (!held.empty() && module_->image.section_at(node.range.start)->is_linker_table) return;
        for (const Pointer& pointer : held)
            add_edge(pointer.target, pointer.is_resolved ? EdgeKind::Resolve : EdgeKind::Point);
        for (; next_entry_ < entries.size() && entries[next_entry_].slot < node.range.end;
             next_entry_++) {
            add_edge(entries[next_entry_].target, EdgeKind::Point);
            program_.nodes[source_].is_relative_table = held.empty();
        }
        if (is_head_of_virtual_table(node, held))
            add_edge_to_node(source_ + 1, 0, EdgeKind::Point);
        else if (is_padding_before_table(node, held))
            add_edge_to_node(source_ + 1, 0, EdgeKind::Adjoin);
        if (follows_unnamed_table(node)) add_edge_to_node(source_ - 1, 0, EdgeKind::Adjoin);

        for (; next_naming_ < namings_.size() && namings_[next_naming_].text < node.range.end;
             next_naming_++) {
            const Naming& naming = namings_[next_naming_];
            if (naming.target != 0)
                add_edge(naming.target, EdgeKind::Name);
            else
                add_edge_to_node(program_.modules[naming.module].use, 0, EdgeKind::Name);
        }
    }

    /// A C++ virtual table starts with offsets and a pointer to its type, and objects point past
    /// those. If one function takes the start and another the methods, it has become two nodes.
    bool is_head_of_virtual_table(const Node& node, std::span<const Pointer> held) const {
        const unsigned word = program_.word_size();
        if (node.is_writable || node.has_known_size || node.range.size() < 2ULL * word ||
            node.range.size() > 8ULL * word || next_pointer_ == module_->pointers.size() ||
            module_->pointers[next_pointer_].slot != node.range.end)
            return false;
        return held.empty() || (held.size() == 1 && held[0].slot + word == node.range.end &&
                                !module_->image.is_code(held[0].target));
    }

    /// A loop that counts from 1 may take an address in the padding:  lea r13, [table - 8]
    bool is_padding_before_table(const Node& node, std::span<const Pointer> held) const {
        constexpr uint64_t longest_padding = 64;
        const Node& next = program_.nodes[source_ + 1];
        if (!held.empty() || node.has_known_size || node.range.size() > longest_padding ||
            next.kind != NodeKind::Data || next.range.start != node.range.end ||
            module_->image.format == Format::Pe || program_.pointers_in(next.range).empty())
            return false;
        const Bytes bytes = module_->image.bytes_at(node.range.start).at_most(node.range.size());
        return bytes.size() == node.range.size() &&
               std::all_of(bytes.data(), bytes.data() + bytes.size(),
                           [](uint8_t byte) { return byte == 0; });
    }

    /// A table that nothing refers to may be walked backward from its end, which is this address.
    bool follows_unnamed_table(const Node& node) const {
        if (source_ == module_->first_node) return false;
        const Node& table = program_.nodes[source_ - 1];
        return table.kind == NodeKind::Data && table.has_known_size &&
               table.range.end == node.range.start && table.is_unnamed &&
               !program_.pointers_in(table.range).empty();
    }

    /// Microsoft's start-up code hands its table of constructors to the C runtime:
    ///
    ///     lea rdx, [__xc_z];  lea rcx, [__xc_a];  call _initterm
    void list_constructors(Module& module) const {
        const NodeId runner = program_.external_named("_initterm");
        const auto calls_runner = [&](Edge edge) { return edge.node == runner; };
        std::vector<Address> constructors;
        for (NodeId node = module.first_node; node < module.end_node; node++) {
            if (!program_.nodes[node].is_code() ||
                std::ranges::none_of(program_.outgoing[node], calls_runner))
                continue;
            for (const Edge edge : program_.outgoing[node]) {
                const Node& table = program_.nodes[edge.node];
                // The table starts with a null pointer.
                const std::span<const Pointer> entries = program_.pointers_in(table.range);
                if (edge.kind != EdgeKind::Take || table.kind != NodeKind::Data ||
                    table.is_writable || entries.empty() ||
                    entries[0].slot != table.range.start + program_.word_size())
                    continue;
                for (const Pointer& entry : entries)
                    if (module.image.is_code(entry.target)) constructors.push_back(entry.target);
            }
        }
        std::vector<Address>& all = module.image.initialisers;
        all.insert(all.begin(), constructors.begin(), constructors.end());
    }

    void add_loading(const std::vector<const Export*>& called_by_name) {
        const Image& image = module_->image;
        for (const uint32_t library : module_->scope)
            add_edge_to_node(program_.modules[library].loading, 0, EdgeKind::Call);
        for (const Address address : image.initialisers)
            add_edge(address, EdgeKind::Call);
        for (const Address address : image.finalisers)
            add_edge(address, EdgeKind::Take);
        for (const Pointer& pointer : module_->pointers)
            if (pointer.is_resolved) add_edge(pointer.target, EdgeKind::Handle);
        for (const Export* entry : called_by_name)
            offer(*entry);
        for (auto table = biased_tables_.lower_bound(module_->first_node);
             table != biased_tables_.end() && *table < module_->end_node; ++table)
            add_edge_to_node(*table, 0, EdgeKind::Adjoin);
        for (const NodeId method : go_methods_)
            if (&program_.modules[program_.nodes[method].module] == module_)
                add_edge_to_node(method, 0, EdgeKind::Handle);
    }

    void add_use() {
        const Image& image = module_->image;
        add_edge_to_node(module_->loading, 0, EdgeKind::Call);
        for (const Address address : module_->module_initialisers)
            add_edge(address, EdgeKind::Call);
        if (image.entry_point != 0) add_edge(image.entry_point, EdgeKind::Call);
        // A library may have an entry point too, only to print its version.
        if (!module_->module_initialisers.empty() || (image.is_program && image.soname.empty()))
            return;
        for (const Export& entry : image.exports)
            offer(entry);
        if (module_->loaded.may) mark_possible_kernels(program_, image);
    }

    void offer(const Export& entry) {
        add_edge(entry.address, entry.is_resolver ? EdgeKind::Resolve : EdgeKind::Offer);
    }

    void add_incoming_edges() {
        Rows<Edge>& incoming = program_.incoming;
        incoming.starts.assign(program_.nodes.size() + 2, 0);
        for (const Edge edge : program_.outgoing.items)
            incoming.starts[edge.node + 2]++;
        for (size_t index = 2; index < incoming.starts.size(); index++)
            incoming.starts[index] += incoming.starts[index - 1];
        incoming.items.resize(program_.outgoing.items.size());
        for (NodeId source = 0; source < program_.nodes.size(); source++) {
            for (const Edge edge : program_.outgoing[source]) {
                incoming.items[incoming.starts[edge.node + 1]++] =
                    Edge{source, edge.offset, edge.kind};
                if (edge.kind != EdgeKind::Jump && edge.offset == 0)
                    program_.nodes[edge.node].is_entry = true;
            }
        }
        incoming.starts.pop_back();
    }

    Program& program_;
    const std::vector<Naming>& namings_;
    const Module* module_ = nullptr;
    NodeId source_ = 0;
    std::vector<Edge> row_;
    size_t next_pointer_ = 0, next_entry_ = 0, next_naming_ = 0;
    /// How many stubs `add_edge` is following.
    unsigned depth_ = 0;
    std::vector<Address> handler_tables_;
    std::vector<FinalCall> final_calls_;
    std::vector<NodeId> go_methods_;
    std::set<NodeId> biased_tables_;
};

} // namespace

void connect_nodes(Program& program, std::vector<Sweep> sweeps, const std::vector<Naming>& namings,
                   const ExportTable& exports,
                   const std::vector<std::string_view>& called_by_name) {
    Connector connector(program, namings);
    for (uint32_t index = 0; index < sweeps.size(); index++) {
        connector.add_module(index, sweeps[index]);
        sweeps[index] = {};
    }
    connector.add_roots(exports, called_by_name);
    connector.finish();
}

} // namespace simdwheel
