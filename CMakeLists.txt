cmake_minimum_required(VERSION 3.26)
project(gpusched LANGUAGES C CXX)

option(GPUSCHED_COMPILE_CORE "Compile the core's hot modules from their Python source" ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

# The pump needs eventfd, and there is no NVIDIA driver to pump on macOS.
if(LINUX)
  set(pump plugins/gpusched_driver/native)
  python_add_library(_native MODULE WITH_SOABI
    ${pump}/device.cpp ${pump}/module.cpp ${pump}/pump.cpp)
  target_compile_features(_native PRIVATE cxx_std_17)
  target_compile_options(_native PRIVATE -Wall -Wextra -fvisibility=hidden)
  target_link_libraries(_native PRIVATE Threads::Threads)
  install(TARGETS _native DESTINATION gpusched_driver)
endif()

# A module is compiled if it has a .pxd beside it. That file only gives its attributes C types.
if(GPUSCHED_COMPILE_CORE)
  file(GLOB_RECURSE declarations CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR} gpusched/*.pxd)
  foreach(declaration IN LISTS declarations)
    cmake_path(GET declaration STEM name)
    cmake_path(GET declaration PARENT_PATH package)
    string(REPLACE "/" "_" target ${package}/${name})
    set(generated ${CMAKE_BINARY_DIR}/${target}.c)
    add_custom_command(
      OUTPUT ${generated}
      COMMAND Python::Interpreter cmake/cythonize.py ${package}/${name}.py ${generated}
      DEPENDS ${package}/${name}.py ${declarations}
      WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
    python_add_library(${target} MODULE WITH_SOABI ${generated})
    set_target_properties(${target} PROPERTIES
      OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${package})
    target_compile_options(${target} PRIVATE -O2 $<$<BOOL:${LINUX}>:-fno-plt>)
    install(TARGETS ${target} DESTINATION ${package})
  endforeach()
endif()
