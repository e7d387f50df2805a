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
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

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
find_package(nlohmann_json REQUIRED CONFIG)

include(cmake/runtime.cmake)

# What the loader needs. It holds no LLVM.
file(GLOB base_sources CONFIGURE_DEPENDS src/support/*.cpp src/loader/*.cpp)
add_library(tenon_base STATIC ${base_sources} ${os_sources} runtime/cpu_features.cpp runtime/session/session.cpp
  runtime/tensor.cpp runtime/thread_pool.cpp)
target_link_libraries(tenon_base PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(tenon_base PUBLIC src include .)
target_include_directories(tenon_base SYSTEM PUBLIC third_party/dlpack/include)
set_source_files_properties(src/support/embedded.cpp PROPERTIES
  OBJECT_DEPENDS "${TENON_EMBEDDED_FILES}"
  COMPILE_OPTIONS -Wa,-I${TENON_EMBEDDED_FOLDER}
  INCLUDE_DIRECTORIES ${TENON_EMBEDDED_FOLDER})

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/(support|loader|codegen/llvm|codegen/gpu|driver|api)/[^;]*$")
add_library(tenon_core STATIC ${core_sources})
target_link_libraries(tenon_core PUBLIC tenon_base PRIVATE nlohmann_json::nlohmann_json)

file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS src/codegen/gpu/*.cpp src/codegen/llvm/*.cpp src/driver/*.cpp)
add_library(tenon_compiler STATIC ${compiler_sources})
target_include_directories(tenon_compiler SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
llvm_map_components_to_libnames(llvm_libraries passes lto dtlto option libdriver windowsdriver ${LLVM_TARGETS_TO_BUILD})
set(lld_libraries COFF ELF MachO Wasm Common)
list(TRANSFORM lld_libraries REPLACE .+ ${LLVM_LIBRARY_DIR}/liblld\\0.a)
target_link_libraries(tenon_compiler PUBLIC tenon_core PRIVATE nlohmann_json::nlohmann_json ${lld_libraries} ${llvm_libraries})
set(glslang_parts glslang glslang-default-resource-limits SPIRV MachineIndependent GenericCodeGen OGLCompiler OSDependent
  HLSL SPIRV-Tools-opt SPIRV-Tools)
target_link_libraries(tenon_compiler PRIVATE ${glslang_parts})

if(SKBUILD)
  include(cmake/python.cmake)
endif()
if(NOT SKBUILD OR TENON_DEVELOPMENT)
  include(cmake/library.cmake)
endif()

if(TENON_DEVELOPMENT)
  find_package(GTest REQUIRED CONFIG)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(tenon_tests ${test_sources})
  target_include_directories(tenon_tests PRIVATE tests/cpp)
  target_link_libraries(tenon_tests PRIVATE tenon_core GTest::gmock_main)
  include(cmake/fuzzers.cmake)
endif()
