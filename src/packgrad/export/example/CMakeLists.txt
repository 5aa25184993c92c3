# cmake -B build && cmake --build build && ctest --test-dir build
# For an emulated Cortex-M4, add --toolchain cortex_m4/toolchain.cmake to the first command.
cmake_minimum_required(VERSION 3.21)
project(packgrad_example C)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_options(-O2 -Wall -Wextra)

add_library(packgrad_model ../packgrad_model.c)
target_include_directories(packgrad_model PUBLIC ..)
target_link_libraries(packgrad_model PUBLIC m)

option(PROBES "Write the first sample's probes, for the parity checker")
if(PROBES)
    target_compile_definitions(packgrad_model PUBLIC PACKGRAD_PROBES)
endif()

add_executable(self_check main.c ${BOARD_SOURCES})
target_link_libraries(self_check packgrad_model)
target_link_options(self_check PRIVATE ${BOARD_LINK_OPTIONS})

enable_testing()
add_test(NAME self_check COMMAND self_check)
