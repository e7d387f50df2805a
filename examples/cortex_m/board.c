/* Starts a Cortex-M4, calls main, and reports through semihosting. */
#include "board.h"

#include <stdint.h>
#include <string.h>

/* From board.ld. */
extern char data_image[], data_start[], data_end[], bss_end[], stack_top[];

int main(void);

enum { WriteText = 0x04, Exit = 0x18, Finished = 0x20026, Failed = 0x20023 };

static void ask_debugger(uint32_t operation, uintptr_t argument) {
  __asm__ volatile("mov r0, %0\n mov r1, %1\n bkpt 0xab"
                   :
                   : "r"(operation), "r"(argument)
                   : "r0", "r1", "memory");
}

void board_print(const char* text) { ask_debugger(WriteText, (uintptr_t)text); }

static void fault(void) { ask_debugger(Exit, Failed); }

static void reset(void) {
  /* Turns on the floating-point unit. */
  *(volatile uint32_t*)0xE000ED88 |= 0xF << 20;
  __asm__ volatile("dsb\n isb");
  memcpy(data_start, data_image, (size_t)(data_end - data_start));
  memset(data_end, 0, (size_t)(bss_end - data_end));
  ask_debugger(Exit, main() == 0 ? Finished : Failed);
}

__attribute__((section(".vectors"), used)) static const struct {
  void* stack;
  void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
