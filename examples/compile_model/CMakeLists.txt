# A program that compiles models. With Tenon's library installed under PREFIX:
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.20)
project(compile_model LANGUAGES CXX)

find_package(tenon REQUIRED CONFIG)
add_executable(compile_model main.cpp)
target_link_libraries(compile_model PRIVATE tenon::compiler)
