# The Arm GNU toolchain for a Cortex-M4 with its FPU, and QEMU to run the result.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_CROSSCOMPILING_EMULATOR
    qemu-system-arm -M mps2-an386 -nographic -semihosting-config enable=on,target=native -kernel)

set(BOARD_SOURCES ${CMAKE_CURRENT_LIST_DIR}/startup.c)
set(BOARD_LINK_OPTIONS --specs=rdimon.specs -nostartfiles -T${CMAKE_CURRENT_LIST_DIR}/memory.ld)
