cmake_minimum_required(VERSION 3.26)
project(gpusched LANGUAGES CXX)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)
find_package(Threads REQUIRED)

set(pump plugins/gpusched_driver/native)
python_add_library(_native MODULE USE_SABI 3.11 WITH_SOABI
  ${pump}/device.cpp ${pump}/module.cpp ${pump}/pump.cpp)
target_compile_features(_native PRIVATE cxx_std_17)
target_compile_options(_native PRIVATE -Wall -Wextra -fvisibility=hidden)
target_link_libraries(_native PRIVATE Threads::Threads)
install(TARGETS _native DESTINATION gpusched_driver)
