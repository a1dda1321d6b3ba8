/* The case's own entry is compiled as work(), and only some arguments lead to it. */
int work(void);

__attribute__((visibility("default"))) int run(int argument) { return argument > 1 ? work() + 1 : 0; }
