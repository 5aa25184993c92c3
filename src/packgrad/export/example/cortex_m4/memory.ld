/* QEMU's mps2-an386. Link with --defsym=ram_bytes=N to get only N bytes of RAM, stack included. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
ENTRY(reset)

PROVIDE(ram_bytes = LENGTH(RAM));
stack_top = ORIGIN(RAM) + ram_bytes;
stack_bytes = 2K;

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : ALIGN(8) { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    data_image = LOADADDR(.data);
    .bss : ALIGN(8) { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM
    end = ALIGN(bss_end, 8); /* where the C library's heap starts; the model uses none */
}

ASSERT(end + stack_bytes <= stack_top, "the model and the stack do not fit into ram_bytes")
