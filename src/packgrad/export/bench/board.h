/* What a program on an emulated core can ask of its board. */
#include <stdint.h>

/* Sends a number to the workstation, which collects those of one name in a list. */
void board_report(const char *name, uint32_t value);

/* Runs `work`, and reports the ticks that it took as `name` and the bytes of its stack as "stack". */
int board_time(const char *name, int (*work)(void));
