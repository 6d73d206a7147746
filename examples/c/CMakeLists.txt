cmake_minimum_required(VERSION 3.18)
project(classify LANGUAGES C)

find_package(weebill 0.1 REQUIRED)
add_executable(classify main.c)
target_link_libraries(classify PRIVATE weebill::weebill)
