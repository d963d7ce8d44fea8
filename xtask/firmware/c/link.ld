/* An MPS2 board's memory, cut up as that of a chip with fast RAM and external flash. */
MEMORY {
  FLASH    (rx) : ORIGIN = 0x00000000, LENGTH = 512K
  EXTERNAL (r)  : ORIGIN = 0x00100000, LENGTH = 512K
  RAM      (rw) : ORIGIN = 0x20000000, LENGTH = 64K
  FAST     (rw) : ORIGIN = 0x20100000, LENGTH = 64K
}

ENTRY(reset)

SECTIONS {
  .text : { LONG(ORIGIN(RAM) + LENGTH(RAM)) KEEP(*(.vectors)) *(.text .text.* .rodata .rodata.*) } > FLASH
  .external : { external_start = .; *(.external) external_end = .; } > EXTERNAL
  /* QEMU starts with its RAM cleared. */
  .bss (NOLOAD) : { *(.bss .bss.*) } > RAM
  .fast (NOLOAD) : { fast_start = .; *(.fast) } > FAST
  /DISCARD/ : { *(.ARM.exidx*) }
}
