/* The nRF51822 of the BBC micro:bit has 16K of RAM. The stack takes the bottom of it, so that
   overflowing is a fault and not silent damage to the arena. */
MEMORY {
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
  STACK : ORIGIN = 0x20000000, LENGTH = 7680
  RAM   : ORIGIN = 0x20000000 + 7680, LENGTH = 16K - 7680
}

_stack_end = ORIGIN(STACK);
_stack_start = ORIGIN(STACK) + LENGTH(STACK);
