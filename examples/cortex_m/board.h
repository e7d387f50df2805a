#ifndef BOARD_H_
#define BOARD_H_

/* Prints through the debugger, or the emulator. */
void board_print(const char* text);

#endif
