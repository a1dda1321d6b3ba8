// Follows onward the pointers that come in by a port, to the accesses that lie at the field.
//
// Those need not show the field's offset, as a method may hand on the address of a member:
//
//     tune:    add rdi, 12;  jmp enable            ; enable(&stream->wide)
//     enable:  mov dword [rdi], 1
#pragma once

#include "heap/closure.h"

namespace simdwheel {

/// Whether a function of the platform returns a pointer that the program gave to it earlier.
bool returns_own_object(std::string_view name);

/// An access that is to the field if the object that came in is of the field's type.
struct Arrival {
    Holder holder;
    /// How far the field lies from the holder.
    int64_t offset = 0;
    const FlowAccess* access = nullptr;
};

class ArrivalFinder {
public:
    ArrivalFinder(FlowGraph& flows, const Ports& ports, const Layout& layout, uint64_t size)
        : flows_(flows), program_(flows.program()), ports_(ports), layout_(layout), size_(size) {}

    /// Follows each object that enters the program in this function. Throws TooComplex.
    void search_from(Address function);
    /// Follows each pointer that this function loads from where a port's containers keep theirs.
    void search_from_loads(Address function);
    const std::vector<Arrival>& found() const { return found_; }
    /// The pointers that may lead straight to the field, and its offset from each.
    const std::vector<std::pair<Holder, int64_t>>& objects() const { return objects_; }
    /// The pointers through which the field may be set by its offset, and that offset.
    const std::vector<std::pair<Holder, int64_t>>& set_by_offset() const { return set_by_offset_; }

private:
    /// What has become of a pointer since it came in.
    struct Journey {
        unsigned steps = 0;
        /// It was moved into its object, and then had a length added, as a cursor in a buffer has.
        bool is_cursor = false;
    };

    void enter(Holder holder, Channels channels);
    void follow(Holder holder, const Path& path, Journey journey);
    void follow_access(Holder holder, const Path& path, const FlowAccess& access, Journey journey);
    bool is_start_of_object(int64_t field) const;
    bool writes_bytes(Holder holder, int64_t field, const FlowAccess& access) const;

    FlowGraph& flows_;
    const Program& program_;
    const Ports& ports_;
    const Layout& layout_;
    uint64_t size_;
    /// By holder, and by whether it is a cursor.
    std::map<std::pair<Holder, bool>, std::set<Path>> seen_;
    std::vector<Arrival> found_;
    std::vector<std::pair<Holder, int64_t>> objects_, set_by_offset_;
};

} // namespace simdwheel
