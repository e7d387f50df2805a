# What `find_package(tenon)` gives: `tenon_add_model`, and `tenon::compiler` if that is installed.

find_file(TENON_TARGETS_FILE tenon-targets.cmake HINTS ${CMAKE_CURRENT_LIST_DIR} PATH_SUFFIXES lib/cmake/tenon
  PATHS ${CMAKE_PREFIX_PATH} ${CMAKE_SYSTEM_PREFIX_PATH} NO_CMAKE_FIND_ROOT_PATH)
if(TENON_TARGETS_FILE)
  include(${TENON_TARGETS_FILE})
endif()
# In a wheel, this file lies in share/cmake/tenon of the environment that has the command.
find_program(TENON_EXECUTABLE tenon HINTS ${CMAKE_CURRENT_LIST_DIR}/../../../bin NO_CMAKE_FIND_ROOT_PATH)

# tenon_add_model(<name> <model> [SHARED] [TARGET <target>] [OPTIONS <flag>...] [DEPENDS <file>...])
#
# Makes a library `name`, which brings name.h and the functions that start with `name`.
function(tenon_add_model name model)
  cmake_parse_arguments(PARSE_ARGV 2 given SHARED TARGET "OPTIONS;DEPENDS")
  if(DEFINED given_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "tenon_add_model does not take ${given_UNPARSED_ARGUMENTS}; put flags after OPTIONS")
  endif()
  if(NOT TENON_EXECUTABLE)
    message(FATAL_ERROR "tenon_add_model needs the command tenon: pip install tenon-compiler, or set TENON_EXECUTABLE")
  endif()
  if(NOT DEFINED given_TARGET)
    if(CMAKE_CROSSCOMPILING)
      message(FATAL_ERROR "tenon_add_model needs a TARGET when it cross-compiles, such as aarch64")
    endif()
    set(given_TARGET host)
  endif()

  if(ANDROID)
    list(APPEND given_OPTIONS --platform android)
  elseif(NOT CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT given_TARGET STREQUAL c)
    message(FATAL_ERROR "tenon_add_model is for Linux, Android or TARGET c; run tenon compile for ${CMAKE_SYSTEM_NAME}")
  endif()

  string(MAKE_C_IDENTIFIER ${name} stem)
  get_filename_component(model "${model}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.tenon")
  set(library "${folder}/${stem}.a")
  set(copy_header "")
  if(given_SHARED)
    # CMake links with -l, and Android installs only libraries whose names start with lib.
    set(library "${folder}/lib${stem}.so")
    set(copy_header COMMAND "${CMAKE_COMMAND}" -E copy "${folder}/lib${stem}.h" "${folder}/${stem}.h")
  elseif(given_TARGET STREQUAL c)
    set(library "${folder}/${stem}.c")
  endif()
  # A model's external data usually has its name, and a further suffix.
  file(GLOB data "${model}.data" "${model}_data")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(OUTPUT "${library}" "${folder}/${stem}.h"
    COMMAND "${TENON_EXECUTABLE}" compile "${model}" --name ${stem} --target ${given_TARGET} ${given_OPTIONS} -o "${library}"
    ${copy_header}
    DEPENDS "${model}" ${data} ${given_DEPENDS} "${TENON_EXECUTABLE}"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling the model ${name}"
    VERBATIM)
  if(given_TARGET STREQUAL c)
    add_library(${name} STATIC "${library}" "${folder}/${stem}.h")
  else()
    add_library(${name} INTERFACE "${library}" "${folder}/${stem}.h")
    target_link_libraries(${name} INTERFACE "${library}")
  endif()
  target_include_directories(${name} INTERFACE "${folder}")
  target_link_libraries(${name} INTERFACE m $<$<PLATFORM_ID:Linux>:pthread>)
endfunction()
