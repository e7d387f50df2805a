# Compiles two models to static libraries, and links both into one program.
#
#   cmake -S . -B build && cmake --build build && build/two_models
cmake_minimum_required(VERSION 3.20)
project(two_models LANGUAGES C)

find_package(tenon REQUIRED CONFIG)
set(TENON_TARGET host CACHE STRING "As for tenon compile --target")

# Any model's file would do, such as one of ONNX.
tenon_add_model(encoder encoder.tenon TARGET ${TENON_TARGET})
tenon_add_model(classifier classifier.tenon TARGET ${TENON_TARGET})

add_executable(two_models main.c)
target_link_libraries(two_models PRIVATE encoder classifier)
