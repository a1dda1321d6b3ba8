# Shows which units CFLAGS and CXXFLAGS would have reached, by sending a marker the same way.
# Only CMake gets it: setuptools, autoconf and make drop their own flags when CFLAGS is set.
foreach(_simdwheel_name CFLAGS CXXFLAGS FFLAGS)
  if(NOT "$ENV{${_simdwheel_name}}" MATCHES SIMDWHEEL_TRACE)
    set(ENV{${_simdwheel_name}} "$ENV{${_simdwheel_name}} -DSIMDWHEEL_TRACE")
  endif()
endforeach()
if(NOT "$ENV{SIMDWHEEL_TOOLCHAIN_FILE}" STREQUAL "")
  include("$ENV{SIMDWHEEL_TOOLCHAIN_FILE}")
endif()
