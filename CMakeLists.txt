cmake_minimum_required(VERSION 3.25)

# The runtime is cross-compiled by Clang in any case, so Clang builds the rest too.
find_program(TENON_CLANG clang++-22 REQUIRED)
find_program(TENON_LLD ld.lld-22 REQUIRED)
find_program(TENON_C_COMPILER clang-22 REQUIRED)
find_program(TENON_CCACHE ccache)
if(TENON_CCACHE)
  # With relative paths, one checkout's cache serves another.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${CMAKE_CURRENT_SOURCE_DIR} ${TENON_CCACHE})
endif()
set(CMAKE_C_COMPILER ${TENON_C_COMPILER})
set(CMAKE_CXX_COMPILER ${TENON_CLANG})
project(tenon LANGUAGES C CXX)

option(TENON_DEVELOPMENT "Build the C++ tests, and keep symbols" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Without contraction, constants fold to the same bits on every machine.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
# Other packages bring other versions of LLVM into a process, so none of its symbols is exported.
add_link_options(--ld-path=${TENON_LLD} LINKER:--exclude-libs,ALL LINKER:--as-needed LINKER:--gc-sections)

find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED CONFIG)

include(cmake/runtime.cmake)

# What the loader needs. It holds no LLVM.
file(GLOB base_sources CONFIGURE_DEPENDS src/support/*.cpp src/loader/*.cpp)
add_library(tenon_base STATIC ${base_sources} runtime/cpu_count.cpp runtime/cpu_features.cpp runtime/thread_pool.cpp)
target_include_directories(tenon_base PUBLIC src include .)
target_include_directories(tenon_base SYSTEM PUBLIC third_party/dlpack/include)
set_source_files_properties(src/support/embedded.cpp PROPERTIES
  OBJECT_DEPENDS "${TENON_EMBEDDED_FILES}"
  COMPILE_OPTIONS -Wa,-I${TENON_EMBEDDED_FOLDER})

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/(support|loader|codegen/llvm|codegen/gpu|driver)/[^;]*$")
add_library(tenon_core STATIC ${core_sources})
target_link_libraries(tenon_core PUBLIC tenon_base PRIVATE nlohmann_json::nlohmann_json)

file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS src/codegen/gpu/*.cpp src/codegen/llvm/*.cpp src/driver/*.cpp)
add_library(tenon_compiler STATIC ${compiler_sources})
target_include_directories(tenon_compiler SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
llvm_map_components_to_libnames(llvm_libraries passes lto dtlto option ${LLVM_TARGETS_TO_BUILD})
target_link_libraries(tenon_compiler
  PUBLIC tenon_core
  PRIVATE nlohmann_json::nlohmann_json ${LLVM_LIBRARY_DIR}/liblldELF.a ${LLVM_LIBRARY_DIR}/liblldCommon.a ${llvm_libraries})
set(glslang_parts glslang glslang-default-resource-limits SPIRV MachineIndependent GenericCodeGen OGLCompiler OSDependent
  HLSL SPIRV-Tools-opt SPIRV-Tools)
target_link_libraries(tenon_compiler PRIVATE ${glslang_parts})

if(TENON_DEVELOPMENT)
  set(keep_symbols NOSTRIP)
endif()
foreach(module compiler loader)
  nanobind_add_module(_${module} ${keep_symbols} STABLE_ABI BACKEND_MODULE nanobind_backend NB_DOMAIN tenon NB_SUPPRESS_WARNINGS
    python/bindings/${module}.cpp)
  install(TARGETS _${module} LIBRARY DESTINATION tenon)
endforeach()
target_link_libraries(_compiler PRIVATE tenon_compiler)
foreach(part expressions offload tasks tensors)
  target_sources(_compiler PRIVATE python/bindings/${part}.cpp)
endforeach()
target_sources(_loader PRIVATE python/bindings/encoder.cpp)
target_link_libraries(_loader PRIVATE tenon_base)
install(FILES include/tenon/allocator.h include/tenon/offload.h include/tenon/runtime.h third_party/dlpack/include/dlpack/dlpack.h DESTINATION tenon/_include)

if(TENON_DEVELOPMENT)
  find_package(GTest REQUIRED CONFIG)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(tenon_tests ${test_sources})
  target_include_directories(tenon_tests PRIVATE tests/cpp)
  target_link_libraries(tenon_tests PRIVATE tenon_core GTest::gmock_main)
endif()
