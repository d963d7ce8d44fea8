# `cargo xtask conformance --mode fitting` builds this for a Cortex-M4F. MODELS is the folder that it compiled them into.
cmake_minimum_required(VERSION 3.20)
project(firmware C CXX)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(PROCESSOR -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16)
add_compile_options(${PROCESSOR} -Os -ffreestanding -Wall -Wextra -Wpedantic -Werror)
add_executable(firmware main.c start.c headers.cpp)
target_link_options(firmware PRIVATE ${PROCESSOR} -nostdlib -Wl,--gc-sections,-z,noexecstack -T ${CMAKE_SOURCE_DIR}/link.ld)

foreach(name wake_word 2nd-model.v1)
    add_library(${name} STATIC IMPORTED)
    set_target_properties(${name} PROPERTIES IMPORTED_LOCATION ${MODELS}/lib${name}.a INTERFACE_INCLUDE_DIRECTORIES ${MODELS})
    target_link_libraries(firmware PRIVATE ${name})
endforeach()
