/* Starts the processor, and reports to the host through semihosting. */

#include <stdint.h>

/* Gives the check that failed, or NULL. */
const char *check_models(void);

static void ask_host(uint32_t operation, uintptr_t argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void finish(const char *failure) {
    enum { WRITE = 0x04, EXIT = 0x18, SUCCESS = 0x20026, FAILURE = 0x20023 };
    if (failure) {
        ask_host(WRITE, (uintptr_t)failure);
    }
    ask_host(EXIT, failure ? FAILURE : SUCCESS);
}

void reset(void) {
    /* This turns on the floating-point unit. */
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20;
    __asm__ volatile("dsb\n isb" ::: "memory");
    finish(check_models());
}

static void fault(void) { finish("the processor faulted\n"); }

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {reset, fault, fault};
