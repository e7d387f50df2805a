# Builds, for each architecture, the files that Tenon embeds: the runtime as one object, its parts for sessions,
# language models, oneDNN and each GPU API as others, stubs of libc and libm, and the runner.
# Copies the headers whose text goes into a model's own. Sets TENON_EMBEDDED_FOLDER and TENON_EMBEDDED_FILES.

set(TENON_EMBEDDED_FOLDER ${PROJECT_BINARY_DIR}/embedded)
set(TENON_EMBEDDED_FILES "")
set(os_sources ${PROJECT_SOURCE_DIR}/runtime/linux/os.cpp ${PROJECT_SOURCE_DIR}/runtime/linux/cpu_quota.cpp)
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
list(APPEND runtime_sources ${os_sources})
file(GLOB session_sources CONFIGURE_DEPENDS runtime/session/*.cpp)
file(GLOB sequence_sources CONFIGURE_DEPENDS runtime/sequence/*.cpp)
file(GLOB dnnl_sources CONFIGURE_DEPENDS runtime/dnnl/*.cpp runtime/linux/libraries.cpp)
foreach(api vulkan opencl cuda)
  file(GLOB ${api}_sources CONFIGURE_DEPENDS runtime/device/*.cpp runtime/device/${api}/*.cpp runtime/linux/libraries.cpp)
endforeach()
find_path(TENON_VULKAN_HEADERS vulkan/vulkan_core.h REQUIRED)
set(runner_sources ${PROJECT_SOURCE_DIR}/runtime/runner/main.cpp ${PROJECT_SOURCE_DIR}/runtime/linux/libraries.cpp ${os_sources})
file(GLOB_RECURSE runtime_headers CONFIGURE_DEPENDS runtime/*.h include/tenon/*.h)

# Gives the runtime's sources their compile commands for this machine, which the linter needs.
add_library(tenon_runtime_sources OBJECT EXCLUDE_FROM_ALL ${runtime_sources} ${dnnl_sources} ${vulkan_sources} ${opencl_sources}
  ${cuda_sources} ${session_sources} ${sequence_sources} runtime/runner/main.cpp)
target_include_directories(tenon_runtime_sources PRIVATE include .)
target_include_directories(tenon_runtime_sources SYSTEM PRIVATE third_party/dlpack/include)

foreach(header include/tenon/allocator.h include/tenon/runtime.h third_party/dlpack/include/dlpack/dlpack.h)
  cmake_path(GET header FILENAME name)
  configure_file(${header} ${TENON_EMBEDDED_FOLDER}/include/${name} COPYONLY)
  list(APPEND TENON_EMBEDDED_FILES ${TENON_EMBEDDED_FOLDER}/include/${name})
endforeach()

foreach(library libc libm)
  set(list ${PROJECT_SOURCE_DIR}/runtime/stubs/${library}.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${list})
  file(STRINGS ${list} symbols)
  list(JOIN symbols "(void) {}\nvoid " definitions)
  file(CONFIGURE OUTPUT ${TENON_EMBEDDED_FOLDER}/${library}.c CONTENT "void ${definitions}(void) {}\n")
endforeach()

set(x86_64_loader /lib64/ld-linux-x86-64.so.2)
set(aarch64_loader /lib/ld-linux-aarch64.so.1)

foreach(architecture x86_64 aarch64)
  set(folder ${TENON_EMBEDDED_FOLDER}/${architecture})
  file(MAKE_DIRECTORY ${folder})
  set(flags --target=${architecture}-linux-gnu --ld-path=${TENON_LLD} -O2 -fPIC -ffreestanding -nostdlib -nostdlibinc)
  if(architecture STREQUAL aarch64)
    list(APPEND flags -mno-outline-atomics)
  endif()

  set(compile ${TENON_CLANG} ${flags} -std=c++20 -Wall -Wextra -Wno-missing-field-initializers -Werror -fno-exceptions -fno-rtti -fvisibility=hidden
    -ffunction-sections -fno-strict-aliasing -I. -Iinclude -Ithird_party/dlpack/include
    -idirafter ${TENON_VULKAN_HEADERS})

  foreach(part runtime session sequence dnnl vulkan opencl cuda)
    add_custom_command(OUTPUT ${folder}/${part}.o
      COMMAND ${compile} -r ${${part}_sources} -o ${folder}/${part}.o
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
      DEPENDS ${${part}_sources} ${runtime_headers}
      VERBATIM)
    list(APPEND TENON_EMBEDDED_FILES ${folder}/${part}.o)
  endforeach()

  foreach(library libc libm)
    add_custom_command(OUTPUT ${folder}/${library}.so
      COMMAND ${TENON_C_COMPILER} ${flags} -w -shared -Wl,-soname,${library}.so.6
        ${TENON_EMBEDDED_FOLDER}/${library}.c -o ${folder}/${library}.so
      DEPENDS ${TENON_EMBEDDED_FOLDER}/${library}.c
      VERBATIM)
    list(APPEND TENON_EMBEDDED_FILES ${folder}/${library}.so)
  endforeach()

  add_custom_command(OUTPUT ${folder}/runner
    COMMAND ${compile} -mstackrealign -pie -s -Wl,--dynamic-linker=${${architecture}_loader} ${runner_sources}
      ${folder}/libc.so -o ${folder}/runner
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    DEPENDS ${runner_sources} ${runtime_headers} ${folder}/libc.so
    VERBATIM)
  list(APPEND TENON_EMBEDDED_FILES ${folder}/runner)
endforeach()
