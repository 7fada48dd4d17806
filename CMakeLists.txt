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

function(add_core_module package name generated)
  string(REPLACE "/" "_" target ${package}/${name})
  python_add_library(${target} MODULE WITH_SOABI ${generated})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${package})
  # Cython emits a mistyped pointer where a cpdef method is passed as a value, and the call fails.
  target_compile_options(${target} PRIVATE
    -O2 -Werror=incompatible-pointer-types $<$<BOOL:${LINUX}>:-fno-plt>)
  install(TARGETS ${target} DESTINATION ${package})
endfunction()

if(GPUSCHED_COMPILE_CORE)
  # Cython's support code, built once. A copy in each module would double the build's time.
  add_custom_command(
    OUTPUT _cython.c COMMAND Python::Interpreter -m cython --generate-shared=_cython.c)
  add_core_module(gpusched _cython _cython.c)

  # A module is compiled if it has a .pxd beside it. That file only gives its attributes C types.
  file(GLOB_RECURSE declarations CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR} gpusched/*.pxd)
  foreach(declaration IN LISTS declarations)
    cmake_path(GET declaration STEM name)
    cmake_path(GET declaration PARENT_PATH package)
    string(REPLACE "/" "_" generated ${package}/${name}.c)
    add_custom_command(
      OUTPUT ${generated}
      COMMAND Python::Interpreter cmake/cythonize.py
        ${package}/${name}.py ${CMAKE_BINARY_DIR}/${generated}
      DEPENDS ${package}/${name}.py ${declarations}
      WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
    set_source_files_properties(${generated} PROPERTIES
      COMPILE_OPTIONS "-include;${CMAKE_SOURCE_DIR}/cmake/prelude.h")
    add_core_module(${package} ${name} ${generated})
  endforeach()
endif()
