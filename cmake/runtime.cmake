# Builds the files that Tenon embeds; `src/support/embedded.h` lists them. Sets TENON_EMBEDDED_FOLDER and
# TENON_EMBEDDED_FILES.

find_program(TENON_AR llvm-ar-22 REQUIRED)
find_program(TENON_DLLTOOL llvm-dlltool-22 REQUIRED)
find_path(TENON_VULKAN_HEADERS vulkan/vulkan_core.h REQUIRED)

set(TENON_EMBEDDED_FOLDER ${PROJECT_BINARY_DIR}/embedded)
set(TENON_EMBEDDED_FILES "")
set(runtime ${PROJECT_SOURCE_DIR}/runtime)
set(os_sources ${runtime}/linux/os.cpp ${runtime}/linux/cpu_quota.cpp)
file(GLOB portable_sources CONFIGURE_DEPENDS runtime/*.cpp runtime/session/*.cpp runtime/sequence/*.cpp)
file(GLOB_RECURSE runtime_headers CONFIGURE_DEPENDS runtime/*.h include/tenon/*.h)

# Gives the runtime's sources their compile commands, which the linter needs. Windows has no -fPIC.
file(GLOB_RECURSE all_runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
add_library(tenon_runtime_sources OBJECT EXCLUDE_FROM_ALL ${all_runtime_sources})
set_target_properties(tenon_runtime_sources PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_include_directories(tenon_runtime_sources PRIVATE include .)
target_include_directories(tenon_runtime_sources SYSTEM PRIVATE third_party/dlpack/include)

foreach(text include/tenon/allocator.h include/tenon/runtime.h third_party/dlpack/include/dlpack/dlpack.h
    runtime/wasm/model.mjs runtime/wasm/model.d.mts)
  cmake_path(GET text FILENAME name)
  configure_file(${text} ${TENON_EMBEDDED_FOLDER}/include/${name} COPYONLY)
  list(APPEND TENON_EMBEDDED_FILES ${TENON_EMBEDDED_FOLDER}/include/${name})
endforeach()

# Starts the folder of one system, which the macros below then fill. The other arguments are Clang's.
macro(begin_system name)
  set(folder ${TENON_EMBEDDED_FOLDER}/${name})
  file(MAKE_DIRECTORY ${folder}/objects ${folder}/stubs)
  set(flags ${ARGN} -O2 -ffreestanding -nostdlib -nostdlibinc -fno-stack-protector)
  set(compile ${TENON_CLANG} ${flags} -std=c++20 -Wall -Wextra -Wno-missing-field-initializers -Werror -fno-exceptions
    -fno-rtti -fvisibility=hidden -ffunction-sections -fno-strict-aliasing -I. -Iinclude -Ithird_party/dlpack/include
    -idirafter ${TENON_VULKAN_HEADERS})
endmacro()

# Builds `name`.a from the sources that follow.
macro(add_archive name)
  set(objects "")
  foreach(source ${ARGN})
    file(RELATIVE_PATH object ${runtime} ${source})
    string(REPLACE / . object ${object})
    set(object ${folder}/objects/${name}.${object}.o)
    add_custom_command(OUTPUT ${object}
      COMMAND ${compile} -c ${source} -o ${object}
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
      DEPENDS ${source} ${runtime_headers}
      VERBATIM)
    list(APPEND objects ${object})
  endforeach()
  add_custom_command(OUTPUT ${folder}/${name}.a
    COMMAND ${CMAKE_COMMAND} -E rm -f ${folder}/${name}.a
    COMMAND ${TENON_AR} rcs ${folder}/${name}.a ${objects}
    DEPENDS ${objects}
    VERBATIM)
  list(APPEND TENON_EMBEDDED_FILES ${folder}/${name}.a)
endmacro()

# Makes a stand-in for each of the system's libraries, from the list of its functions in `stubs/LIBRARY.txt`. A model
# that called any other function would not link.
macro(add_stubs system)
  file(GLOB lists CONFIGURE_DEPENDS ${runtime}/${system}/stubs/*.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${lists})
  set(stubs "")
  foreach(list ${lists})
    cmake_path(GET list STEM LAST_ONLY library)
    file(STRINGS ${list} symbols)
    set(stub ${folder}/stubs/${library})
    set(source ${folder}/objects/${library})
    if(${system} STREQUAL windows)
      list(JOIN symbols "\n" lines)
      file(CONFIGURE OUTPUT ${source}.def CONTENT "LIBRARY ${library}\nEXPORTS\n${lines}\n")
      add_custom_command(OUTPUT ${stub} COMMAND ${TENON_DLLTOOL} -m i386:x86-64 -d ${source}.def -l ${stub}
        DEPENDS ${source}.def VERBATIM)
    elseif(${system} STREQUAL macos)
      list(JOIN symbols ", _" names)
      file(CONFIGURE OUTPUT ${stub} CONTENT "--- !tapi-tbd\ntbd-version: 4\ntargets: [ arm64-macos ]\n\
install-name: /usr/lib/${library}\nexports:\n  - targets: [ arm64-macos ]\n    symbols: [ _${names} ]\n...\n")
    elseif(${system} STREQUAL wasm)
      configure_file(${list} ${stub} COPYONLY)
    else()
      list(JOIN symbols "(void) {}\nvoid " definitions)
      file(CONFIGURE OUTPUT ${source}.c CONTENT "void ${definitions}(void) {}\n")
      add_custom_command(OUTPUT ${stub}
        COMMAND ${TENON_C_COMPILER} ${flags} --ld-path=${TENON_LLD} -w -shared -Wl,-soname,${library} ${source}.c -o ${stub}
        DEPENDS ${source}.c VERBATIM)
    endif()
    list(APPEND stubs ${stub})
  endforeach()
  list(APPEND TENON_EMBEDDED_FILES ${stubs})
endmacro()

set(x86_64_loader /lib64/ld-linux-x86-64.so.2)
set(aarch64_loader /lib/ld-linux-aarch64.so.1)
set(aarch64_flags -mno-outline-atomics)
foreach(architecture x86_64 aarch64)
  begin_system(linux-${architecture} --target=${architecture}-linux-gnu -fPIC ${${architecture}_flags})
  add_archive(runtime ${portable_sources} ${os_sources} ${runtime}/linux/libraries.cpp)
  add_stubs(linux)
  file(GLOB sources CONFIGURE_DEPENDS runtime/dnnl/*.cpp)
  add_archive(dnnl ${sources})
  foreach(api vulkan opencl cuda)
    file(GLOB sources CONFIGURE_DEPENDS runtime/device/*.cpp runtime/device/${api}/*.cpp)
    add_archive(${api} ${sources})
  endforeach()
  add_custom_command(OUTPUT ${folder}/runner
    COMMAND ${compile} --ld-path=${TENON_LLD} -mstackrealign -pie -s -Wl,--dynamic-linker=${${architecture}_loader},--as-needed
      runtime/runner/main.cpp ${folder}/runtime.a ${stubs} -o ${folder}/runner
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    DEPENDS ${runtime}/runner/main.cpp ${runtime_headers} ${folder}/runtime.a ${stubs}
    VERBATIM)
  list(APPEND TENON_EMBEDDED_FILES ${folder}/runner)
endforeach()

# The triples are those of `src/support/platform.cpp`.
begin_system(android-aarch64 --target=aarch64-unknown-linux-android29 -fPIC ${aarch64_flags})
add_archive(runtime ${portable_sources} ${os_sources})
add_stubs(android)

# Adds a system that has a folder of its own in `runtime/`. The linter reads those sources as that system's.
macro(add_system system name)
  begin_system(${name} ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${runtime}/${system}/*.cpp)
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${ARGN};-ffreestanding;-nostdlibinc")
  add_archive(runtime ${portable_sources} ${sources})
  add_stubs(${system})
endmacro()

add_system(macos macos-aarch64 --target=aarch64-apple-macosx14.4)
add_system(windows windows-x86_64 --target=x86_64-pc-windows-msvc -funwind-tables)
add_system(wasm wasm-wasm32 --target=wasm32-unknown-unknown)
add_system(wasm wasm+threads-wasm32 --target=wasm32-unknown-unknown -matomics)

set(rows "")
foreach(file ${TENON_EMBEDDED_FILES})
  file(RELATIVE_PATH path ${TENON_EMBEDDED_FOLDER} ${file})
  string(MAKE_C_IDENTIFIER ${path} symbol)
  string(APPEND rows "TENON_FILE(${symbol}, \"${path}\")\n")
endforeach()
file(CONFIGURE OUTPUT ${TENON_EMBEDDED_FOLDER}/embedded_files.inc CONTENT "${rows}")
