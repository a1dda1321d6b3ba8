/* Loads a library and calls its run(). */
#include <dlfcn.h>

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW);
    if (!library) return 2;
    ((int (*)(int))dlsym(library, "run"))(argc);
    return 0;
}
