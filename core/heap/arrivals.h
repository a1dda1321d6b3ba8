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
    const std::vector<Arrival>& found() const { return found_; }

private:
    void enter(Holder holder, Channels channels);
    void follow(Holder holder, const Path& path, unsigned depth);
    void follow_access(Holder holder, const Path& path, const FlowAccess& access, unsigned depth);

    FlowGraph& flows_;
    const Program& program_;
    const Ports& ports_;
    const Layout& layout_;
    uint64_t size_;
    std::map<Holder, std::set<Path>> seen_;
    std::vector<Arrival> found_;
};

} // namespace simdwheel
