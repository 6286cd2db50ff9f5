# Unpacks the files that match the remaining arguments from a pinned wheel into `folder`. pip
# downloads the wheel, unless it is in that folder already.
function(weft_unpack_wheel folder package version platform pinned_hash)
  file(MAKE_DIRECTORY ${folder})
  file(GLOB wheel ${folder}/*-${version}-*.whl)
  if(NOT wheel)
    # Under `pip install`, only the build's own environment has a pip that can be imported.
    set(python python3)
    if(SKBUILD)
      set(python ${Python_EXECUTABLE})
    endif()
    execute_process(
      COMMAND ${python} -m pip download --quiet --no-deps --only-binary=:all: --python-version=3.12
              --platform=${platform} ${package}==${version}
      WORKING_DIRECTORY ${folder})
    file(GLOB wheel ${folder}/*-${version}-*.whl)
  endif()
  if(wheel)
    file(SHA256 ${wheel} hash)
  endif()
  if(NOT hash STREQUAL pinned_hash)
    message(FATAL_ERROR "pip did not download ${package} ${version} with its pinned checksum. "
                        "Put that wheel in ${folder}.")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${folder} PATTERNS ${ARGN})
endfunction()
