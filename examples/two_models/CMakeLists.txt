# Compiles two models to static libraries, and links both into one program.
#
#   cmake -S . -B build && cmake --build build && build/two_models
cmake_minimum_required(VERSION 3.20)
project(two_models LANGUAGES C)

find_program(TENON tenon REQUIRED)
set(TENON_TARGET host CACHE STRING "As for tenon compile --target")

# Makes a target `name`, which brings name.h and the functions that start with `name`.
function(add_model name file)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_custom_command(OUTPUT ${stem}.a ${stem}.h
    COMMAND ${TENON} compile ${CMAKE_CURRENT_SOURCE_DIR}/${file} --name ${name} --target ${TENON_TARGET} -o ${stem}.a
    DEPENDS ${file}
    VERBATIM)
  add_library(${name} INTERFACE ${stem}.a ${stem}.h)
  target_include_directories(${name} INTERFACE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name} INTERFACE ${stem}.a m)
endfunction()

# Any model's file would do, such as one of ONNX.
add_model(encoder encoder.tenon)
add_model(classifier classifier.tenon)

add_executable(two_models main.c)
target_link_libraries(two_models PRIVATE encoder classifier)
