cmake_minimum_required(VERSION 3.18...4.0)
project(fastrec LANGUAGES CXX)

option(FASTREC_WERROR "Treat compiler warnings as errors" OFF)
option(FASTREC_EMULATE_AVX512 "Build the AVX-512 tile shapes from AVX2 instructions, for tests" OFF)
option(FASTREC_SANITIZE "Build with AddressSanitizer and UBSan, for tests" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_options(-Wall -Wextra -Wshadow -Wno-psabi -ffp-contract=fast -fno-math-errno)
if(FASTREC_WERROR)
  add_compile_options(-Werror)
endif()
if(FASTREC_SANITIZE)
  # With the register tiles inlined and optimised, checked code takes half an hour to compile.
  add_compile_definitions(FASTREC_INLINE=)
  add_compile_options(-Og -fno-inline -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

include_directories(csrc)
file(GLOB runtime_sources CONFIGURE_DEPENDS csrc/runtime/*.cpp)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS csrc/kernels/*.cpp)

# NO_EXTRAS turns link-time optimisation off: it could move code between instruction sets.
pybind11_add_module(_C NO_EXTRAS csrc/bindings.cpp ${runtime_sources})
target_link_libraries(_C PRIVATE ${CMAKE_DL_LIBS})

# Compiles every kernel once more, for the instruction set `isa` with the flags that follow.
function(add_instruction_set isa)
  add_library(${isa} OBJECT ${kernel_sources})
  target_compile_definitions(${isa} PRIVATE FASTREC_ISA=${isa})
  target_compile_options(${isa} PRIVATE ${ARGN})
  target_link_libraries(_C PRIVATE ${isa})
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi -mbmi2)
  add_instruction_set(avx2 ${avx2_flags})
  if(FASTREC_EMULATE_AVX512)
    add_instruction_set(avx512 ${avx2_flags})
    target_compile_definitions(_C PRIVATE FASTREC_EMULATE_AVX512)
  else()
    add_instruction_set(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl
                        -mavx512bf16)
  endif()
endif()

if(FASTREC_SANITIZE)
  # A program that overruns scratch memory on request; tests/csrc/check_red_zones.sh runs it.
  add_executable(overrun tests/csrc/overrun.cpp ${runtime_sources})
  target_compile_definitions(overrun PRIVATE FASTREC_ISA=baseline)
  target_link_libraries(overrun PRIVATE ${CMAKE_DL_LIBS})
endif()

install(TARGETS _C DESTINATION fastrec)
